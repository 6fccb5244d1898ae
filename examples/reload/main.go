// Reload changes a transport's policy file on SIGHUP while calls are running.
//
// It calls a server that fails the first attempt of every call. It then edits
// its own policy file and signals itself: once with a better policy, and twice
// with a bad file, which changes nothing.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/steady/steady"
	"github.com/steady/steady/policyfile"
)

// configure leaves the transport as it is if the file is bad.
func configure(transport *steady.Transport, path string) error {
	config, err := policyfile.Load(path)
	if err != nil {
		return err
	}
	return transport.Configure(config)
}

// reloadOnHangup is the part to take into a program of your own.
func reloadOnHangup(ctx context.Context, transport *steady.Transport, path string, report func(error)) {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		defer signal.Stop(hangups)
		for {
			select {
			case <-hangups:
				report(configure(transport, path))
			case <-ctx.Done():
				return
			}
		}
	}()
}

const (
	workers = 8
	sample  = 500 // calls counted after each edit
)

var edits = []struct {
	what, file string
	succeed    int
}{
	{"no retries", "default:\n  retry: {attempts: 1}\n  breaker: {failures: off}\n", 0},
	{"three attempts", "default:\n  retry: {attempts: 3, base_delay: 1ms}\n  breaker: {failures: off}\n", sample},
	{"a mistake", "default:\n  retry: {attempts: 1, base_delay: 100}\n", sample},
	{"an empty file", "", sample},
}

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	dir, err := os.MkdirTemp("", "reload")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "steady.yaml")
	self, err := os.FindProcess(os.Getpid())
	if err != nil {
		return err
	}
	server := httptest.NewServer(failFirstAttempts())
	defer server.Close()

	transport := new(steady.Transport)
	calls := &load{client: &http.Client{Transport: transport}, url: server.URL}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	reloaded := make(chan error)
	reloadOnHangup(ctx, transport, path, func(err error) { reloaded <- err })
	for range workers {
		running.Go(func() { calls.work(ctx) })
	}

	for _, edit := range edits {
		if err := os.WriteFile(path, []byte(edit.file), 0o600); err != nil {
			return err
		}
		if err := self.Signal(syscall.SIGHUP); err != nil {
			return err
		}
		if err := <-reloaded; err != nil {
			fmt.Fprintf(out, "SIGHUP with %s: policy kept\n  %v\n", edit.what, err)
		} else {
			fmt.Fprintf(out, "SIGHUP with %s: policy replaced\n", edit.what)
		}
		succeeded := calls.measure()
		fmt.Fprintf(out, "  %d of the next %d calls succeeded\n", succeeded, sample)
		if succeeded != edit.succeed {
			return fmt.Errorf("with %s, %d calls should have succeeded", edit.what, edit.succeed)
		}
	}
	return nil
}

func failFirstAttempts() http.Handler {
	var seen sync.Map
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, again := seen.LoadOrStore(r.URL.Path, true); !again {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
}

// load is a stream of calls that never pauses for a reload.
type load struct {
	client   *http.Client
	url      string
	ids      atomic.Int64
	outcomes atomic.Pointer[chan bool] // of the latest measure
}

func (l *load) work(ctx context.Context) {
	for ctx.Err() == nil {
		outcomes := l.outcomes.Load()
		resp, err := l.client.Get(l.url + "/" + strconv.FormatInt(l.ids.Add(1), 10))
		if err == nil {
			resp.Body.Close()
		}
		if outcomes != nil {
			select {
			case *outcomes <- err == nil && resp.StatusCode == http.StatusOK:
			default:
			}
		}
	}
}

// measure counts the successes in a sample of the calls that begin from now on.
func (l *load) measure() (succeeded int) {
	outcomes := make(chan bool, sample)
	l.outcomes.Store(&outcomes)
	for range sample {
		if <-outcomes {
			succeeded++
		}
	}
	return succeeded
}
