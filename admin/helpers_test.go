package admin_test

import (
	"context"
	"encoding/json"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/admin"
	"github.com/steady/steady/outbox"
	"github.com/steady/steady/steadytest"
)

// A rig is a page, and what it shows.
type rig struct {
	admin.Config
	t    testing.TB
	page http.Handler
}

func newRig(t testing.TB, cfg admin.Config) *rig {
	page, err := admin.New(cfg)
	require.NoError(t, err)
	return &rig{cfg, t, page}
}

// hostsRig has a transport whose every host is served by the script. It may run in a bubble.
func hostsRig(t *testing.T, cfg steady.Config, steps ...http.Handler) *rig {
	transport := &steady.Transport{Base: steadytest.Options{InMemory: true}.NewServer(t, steps...).Transport()}
	require.NoError(t, transport.Configure(cfg))
	return newRig(t, admin.Config{Transport: transport})
}

// outboxRig allows changes to an outbox whose every host is served by the script.
func outboxRig(t *testing.T, cfg outbox.Config, steps ...http.Handler) *rig {
	cfg.Client = &http.Client{Transport: steadytest.NewServer(t, steps...).Transport()}
	return newRig(t, admin.Config{Outbox: openOutbox(t, cfg), AllowChanges: true})
}

func openOutbox(t testing.TB, cfg outbox.Config) *outbox.Outbox {
	box, err := outbox.Open(filepath.Join(t.TempDir(), "outbox.db"), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { box.Close() })
	return box
}

func (r *rig) call(ctx context.Context, method, url string) {
	req, _ := http.NewRequestWithContext(ctx, method, url, nil)
	if resp, err := r.Transport.RoundTrip(req); err == nil {
		_, _ = io.Copy(io.Discard, resp.Body)
		resp.Body.Close()
	}
}

func (r *rig) calls(n int, url string) {
	for range n {
		r.call(r.t.Context(), http.MethodGet, url)
	}
}

func (r *rig) enqueue(url string, opts outbox.Options) string {
	req, _ := http.NewRequest(http.MethodPost, url, strings.NewReader("BODY-SECRET"))
	e, err := r.Outbox.EnqueueWith(req, opts)
	require.NoError(r.t, err)
	return e.ID
}

func (r *rig) drain() { require.NoError(r.t, r.Outbox.Drain(r.t.Context())) }

func (r *rig) stored() int {
	n, err := r.Outbox.Count(r.t.Context(), outbox.Filter{})
	require.NoError(r.t, err)
	return n
}

func (r *rig) serve(req *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	r.page.ServeHTTP(w, req)
	return w
}

func (r *rig) post(query string) *httptest.ResponseRecorder {
	return r.serve(httptest.NewRequest(http.MethodPost, "/"+query, nil))
}

func (r *rig) get(query string) *httptest.ResponseRecorder {
	return r.serve(httptest.NewRequest(http.MethodGet, "/"+query, nil))
}

func (r *rig) html(query string) string {
	w := r.get(query)
	require.Equal(r.t, http.StatusOK, w.Code, "%s", w.Body)
	return w.Body.String()
}

// attribute returns the first match of the pattern's group in a view.
func (r *rig) attribute(query, pattern string) string {
	match := regexp.MustCompile(pattern).FindStringSubmatch(r.html(query))
	require.NotNil(r.t, match, pattern)
	return html.UnescapeString(match[1])
}

// view decodes a view's JSON. It also checks that the view can be shown as a page.
func view[T any](r *rig, query string) (v T) {
	r.html(query)
	require.NoError(r.t, json.Unmarshal([]byte(r.html(query+"&format=json")), &v))
	return v
}
