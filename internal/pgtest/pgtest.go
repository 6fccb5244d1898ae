//go:build unix

// Package pgtest runs a throwaway PostgreSQL cluster for tests and benchmarks.
package pgtest

import (
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/steady/steady/internal/apt"
)

// A Cluster has PostgreSQL's default settings, fsync included, and listens only on a socket
// in its own directory.
type Cluster struct {
	URL string

	bin, dir string
	owner    *syscall.Credential // nil: this process's user
	janitor  *exec.Cmd
	leash    io.Closer
}

// Start makes and starts a cluster. It installs Debian's package if there is no server here.
func Start() (_ *Cluster, err error) {
	c := new(Cluster)
	if c.bin, err = binaries(); err != nil {
		return nil, err
	}
	// Not TMPDIR, which may be too long for a socket's name, or closed to the cluster's owner.
	if c.dir, err = os.MkdirTemp("/tmp", "steady-pg"); err != nil {
		return nil, err
	}
	if err := errors.Join(c.chooseOwner(), c.hireJanitor()); err != nil {
		return nil, errors.Join(err, os.RemoveAll(c.dir))
	}
	c.URL = "postgres://postgres@/postgres?host=" + url.QueryEscape(c.dir) + "&port=5432&sslmode=disable"
	err = c.run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
	if err == nil {
		err = c.control("start")
	}
	if err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

// Crash stops the server with no checkpoint, and returns once it has recovered.
func (c *Cluster) Crash() error { return c.control("restart") }

// Stop ends the server and removes its files.
func (c *Cluster) Stop() error { return errors.Join(c.leash.Close(), c.janitor.Wait()) }

func (c *Cluster) control(action string) error {
	log := filepath.Join(c.dir, "log")
	err := c.run("pg_ctl", action, "--wait", "--timeout=300", "--mode=immediate", "--log="+log,
		"--options=-p 5432 -c listen_addresses= -k "+c.dir)
	if err != nil {
		text, _ := os.ReadFile(log)
		return fmt.Errorf("%w\n%s", err, text)
	}
	return nil
}

// hireJanitor starts a shell that clears up when its input closes, as it does even if this process dies.
func (c *Cluster) hireJanitor() (err error) {
	c.janitor = c.command("/bin/sh", "-c", `trap '' INT TERM; read -r _; "$0" stop --mode=immediate; rm -rf "$1"`,
		filepath.Join(c.bin, "pg_ctl"), c.dir)
	if c.leash, err = c.janitor.StdinPipe(); err != nil {
		return err
	}
	return c.janitor.Start()
}

// chooseOwner picks another user for root, as whom PostgreSQL refuses to run.
func (c *Cluster) chooseOwner() error {
	if os.Geteuid() != 0 {
		return nil
	}
	u, err := user.Lookup("nobody")
	if err != nil {
		return err
	}
	uid, uidErr := strconv.Atoi(u.Uid)
	gid, gidErr := strconv.Atoi(u.Gid)
	c.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return errors.Join(uidErr, gidErr, os.Chown(c.dir, uid, gid))
}

func (c *Cluster) command(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.Env = c.dir, append(os.Environ(), "PGDATA="+filepath.Join(c.dir, "data"), "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: c.owner}
	return cmd
}

func (c *Cluster) run(name string, args ...string) error {
	return run(c.command(filepath.Join(c.bin, name), args...))
}

func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

// binaries returns the directory of the server's programs.
func binaries() (string, error) {
	if dir := find(); dir != "" {
		return dir, nil
	}
	err := apt.Install("postgresql")
	if dir := find(); dir != "" {
		return dir, nil
	}
	return "", errors.Join(errors.New("the tests need a PostgreSQL server: install one, and put its initdb and pg_ctl on PATH"), err)
}

func find() string {
	dirs := filepath.SplitList(os.Getenv("PATH"))
	for _, pattern := range []string{
		"/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/usr/local/pgsql/bin",
		"/opt/homebrew/opt/postgresql*/bin", "/usr/local/opt/postgresql*/bin",
	} {
		matches, _ := filepath.Glob(pattern)
		slices.Reverse(matches)
		dirs = append(dirs, matches...)
	}
	for _, dir := range dirs {
		lacks := func(name string) bool {
			_, err := exec.LookPath(filepath.Join(dir, name))
			return err != nil
		}
		if filepath.IsAbs(dir) && !slices.ContainsFunc([]string{"initdb", "pg_ctl", "postgres"}, lacks) {
			return dir
		}
	}
	return ""
}
