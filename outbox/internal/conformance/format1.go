package conformance

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/outbox"
)

// Format1 checks an outbox that the first release wrote. Neither those files nor this test may change.
func Format1(t *testing.T, e Engine, place string) {
	r := &rig{T: t, engine: e, place: place}
	s := r.server()
	r.open(outbox.Config{Client: Redirect(s), SealKeys: [][]byte{keyB, keyA}, Concurrency: 1})

	entries := r.list(0)
	require.Len(t, entries, 4)
	for i, e := range entries {
		assert.Equal(t, 2026, e.CreatedAt.UTC().Year())
		assert.Equal(t, e.Status == outbox.Failed, e.FailedAt.After(e.CreatedAt))
		entries[i].CreatedAt, entries[i].FailedAt, entries[i].NextAttempt = time.Time{}, time.Time{}, time.Time{}
	}
	generated := entries[0].Key
	assert.Len(t, generated, 36)
	assert.Equal(t, []outbox.Entry{
		{ID: "1", Key: generated, Host: "api.test", Status: outbox.Failed, Attempts: 1, Reason: "HTTP 422 Unprocessable Entity"},
		{ID: "2", Key: "later", Host: "api.test", Status: outbox.Pending, Attempts: 1, Reason: "HTTP 429 Too Many Requests"},
		{ID: "4", Key: "bytes\xff", Host: "files.test:8443", Status: outbox.Pending},
		{ID: "5", Key: "sealed", Host: "api.test", Status: outbox.Pending},
	}, entries)

	assert.Equal(t, "2", r.enqueue(Post(nowhere, "two", "Idempotency-Key", "later")).ID)
	r.drain()
	assert.Len(t, s.Hits(), 2, "the others are not due")
	for _, id := range []string{"1", "2"} {
		require.NoError(t, r.box.Replay(t.Context(), id))
	}
	r.drain()
	header := func(key, length string, more ...string) http.Header {
		return Post("", "", append(more, "Idempotency-Key", key, "Content-Length", length,
			"Accept-Encoding", "gzip", "User-Agent", "Go-http-client/1.1")...).Header
	}
	assert.ElementsMatch(t, []Hit{
		{"POST", "api.test", "/orders", strings.Repeat("one", 6000), header(generated, "18000")},
		{"POST", "api.test", "/orders", "two", header("later", "3")},
		{"PUT", "virtual.test", "/a%2Fb?q=1", "\x00\xff", header("bytes\xff", "2", "X-Many", "2", "X-Many", "caf\xe9")},
		{"POST", "api.test", "/orders", "five", header("sealed", "4", "Authorization", secret)},
	}, s.Hits())
	assert.Empty(t, r.list(0))
}
