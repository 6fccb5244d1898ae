//go:build unix

package main_test

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/admin"
	"github.com/steady/steady/outbox"
	"github.com/steady/steady/outbox/pgoutbox"
	"github.com/steady/steady/steadytest"
)

// A store is the arguments that name an outbox.
type store []string

func (s store) run(t *testing.T, command string, args ...string) result {
	t.Helper()
	return run(t, slices.Concat([]string{"outbox", command}, s, args)...)
}

func (s store) ids(t *testing.T, args ...string) string {
	t.Helper()
	var ids []string
	for _, e := range decodeLines[struct{ ID string }](t, s.run(t, "list", append(args, "--json")...).succeeds(t)) {
		ids = append(ids, e.ID)
	}
	return strings.Join(ids, " ")
}

func decodeLines[T any](t *testing.T, text string) (all []T) {
	for line := range strings.Lines(text) {
		var v T
		require.NoError(t, json.Unmarshal([]byte(line), &v))
		all = append(all, v)
	}
	return all
}

// config is for an outbox whose every request is refused.
func config(t *testing.T, keys [][]byte) outbox.Config {
	server := steadytest.NewServer(t, steadytest.Respond(400, "no"+controls))
	return outbox.Config{Client: &http.Client{Transport: server.Transport()}, ExcerptBytes: 100, SealKeys: keys}
}

func enqueue(t *testing.T, box *outbox.Outbox, url string, opts outbox.Options) {
	req, _ := http.NewRequest(http.MethodPost, url, strings.NewReader("SECRET"))
	req.Header.Set("Idempotency-Key", url)
	req.URL.RawQuery = "customer=SECRET"
	_, err := box.EnqueueWith(req, opts)
	require.NoError(t, err)
}

// stock stores the failed entries 1 to 3, and the pending entry 4.
func stock(t *testing.T, box *outbox.Outbox) {
	enqueue(t, box, "http://a.example/1", outbox.Options{Label: "acme"})
	enqueue(t, box, "http://b.example/2", outbox.Options{Label: "acme"})
	enqueue(t, box, "http://b.example/3", outbox.Options{Label: "globex" + controls})
	require.NoError(t, box.Drain(t.Context()))
	enqueue(t, box, "http://b.example/4", outbox.Options{Label: "acme", NotBefore: time.Now().Add(time.Hour)})
}

func openFile(t *testing.T, path string, keys [][]byte) *outbox.Outbox {
	box, err := outbox.Open(path, config(t, keys))
	require.NoError(t, err)
	t.Cleanup(func() { box.Close() })
	return box
}

func stockedFile(t *testing.T, keys [][]byte) store {
	path := filepath.Join(t.TempDir(), "outbox.db")
	box := openFile(t, path, keys)
	stock(t, box)
	require.NoError(t, box.Close())
	return store{path}
}

func connect(t *testing.T) *pgxpool.Pool {
	pool, err := pgxpool.New(t.Context(), cluster.URL)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func stockedPostgres(t *testing.T) (*outbox.Outbox, store) {
	schema := "s" + strings.ToLower(rand.Text())
	box, err := pgoutbox.Open(t.Context(), connect(t), pgoutbox.Config{Config: config(t, nil), Schema: schema})
	require.NoError(t, err)
	t.Cleanup(func() { box.Close() })
	stock(t, box.Outbox)
	return box.Outbox, store{"--schema", schema, cluster.URL}
}

// servePage returns the page's URL as people type it, without the last slash.
func servePage(t *testing.T, box *outbox.Outbox, allowChanges bool, loggedIn func(*http.Request) bool) string {
	page, err := admin.New(admin.Config{Outbox: box, AllowChanges: allowChanges})
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/steady/", func(w http.ResponseWriter, r *http.Request) {
		if loggedIn != nil && !loggedIn(r) {
			w.WriteHeader(http.StatusUnauthorized)
			_ = json.NewEncoder(w).Encode(map[string]string{"error": "bad login: " + r.Header.Get("Authorization")})
			return
		}
		page.ServeHTTP(w, r)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL + "/debug/steady"
}

// eachStore runs a test on each kind of store, with the same stock.
func eachStore(t *testing.T, test func(*testing.T, store)) {
	t.Run("file", func(t *testing.T) { test(t, stockedFile(t, nil)) })
	t.Run("postgres", func(t *testing.T) {
		_, s := stockedPostgres(t)
		test(t, s)
	})
	t.Run("page over a file", func(t *testing.T) {
		test(t, store{servePage(t, openFile(t, stockedFile(t, nil)[0], nil), true, nil)})
	})
	t.Run("page over postgres", func(t *testing.T) {
		box, _ := stockedPostgres(t)
		test(t, store{servePage(t, box, true, nil) + "/?view=entry&id=1"})
	})
}
