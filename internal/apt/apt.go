// Package apt installs the Debian packages that tests and examples need.
package apt

import (
	"fmt"
	"os"
	"os/exec"
)

// Install installs packages, given with spaces between. It uses sudo unless run by root.
func Install(packages string) error {
	fmt.Fprintf(os.Stderr, "installing %s with apt-get\n", packages)
	// One broken source fails the update, and a machine that has just booted may be running apt itself.
	args := []string{"sh", "-c", "apt-get update; DEBIAN_FRONTEND=noninteractive " +
		"apt-get install -y --no-install-recommends -o DPkg::Lock::Timeout=300 " + packages}
	if os.Geteuid() != 0 {
		args = append([]string{"sudo", "-n"}, args...)
	}
	cmd := exec.Command(args[0], args[1:]...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
