// Fetch gets a URL through steady, and shows each attempt on standard error.
//
//	go run ./examples/fetch URL            # to standard output
//	go run ./examples/fetch -o FILE URL    # to a file, with a progress bar
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/steady/steady"
)

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: fetch [-o FILE] [-timeout DURATION] URL")
		flag.PrintDefaults()
	}
	file := flag.String("o", "", "save to this `file`, in place of standard output")
	timeout := flag.Duration("timeout", 30*time.Second, "how long the server may be silent before another attempt")
	flag.Parse()
	if flag.NArg() != 1 || *timeout <= 0 {
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx = steady.WithPolicy(ctx, steady.Policy{Timeout: steady.Timeout{Attempt: *timeout, Idle: *timeout}})
	if err := fetch(ctx, nil, flag.Arg(0), *file, os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "fetch:", err)
		os.Exit(1)
	}
}

// fetch writes the resource to file or, if that is "", to stdout.
func fetch(ctx context.Context, base http.RoundTripper, target, file string, stdout, stderr io.Writer) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return withoutURL(err)
	}
	// A body that net/http decompresses has no known size, and cannot be resumed.
	req.Header.Set("Accept-Encoding", "identity")

	show := &display{w: stderr}
	defer show.endLine()
	client := &http.Client{Transport: &steady.Transport{Base: base, Observe: show.event}}
	resp, err := client.Do(req)
	if err != nil {
		return withoutURL(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("the server answered %s", resp.Status)
	}
	if file == "" {
		_, err = io.Copy(stdout, resp.Body)
		return err
	}
	show.total = resp.ContentLength
	defer show.bar()
	return save(file, io.TeeReader(resp.Body, show))
}

// withoutURL drops the URL that net/http adds to an error: its query may be secret.
func withoutURL(err error) error {
	if u := (*url.Error)(nil); errors.As(err, &u) {
		return u.Err
	}
	return err
}

// save gives the file its name only once it is whole.
func save(name string, body io.Reader) error {
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", name) // a rename would replace it
	}
	part, err := os.OpenFile(fmt.Sprintf("%s.%d.part", name, os.Getpid()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	defer os.Remove(part.Name())
	_, err = io.Copy(part, body)
	if err := errors.Join(err, part.Sync(), part.Close()); err != nil {
		return err
	}
	return os.Rename(part.Name(), name)
}
