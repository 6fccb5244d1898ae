package conformance

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox"
)

// nowhere is for entries that are never put on a network.
const nowhere = "http://api.test/orders"

var storageTests = map[string]func(*rig){
	"an entry is there after a restart": func(r *rig) {
		r.open(outbox.Config{})
		req := Post(nowhere, "x")
		e := r.enqueue(req)
		assert.Empty(r, req.Header, "the caller's request is untouched")
		assert.Regexp(r, `^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`, e.Key)
		assert.WithinDuration(r, time.Now(), e.CreatedAt, Patience)
		assert.Equal(r, outbox.Entry{
			ID: e.ID, Key: e.Key, Status: outbox.Pending, Host: "api.test", CreatedAt: e.CreatedAt, NextAttempt: e.CreatedAt,
			Method: "POST", URL: nowhere,
		}, e)
		r.open(outbox.Config{})
		assert.Equal(r, e, r.get(e.ID))
	},

	"the schedule is there after a restart": func(r *rig) {
		s := r.server(Answer(503))
		r.open(outbox.Config{Retry: slow})
		id := r.enqueue(Post(s.URL, "x")).ID
		r.drain()
		e := r.get(id)
		assert.WithinDuration(r, time.Now().Add(time.Hour), e.NextAttempt, Patience)
		r.open(outbox.Config{Retry: quick})
		r.drain()
		assert.Equal(r, e, r.get(id))
		assert.Len(r, s.Hits(), 1)
	},

	"a key names one request": func(r *rig) {
		s := r.server(Answer(400), Answer(200))
		r.open(outbox.Config{})
		req := Post(s.URL, "x", "Idempotency-Key", "k")
		e := r.enqueue(req)
		assert.Equal(r, "k", e.Key)
		assert.Equal(r, e, r.enqueue(req), "its body is used up, but it has GetBody")
		assert.Equal(r, e, r.enqueue(Post(s.URL, "x", "idempotency-key", "k")))

		put := Post(s.URL, "x", "Idempotency-Key", "k")
		put.Method = http.MethodPut
		for _, other := range []*http.Request{
			put,
			Post(s.URL, "y", "Idempotency-Key", "k"),
			Post(s.URL+"?a", "x", "Idempotency-Key", "k"),
			Post(nowhere, "x", "Idempotency-Key", "k"),
			Post(s.URL, "x", "Idempotency-Key", "k", "X-Tenant", "2"),
		} {
			_, err := r.box.Enqueue(other)
			assert.ErrorIs(r, err, outbox.ErrKeyConflict)
		}

		r.drain()
		failed := r.enqueue(req)
		assert.Equal(r, outbox.Failed, failed.Status, "a failed entry keeps its key")
		assert.Equal(r, r.get(e.ID), failed)
		require.NoError(r, r.box.Replay(r.Context(), e.ID))
		r.drain()
		assert.NotEqual(r, e.ID, r.enqueue(req).ID, "delivery frees the key, and not the id")
	},

	"racing callers of one key get one entry": func(r *rig) {
		r.open(outbox.Config{})
		var wg sync.WaitGroup
		ids := make([]string, 32)
		for i := range ids {
			wg.Go(func() {
				e, err := r.box.Enqueue(Post(nowhere, "x", "Idempotency-Key", strconv.Itoa(i%2)))
				assert.NoError(r, err)
				ids[i] = e.ID
			})
		}
		wg.Wait()
		for i, id := range ids {
			assert.Equal(r, ids[i%2], id)
		}
		assert.Len(r, r.list(0), 2)
	},

	"KeyHeader is fixed at Enqueue": func(r *rig) {
		s := r.server()
		r.open(outbox.Config{KeyHeader: "x-request-id"})
		assert.Equal(r, "mine", r.enqueue(Post(s.URL, "x", "X-Request-Id", "mine")).Key)
		r.open(outbox.Config{})
		r.drain()
		assert.Equal(r, "mine", s.Hits()[0].Header.Get("X-Request-Id"))
		assert.NotContains(r, s.Hits()[0].Header, "Idempotency-Key")
	},

	"a bad request is refused": func(r *rig) {
		r.open(outbox.Config{MaxBodyBytes: 4})
		with := func(change func(*http.Request)) *http.Request {
			req := Post(nowhere, "x")
			change(req)
			return req
		}
		cancelled, cancel := context.WithCancel(r.Context())
		cancel()
		for want, req := range map[string]*http.Request{
			"nil":                   nil,
			"no URL":                {},
			"http:// or https://":   Post("/relative", ""),
			"not an HTTP method":    with(func(q *http.Request) { q.Method = "A B" }),
			"URL is malformed":      with(func(q *http.Request) { q.URL.RawQuery = "a=#b" }),
			"header's name":         Post(nowhere, "", "A B", "c"),
			"control character":     Post(nowhere, "", "A", "b\r\nC: d"),
			"more than one":         Post(nowhere, "", "Idempotency-Key", "a", "idempotency-key", "b"),
			"Idempotency-Key passe": Post(nowhere, "", "Idempotency-Key", strings.Repeat("k", 1025)),
			"URL and headers":       Post(nowhere, "", "A", strings.Repeat("k", 1<<20)),
			"trailers":              with(func(q *http.Request) { q.Trailer = http.Header{"A": nil} }),
			"ContentLength is 3":    with(func(q *http.Request) { q.ContentLength = 3 }),
			"MaxBodyBytes (4)":      Post(nowhere, "12345"),
			"the body is used up": with(func(q *http.Request) {
				q.Body, q.GetBody, q.ContentLength = io.NopCloser(strings.NewReader("x")), nil, 0
				_, _ = io.Copy(io.Discard, q.Body)
			}),
			"context canceled": Post(nowhere, "").WithContext(cancelled),
			"disk on fire": with(func(q *http.Request) {
				q.Body, q.GetBody = io.NopCloser(iotest.ErrReader(errors.New("disk on fire"))), nil
			}),
		} {
			_, err := r.box.Enqueue(req)
			assert.ErrorContains(r, err, want)
		}
		for want, opts := range map[string]outbox.Options{
			"Group must":      {Group: "a\x00"},
			"Label must":      {Label: strings.Repeat("l", 257)},
			"UTF-8":           {Label: "\xff"},
			"year 10000":      {NotBefore: time.Unix(1<<40, 0)},
			"after NotBefore": {NotBefore: time.Now().Add(time.Hour), Expires: time.Now()},
		} {
			_, err := r.box.EnqueueWith(Post(nowhere, "x"), opts)
			assert.ErrorContains(r, err, want)
		}
		body := new(endless)
		_, err := r.box.Enqueue(with(func(q *http.Request) { q.Body, q.ContentLength = body, 0 }))
		assert.ErrorIs(r, err, outbox.ErrTooLarge)
		assert.Equal(r, endless{read: 5, closed: 1}, *body)
		assert.Empty(r, r.list(0))
		r.enqueue(Post(nowhere, "1234"))
	},

	"a bad Config is refused": func(r *rig) {
		for want, cfg := range map[string]outbox.Config{
			"Concurrency":  {Concurrency: -1},
			"Timeout":      {Timeout: -time.Second},
			"MaxBodyBytes": {MaxBodyBytes: 1 << 40},
			"MaxInFlight":  {MaxInFlight: -1},
			"ExcerptBytes": {ExcerptBytes: 4097},
			"RetryFor":     {RetryFor: -1},
			"KeepFailed":   {KeepFailed: -1},
			"Access":       {Access: 7},
			"KeyHeader":    {KeyHeader: "a b"},
			"SealKeys[1]":  {SealKeys: [][]byte{keyA, []byte("short")}},
			"Multiplier":   {Retry: steady.Retry{Multiplier: -3}},
		} {
			_, err := r.engine.Open(r.place, cfg)
			assert.ErrorContains(r, err, want)
		}
	},

	"a large body arrives whole, and 16 MiB is the default limit": func(r *rig) {
		r.open(outbox.Config{})
		_, err := r.box.Enqueue(Post(nowhere, strings.Repeat("x", 16<<20+1)))
		assert.ErrorIs(r, err, outbox.ErrTooLarge)
		assert.ErrorContains(r, err, "(16777216)")
		s, body := r.server(), strings.Repeat("0123456789abcdef", 1<<16)
		for i, keys := range [][][]byte{nil, {keyA}} {
			r.open(outbox.Config{SealKeys: keys})
			req := Post(r.server(Answer(307, "Location", s.URL)).URL, body, "Idempotency-Key", "k", "X-Long", strings.Repeat("h", 70_000))
			e := r.enqueue(req)
			assert.Equal(r, e, r.enqueue(req))
			assert.Equal(r, e, r.get(e.ID))
			other := Post(req.URL.String(), "!"+body[1:])
			other.Header = req.Header
			_, err = r.box.Enqueue(other)
			assert.ErrorIs(r, err, outbox.ErrKeyConflict)
			r.drain()
			assert.Zero(r, strings.Compare(body, s.Hits()[i].Body))
		}
	},

	"a key is unique within its label": func(r *rig) {
		a, b := r.server(), r.server()
		r.open(outbox.Config{})
		first := r.enqueueWith(Post(a.URL, "x", "Idempotency-Key", "event-1"), outbox.Options{Label: "a"})
		second := r.enqueueWith(Post(b.URL, "x", "Idempotency-Key", "event-1"), outbox.Options{Label: "b"})
		assert.NotEqual(r, first.ID, second.ID)
		_, err := r.box.EnqueueWith(Post(b.URL, "x", "Idempotency-Key", "event-1"), outbox.Options{Label: "a"})
		assert.ErrorIs(r, err, outbox.ErrKeyConflict)
		r.drain()
		assert.Equal(r, []int{1, 1}, []int{len(a.Hits()), len(b.Hits())})
	},

	"List goes through many pages while the loop deletes": func(r *rig) {
		s := r.server(Answer(404))
		r.open(outbox.Config{})
		failed := r.enqueue(Post(s.URL, "")).ID
		r.drain()
		var want, got []string
		for range 300 {
			want = append(want, r.enqueue(Post(nowhere, "")).ID)
		}
		for _, err := range r.box.List(r.Context(), 0) {
			require.NoError(r, err)
			break
		}
		for e, err := range r.box.List(r.Context(), outbox.Pending) {
			require.NoError(r, err)
			require.NoError(r, r.box.Delete(r.Context(), e.ID))
			got = append(got, e.ID)
		}
		assert.Equal(r, want, got)
		assert.Equal(r, []outbox.Entry{r.get(failed)}, r.list(0))
		assert.Equal(r, r.list(0), r.list(outbox.Failed))
		assert.ErrorContains(r, listError(r.Context(), r.box, 9), "Status(9)")
	},

	"an unknown id is not found": func(r *rig) {
		r.open(outbox.Config{})
		for _, id := range []string{"", "0", "7", "-1", "x'", "99999999999999999999999"} {
			_, err := r.box.Get(r.Context(), id)
			assert.ErrorIs(r, err, outbox.ErrNotFound)
			assert.ErrorIs(r, r.box.Replay(r.Context(), id), outbox.ErrNotFound)
			assert.ErrorIs(r, r.box.Delete(r.Context(), id), outbox.ErrNotFound)
		}
	},

	"Drain makes one attempt at each entry": func(r *rig) {
		s := r.server(Answer(425))
		r.open(outbox.Config{Retry: steady.Retry{BaseDelay: time.Nanosecond}})
		for range 50 {
			r.enqueue(Post(s.URL, ""))
		}
		r.drain()
		assert.Len(r, s.Hits(), 50)
		for _, e := range r.list(0) {
			assert.Equal(r, 1, e.Attempts)
		}
	},

	"Run and Drain together send each entry once": func(r *rig) {
		s := r.server()
		r.open(outbox.Config{})
		for range 100 {
			r.enqueue(Post(s.URL, ""))
		}
		for _, byDrain := range []bool{true, false, true, false} {
			sub := *r
			sub.byDrain = byDrain
			sub.deliver()
		}
		for range 100 {
			r.enqueue(Post(s.URL, ""))
		}
		for range 200 {
			require.True(r, r.outcome().Delivered)
		}
		assert.Len(r, s.Hits(), 200)
		assert.Empty(r, r.list(0))
	},
}

func listError(ctx context.Context, box Outbox, status outbox.Status) (last error) {
	for _, err := range box.List(ctx, status) {
		last = err
	}
	return last
}

type endless struct{ read, closed int }

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return len(p), nil
}

func (e *endless) Close() error {
	e.closed++
	return nil
}
