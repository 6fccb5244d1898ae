package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/steady/steady/admin"
	"github.com/steady/steady/outbox"
	"github.com/steady/steady/outbox/pgoutbox"
)

// openTimeout bounds the first contact. Later steps may take as long as the outbox is large.
const openTimeout = 30 * time.Second

// store is the argument that names an outbox.
type store struct {
	Store  string `arg:"" help:"An outbox file, a postgres:// URL, or the http(s):// URL of a running program's admin page. env:NAME takes it from that variable."`
	Schema string `placeholder:"NAME" help:"The outbox's schema in PostgreSQL, if not steady_outbox."`
}

// Help is appended to that of each command that has a store.
func (*store) Help() string {
	return "Secrets come from the environment: PGPASSWORD or ~/.pgpass; " + envSealKeys + ", in base64, to show sealed entries; " +
		envPassword + " or " + envHeader + " for an admin page's login. With _FILE added, each STEADY_ variable names a file."
}

// open never creates or upgrades an outbox. The caller closes the client.
func (s *store) open(ctx context.Context, c *console, access outbox.Access) (*client, error) {
	location, err := s.location(c)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()

	var opened *client
	scheme, _, isURL := strings.Cut(strings.ToLower(location), "://")
	switch postgres := isURL && (scheme == "postgres" || scheme == "postgresql"); {
	case postgres:
		opened, err = openPostgres(ctx, location, s.Schema, access)
	case s.Schema != "":
		return nil, usagef("--schema is only for a postgres:// URL")
	case !isURL:
		opened, err = openFile(location, access)
	case scheme == "http" || scheme == "https":
		opened, err = openAdmin(ctx, location)
	default:
		return nil, usagef("the outbox must be a file, or a URL that begins with postgres://, http:// or https://")
	}
	if exit := (exitError{}); err != nil && (!errors.As(err, &exit) || exit.code != exitUsage) {
		err = exitError{err, exitUnavailable}
	}
	return opened, err
}

func (s *store) location(c *console) (string, error) {
	if name, ok := strings.CutPrefix(s.Store, "env:"); ok {
		if value := strings.TrimSpace(os.Getenv(name)); value != "" {
			return value, nil
		}
		return "", usagef("env: must be followed by the name of a variable that is set, as in env:DATABASE_URL")
	}
	if u, err := url.Parse(s.Store); err == nil {
		if _, has := u.User.Password(); has || u.Query().Has("password") {
			c.note("Other users of this machine can see a password in an argument. Put the URL in a variable, and pass env:NAME.")
		}
	}
	return s.Store, nil
}

func openFile(path string, access outbox.Access) (*client, error) {
	keys, err := sealKeys()
	if err != nil {
		return nil, err
	}
	box, err := outbox.Open(path, outbox.Config{Access: access, SealKeys: keys})
	switch {
	case errors.Is(err, outbox.ErrLocked):
		return nil, fmt.Errorf("%s is in use by a running program. In place of the file, give the URL of that program's admin page, "+
			"such as http://localhost:6060/debug/steady/", path)
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("there is no outbox at %s", hideSecrets(path)) // it may be a mistyped URL
	case err != nil:
		return nil, errors.New(hideSecrets(advise(err).Error()))
	}
	return inProcess(box, func() {})
}

func openPostgres(ctx context.Context, location, schema string, access outbox.Access) (*client, error) {
	keys, err := sealKeys()
	if err != nil {
		return nil, err
	}
	pool, err := pgxpool.New(ctx, location)
	if err != nil { // its text quotes the URL
		return nil, usagef("the PostgreSQL URL cannot be used: check its parameters, and percent-encode any special character in a password")
	}
	box, err := pgoutbox.Open(ctx, pool, pgoutbox.Config{Config: outbox.Config{Access: access, SealKeys: keys}, Schema: schema})
	if err != nil {
		pool.Close()
		return nil, advise(err)
	}
	return inProcess(box.Outbox, pool.Close)
}

func advise(err error) error {
	if errors.Is(err, outbox.ErrOldFormat) {
		return errors.New("the outbox has an older format, which this command does not upgrade: start your program on the new release first")
	}
	return err
}

// inProcess puts the admin page's handler over an outbox of our own, so that all three kinds of
// store are read and changed by the same code.
func inProcess(box *outbox.Outbox, release func()) (*client, error) {
	page, err := admin.New(admin.Config{Outbox: box, AllowChanges: true})
	return &client{
		http:  &http.Client{Transport: handlerTransport{page}},
		url:   &url.URL{Scheme: "http", Host: "outbox"},
		close: func() { box.Close(); release() },
	}, err
}

// A handlerTransport answers requests from a handler, with no socket.
type handlerTransport struct{ http.Handler }

func (t handlerTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Body = http.NoBody // a server's request always has one
	response := httptest.NewRecorder()
	t.ServeHTTP(response, req)
	return response.Result(), nil
}

func openAdmin(ctx context.Context, location string) (*client, error) {
	u, err := url.Parse(location)
	if err != nil || u.Host == "" {
		return nil, usagef("the admin page's URL cannot be read")
	}
	header, err := loginHeader()
	if err != nil {
		return nil, err
	}
	password, err := secret(envPassword)
	if err != nil {
		return nil, err
	}
	if inURL, ok := u.User.Password(); ok {
		password = inURL
	}
	if u.User != nil {
		(&http.Request{Header: header}).SetBasicAuth(u.User.Username(), password)
	}
	u.User, u.RawQuery, u.Fragment = nil, "", "" // it may be copied from a browser, with some view's query

	c := &client{url: u, header: header, close: func() {}}
	c.http = &http.Client{CheckRedirect: func(next *http.Request, via []*http.Request) error {
		// A mux adds a missing slash. Any other redirect would take the login elsewhere.
		if to := next.URL; len(via) == 1 && via[0].Method == http.MethodGet && to.Scheme == u.Scheme && to.Host == u.Host && to.Path == u.Path+"/" {
			c.url = to
			return nil
		}
		return http.ErrUseLastResponse
	}}
	_, err = c.stats(ctx) // settles the URL before any change is sent to it
	return c, err
}
