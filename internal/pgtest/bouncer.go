//go:build unix

package pgtest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/steady/steady/internal/apt"
)

// A Bouncer is a PgBouncer in transaction mode, in front of a Cluster.
type Bouncer struct {
	// URL tells pgx to use no prepared statements, which PgBouncer before 1.21 cannot carry.
	URL string
	// Stop ends it.
	Stop func() error
}

// StartBouncer starts one on a socket in the cluster's directory, with few connections to the server,
// so that its clients share them. It installs Debian's package if there is no pgbouncer here.
func (c *Cluster) StartBouncer() (*Bouncer, error) {
	program, err := bouncerProgram()
	if err != nil {
		return nil, err
	}
	config, users := filepath.Join(c.dir, "pgbouncer.ini"), filepath.Join(c.dir, "pgbouncer.users")
	err = errors.Join(os.WriteFile(users, []byte(`"postgres" ""`+"\n"), 0o644), os.WriteFile(config, fmt.Appendf(nil,
		"[databases]\npostgres = host=%[1]s port=5432\n[pgbouncer]\nunix_socket_dir = %[1]s\nlisten_port = 6432\n"+
			"auth_type = trust\nauth_file = %[2]s\npool_mode = transaction\ndefault_pool_size = 3\n", c.dir, users), 0o644))
	if err != nil {
		return nil, err
	}
	// The shell ends it when its input closes, as it does even if this process dies.
	shell := c.command("/bin/sh", "-c", `trap '' INT; "$0" "$1" & read -r _; kill -KILL $!`, program, config)
	leash, err := shell.StdinPipe()
	if err == nil {
		err = shell.Start()
	}
	if err != nil {
		return nil, err
	}
	b := &Bouncer{
		URL:  strings.Replace(c.URL, "port=5432", "port=6432", 1) + "&default_query_exec_mode=exec",
		Stop: func() error { return errors.Join(leash.Close(), shell.Wait()) },
	}
	for start, ticks := time.Now(), time.Tick(20*time.Millisecond); ; <-ticks {
		conn, err := net.Dial("unix", filepath.Join(c.dir, ".s.PGSQL.6432"))
		if err == nil {
			return b, conn.Close()
		}
		if time.Since(start) > time.Minute {
			return nil, errors.Join(fmt.Errorf("pgbouncer did not start: %w", err), b.Stop())
		}
	}
}

func bouncerProgram() (string, error) {
	const debian = "/usr/sbin/pgbouncer"
	for _, name := range []string{"pgbouncer", debian} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	if err := apt.Install("pgbouncer"); err != nil {
		return "", fmt.Errorf("the tests need pgbouncer: install it, and put it on PATH: %w", err)
	}
	return debian, nil
}
