// Outbox shows requests outliving both a server's outage and their own process.
//
// A worker process enqueues five orders while the server is down, and is killed.
// The server comes up, a new worker opens the same file, and every order arrives.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"time"
)

const orders = 5

func main() {
	var err error
	if path := os.Getenv(fileEnv); path != "" {
		err = work(path, os.Args[1:])
	} else {
		err = show(os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func show(out io.Writer) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "outbox")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "outbox.db")

	var up atomic.Bool
	arrivals := make(chan string, 100)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if !up.Load() {
			panic(http.ErrAbortHandler) // hangs up
		}
		if body, err := io.ReadAll(r.Body); err == nil {
			arrivals <- string(body)
		}
	}))
	defer server.Close()

	fmt.Fprintln(out, "The server is down. Starting a worker.")
	// It reports each order twice: enqueued, and not delivered.
	if err := runWorker(ctx, out, path, 2*orders, server.URL); err != nil {
		return err
	}
	fmt.Fprintln(out, "Killed the worker. The server is up. Starting a new worker.")
	up.Store(true)
	if err := runWorker(ctx, out, path, orders); err != nil {
		return err
	}
	arrived := map[string]bool{}
	for len(arrivals) > 0 {
		order := <-arrivals
		arrived[order] = true
		fmt.Fprintln(out, "  server: received", order)
	}
	fmt.Fprintf(out, "%d of %d orders arrived.\n", len(arrived), orders)
	if len(arrived) != orders {
		return errors.New("an order was lost")
	}
	return nil
}

// runWorker starts this program again as a worker, shows so many lines of its output, and kills it.
func runWorker(ctx context.Context, out io.Writer, path string, lines int, args ...string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), fileEnv+"="+path), os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	for scanner := bufio.NewScanner(stdout); lines > 0 && scanner.Scan(); lines-- {
		fmt.Fprintln(out, "  worker:", scanner.Text())
	}
	_ = cmd.Process.Kill()
	if err := cmd.Wait(); lines > 0 {
		return errors.Join(errors.New("the worker ended early"), err)
	}
	return nil
}
