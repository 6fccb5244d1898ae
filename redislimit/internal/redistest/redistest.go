// Package redistest runs a throwaway Redis server for tests and the example.
package redistest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"

	"github.com/steady/steady/internal/apt"
)

// A Server listens on loopback, and stores nothing on disk.
type Server struct {
	Addr string

	program string
	cmd     *exec.Cmd
}

// Start starts a server. It installs Debian's package if there is none on PATH.
func Start() (*Server, error) {
	program, err := find()
	if err != nil {
		return nil, err
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &Server{Addr: free.Addr().String(), program: program}
	free.Close()
	return s, s.Restart()
}

// Restart starts the server again after Kill, empty and on the same address.
func (s *Server) Restart() error {
	host, port, _ := net.SplitHostPort(s.Addr)
	s.cmd = exec.Command(s.program, "--bind", host, "--port", port, "--save", "", "--dir", os.TempDir())
	out, err := s.cmd.StdoutPipe()
	if err == nil {
		err = s.cmd.Start()
	}
	if err != nil {
		return err
	}
	var log strings.Builder
	for lines := bufio.NewScanner(io.TeeReader(out, &log)); lines.Scan(); {
		if strings.Contains(lines.Text(), "Ready to accept connections") {
			return nil // it logs too little from here on to fill the pipe
		}
	}
	return fmt.Errorf("%s did not start: %w\n%s", s.program, s.cmd.Wait(), &log)
}

// Kill ends the server at once. It may be called again.
func (s *Server) Kill() {
	if s.cmd.Process.Kill() == nil {
		_ = s.cmd.Wait() // it reports the kill
	}
}

func find() (string, error) {
	for _, name := range []string{"redis-server", "valkey-server"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	installErr := apt.Install("redis-server")
	path, err := exec.LookPath("redis-server")
	if err != nil {
		return "", fmt.Errorf("put redis-server or valkey-server on PATH: %w", errors.Join(err, installErr))
	}
	return path, nil
}
