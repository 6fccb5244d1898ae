package conformance

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/outbox"
)

// Format1 checks an outbox that the first release wrote. Those files must never change.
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
		{ID: "1", Key: generated, Host: "api.test", Status: outbox.Failed, Attempts: 1, Reason: "HTTP 422 Unprocessable Entity", Method: "POST", URL: nowhere},
		{ID: "2", Key: "later", Host: "api.test", Status: outbox.Pending, Attempts: 1, Reason: "HTTP 429 Too Many Requests", Method: "POST", URL: nowhere},
		{ID: "4", Key: "bytes\xff", Host: "files.test:8443", Status: outbox.Pending, Method: "PUT", URL: "https://files.test:8443/a%2Fb"},
		{ID: "5", Key: "sealed", Host: "api.test", Status: outbox.Pending, Method: "POST", URL: "http://api.test"},
	}, entries)
	stats := r.stats()
	assert.Equal(t, []int{3, 1}, []int{stats.Pending, stats.Failed})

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

// Format1Killed checks an outbox whose worker, of the first release, was killed with two sealed requests in flight.
func Format1Killed(t *testing.T, e Engine, place string) {
	r := &rig{T: t, engine: e, place: place}
	s := r.server(Answer(409))
	r.open(outbox.Config{Client: Redirect(s), SealKeys: [][]byte{keyA}, Retry: slow})
	e.Lapse(t, place)
	r.drain()
	assert.ElementsMatch(t, []string{"drained", "running"}, s.Bodies())
	var got []string
	for _, e := range r.list(outbox.Pending) { // a 409 is not final, since the first request may still be running
		got = append(got, fmt.Sprint(e.ID, " ", e.Key, " ", e.Attempts))
	}
	assert.Equal(t, []string{"1 drained 1", "2 running 1"}, got)
}

// Format2 checks an outbox that was written when format 2 was new. Those files must never change.
func Format2(t *testing.T, e Engine, place string) {
	r := &rig{T: t, engine: e, place: place}
	s := r.server()
	r.open(outbox.Config{Client: Redirect(s), SealKeys: [][]byte{keyB, keyA}})
	e.Lapse(t, place)

	entries, far := r.list(0), time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)
	require.Len(t, entries, 5)
	assert.True(t, far.Equal(entries[1].Expires))
	assert.Greater(t, entries[2].NextAttempt.Year(), 2100)
	for i, e := range entries {
		assert.Equal(t, 2026, e.CreatedAt.UTC().Year())
		entries[i].CreatedAt, entries[i].FailedAt, entries[i].NextAttempt, entries[i].Expires = time.Time{}, time.Time{}, time.Time{}, time.Time{}
	}
	for i, want := range []outbox.Entry{
		{Key: "k", Label: "acme", Group: "g", Status: outbox.Failed, Attempts: 1, Reason: "HTTP 422 Unprocessable Entity", URL: "http://api.test"},
		{Key: "k", Label: "café", Group: "g", Status: outbox.Pending, Behind: "1", Reason: "behind entry 1 of its group, which has failed", URL: "http://api.test"},
		{Key: "later", Status: outbox.Pending, URL: nowhere},
		{Key: "large", Status: outbox.Pending, URL: nowhere},
		{Key: "in flight", Status: outbox.Pending, URL: nowhere},
	} {
		want.ID, want.Host, want.Method = fmt.Sprint(i+1), "api.test", "POST"
		assert.Equal(t, want, entries[i])
	}
	history := r.history("1")
	require.Len(t, history, 1)
	assert.Equal(t, []any{422, "no such order"}, []any{history[0].StatusCode, history[0].Excerpt})
	assert.Equal(t, []string{"2"}, r.find(outbox.Filter{Label: "café", Host: "api.test"}))
	assert.Equal(t, []int{4, 1}, []int{r.stats().Pending, r.stats().Failed})
	assert.Equal(t, "1", r.enqueueWith(Post(nowhere, "one", "Idempotency-Key", "k"), outbox.Options{Label: "acme"}).ID)

	r.drain()
	assert.ElementsMatch(t, []string{strings.Repeat("four", 8200), "five"}, s.Bodies())
	for _, id := range []string{"1", "3"} {
		require.NoError(t, r.box.Replay(t.Context(), id))
		r.drain()
	}
	assert.Equal(t, []string{"one", strings.Repeat("two", 11000), "three"}, s.Bodies()[2:])
	assert.Zero(t, r.stats())
}

// KillDuringUpgrade sends SIGKILL to one process after another that opens an outbox of format 1, each
// soon after progress changes. The outbox is the one of Format1, with copies of its second entry.
func KillDuringUpgrade(t *testing.T, e Engine, place string, copies int, progress func() int64) {
	random := rand.New(rand.NewPCG(1, 2))
	for opened, kills := false, 0; !opened && kills < 8; kills++ {
		before, w := progress(), startWorker(t, "open", place, "", "")
		for ticks := time.Tick(time.Millisecond); progress() == before && len(w.acks) == 0; <-ticks { //nolint:revive // only waits
		}
		<-time.After(time.Duration(random.IntN(20_000)) * time.Microsecond)
		opened = len(w.kill()) > 0
		t.Logf("killed at %d; it had opened the outbox: %v", progress(), opened)
	}
	r := &rig{T: t, engine: e, place: place}
	require.Eventually(t, func() bool { // a dead client's last transaction may still hold its rows
		r.open(outbox.Config{SealKeys: [][]byte{keyA}})
		return r.stats().Pending >= copies+3
	}, Patience, time.Millisecond)
	assert.Equal(t, []int{copies + 3, 1}, []int{r.stats().Pending, r.stats().Failed})
	ids := map[string]bool{}
	for _, e := range r.list(outbox.Pending) {
		if e.Key == "later" && e.Attempts == 1 && e.URL == nowhere && e.NextAttempt.Year() > 2100 {
			ids[e.ID] = true
		}
	}
	assert.Len(t, ids, copies+1)
}
