// Package fetch gets a URL through steady and shows each attempt, for cmd/steady and examples/fetch.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/fetch/terminal"
	"github.com/steady/steady/internal/secret"
)

// Options say where a resource and the account of its fetching go.
type Options struct {
	File    string        // "" means Stdout
	Timeout time.Duration // how long the server may be silent before another attempt; zero for ever
	JSON    bool          // Stderr gets a JSON object for each event, and no progress bar
	Base    http.RoundTripper

	Stdout, Stderr io.Writer
}

// Get fetches target. Its error may quote the server: print it through [terminal.Line].
func Get(ctx context.Context, target string, o Options) error {
	ctx = steady.WithPolicy(ctx, steady.Policy{Timeout: steady.Timeout{Attempt: o.Timeout, Idle: o.Timeout}})
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil { // its text may quote a part of a password
		return errors.New("the URL cannot be read: check its port, and percent-encode any special character")
	}
	if req.URL.Scheme != "http" && req.URL.Scheme != "https" {
		return errors.New("the URL must begin with http:// or https://")
	}
	// A body that net/http decompresses has no known size, and cannot be resumed.
	req.Header.Set("Accept-Encoding", "identity")

	show := &display{w: o.Stderr}
	defer show.endLine()
	transport := &steady.Transport{Base: o.Base, Observe: show.event}
	if o.JSON {
		show.w = io.Discard
		transport.Logger = slog.New(slog.NewJSONHandler(terminal.JSONWriter{W: o.Stderr}, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	resp, err := (&http.Client{Transport: transport}).Do(req)
	if err != nil {
		return withoutURL(err)
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("the server answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	case o.File != "":
		show.total = resp.ContentLength
		defer show.bar()
		return save(o.File, io.TeeReader(resp.Body, show))
	case terminal.Is(o.Stdout):
		return terminal.Copy(o.Stdout, resp.Body)
	}
	_, err = io.Copy(o.Stdout, resp.Body)
	return err
}

// withoutURL drops the URL that net/http adds to an error: its query may be secret.
func withoutURL(err error) error {
	if own := (*steady.Error)(nil); errors.As(err, &own) {
		return own
	}
	if u := (*url.Error)(nil); errors.As(err, &u) {
		err = u.Err
	}
	return errors.New(secret.HideURL(err.Error())) // the client quotes a Location that it cannot read
}

// save gives the file its name only once it is whole.
func save(name string, body io.Reader) error {
	mode := os.FileMode(0o666)
	if info, err := os.Stat(name); err == nil {
		mode = info.Mode() // a private file stays private
	}
	if !mode.IsRegular() {
		return fmt.Errorf("%s is not a regular file", name) // a rename would replace it
	}
	part, err := os.OpenFile(fmt.Sprintf("%s.%d.part", name, os.Getpid()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode.Perm())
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
