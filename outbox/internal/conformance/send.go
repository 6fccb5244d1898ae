package conformance

import (
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox"
)

// queue calls Send, and expects it to queue the request.
func (r *rig) queue(req *http.Request, opts outbox.Options) (outbox.Entry, error) {
	r.Helper()
	resp, e, err := r.box.Send(req, opts)
	require.ErrorIs(r, err, outbox.ErrQueued)
	assert.Nil(r, resp)
	return e, err
}

// stream has a body of unknown length, that can be read once.
func stream(url, body string) *http.Request {
	req := Post(url, "")
	req.Body, req.GetBody = io.NopCloser(strings.NewReader(body)), nil
	return req
}

var sendTests = map[string]func(*rig){
	"Send returns a final response, and keeps nothing": func(r *rig) {
		r.open(outbox.Config{})
		long := strings.Repeat("answer", 400_000)
		for _, status := range []int{201, 422} {
			s := r.server(func(w http.ResponseWriter, req *http.Request) {
				assert.Len(r, r.list(outbox.Processing), 1, "it is on disk first")
				reply(status, long)(w, req)
			})
			resp, e, err := r.box.Send(Post(s.URL, "x"), outbox.Options{Label: "acme"})
			require.NoError(r, err)
			body, err := io.ReadAll(resp.Body)
			require.NoError(r, err)
			require.NoError(r, resp.Body.Close())
			assert.Equal(r, []any{status, len(long)}, []any{resp.StatusCode, len(body)})
			assert.Equal(r, []any{s.Hits()[0].Header.Get("Idempotency-Key"), "acme", 1}, []any{e.Key, e.Label, e.Attempts})
			assert.Empty(r, r.list(0))
			o := r.outcome()
			assert.Equal(r, outbox.Outcome{Entry: e, Delivered: status == 201, StatusCode: status}, o)
		}
	},

	"Send queues a failure, under the same key and with its whole body": func(r *rig) {
		for name, first := range map[string]http.HandlerFunc{"503": Answer(503), "reset": drop} {
			r.sub(name, func(r *rig) {
				s := r.server(first, Answer(409), reply(201, "order 7"))
				answers := make(chan string, 1)
				r.open(outbox.Config{Retry: quick, OnOutcome: func(_ context.Context, o outbox.Outcome) {
					if o.Delivered {
						body, _ := io.ReadAll(o.Response.Body)
						answers <- string(body)
					}
				}})
				e, _ := r.queue(stream(s.URL, "order"), outbox.Options{})
				assert.Equal(r, []any{outbox.Pending, 1}, []any{e.Status, e.Attempts})
				assert.Equal(r, r.get(e.ID), e)
				r.deliver()
				assert.Equal(r, "order 7", Receive(r.T, answers))
				for _, hit := range s.Hits() {
					assert.Equal(r, e.Key+"order", hit.Header.Get("Idempotency-Key")+hit.Body)
				}
			})
		}
	},

	"Send queues when its context ends, and a 409 after that is not final": func(r *rig) {
		ctx, cancel := context.WithCancel(r.Context())
		s := r.server(func(w http.ResponseWriter, req *http.Request) {
			cancel()
			Hang(w, req)
		}, Answer(409), Answer(200))
		r.open(outbox.Config{})
		e, err := r.queue(Post(s.URL, "x").WithContext(ctx), outbox.Options{})
		assert.ErrorIs(r, err, context.Canceled)
		assert.Equal(r, []any{outbox.Pending, 0}, []any{e.Status, e.Attempts})
		r.expectResumed(e.ID)
	},

	"Send does not go out of turn": func(r *rig) {
		s, online := r.server(), false
		r.open(outbox.Config{Online: func(context.Context) bool { return online }})
		_, err := r.queue(Post(s.URL, "offline", "Idempotency-Key", "k"), outbox.Options{Group: "g"})
		assert.ErrorContains(r, err, "offline")
		online = true
		ended, cancel := context.WithCancel(r.Context())
		cancel()
		_, _ = r.queue(Post(s.URL, "ended").WithContext(ended), outbox.Options{})
		_, _ = r.queue(Post(s.URL, "offline", "Idempotency-Key", "k"), outbox.Options{})
		_, _ = r.queue(Post(s.URL, "second"), outbox.Options{Group: "g"})
		_, _ = r.queue(Post(s.URL, "later"), outbox.Options{NotBefore: time.Now().Add(time.Hour)})
		assert.Empty(r, s.Hits())
		r.drain()
		assert.ElementsMatch(r, []string{"offline", "ended", "second"}, s.Bodies())

		limited := r.server(Answer(429, "Retry-After", "600"))
		_, _ = r.queue(Post(limited.URL, ""), outbox.Options{})
		_, err = r.queue(Post(limited.URL, ""), outbox.Options{})
		assert.ErrorContains(r, err, "asked for a pause")
		assert.Len(r, limited.Hits(), 1)
	},

	"Send keeps a request that failed with no response": func(r *rig) {
		r.open(outbox.Config{Client: failingClient(steady.Permanent(io.ErrClosedPipe))})
		e, err := r.queue(Post(nowhere, "x"), outbox.Options{})
		assert.ErrorIs(r, err, io.ErrClosedPipe)
		assert.Equal(r, []outbox.Entry{e}, r.list(outbox.Failed))
	},

	"a stream that is empty is an empty body": func(r *rig) {
		s := r.server()
		r.open(outbox.Config{})
		r.enqueue(stream(s.URL, ""))
		r.drain()
		assert.Equal(r, []string{""}, s.Bodies())
	},

	"a callback that panics in Send leaves the entry to others": func(r *rig) {
		s := r.server(Answer(503), Answer(200))
		r.open(outbox.Config{Pause: func(*http.Response, error) time.Duration { panic("a bug") }})
		assert.Panics(r, func() { _, _, _ = r.box.Send(Post(s.URL, "x"), outbox.Options{}) })
		require.Len(r, r.list(outbox.Pending), 1)
		r.deliver()
		assert.True(r, r.outcome().Delivered)
	},

	"Send refuses what Enqueue refuses": func(r *rig) {
		r.open(outbox.Config{})
		_, _, err := r.box.Send(Post(nowhere, "", "Cookie", secret), outbox.Options{})
		assert.ErrorIs(r, err, outbox.ErrCredential)
		assert.NotErrorIs(r, err, outbox.ErrQueued)
	},

	"Run leaves alone what Send is sending, and Close interrupts it": func(r *rig) {
		s := r.server(Hang, Answer(200))
		r.open(outbox.Config{})
		stop, box, sent := r.deliver(), r.box, make(chan error)
		go func() {
			_, _, err := box.Send(Post(s.URL, "sent"), outbox.Options{})
			sent <- err
		}()
		s.Await(r.T, 1)
		r.enqueue(Post(s.URL, "enqueued"))
		r.outcome()
		stop()
		r.open(outbox.Config{})
		assert.ErrorIs(r, Receive(r.T, sent), outbox.ErrQueued)
		assert.Equal(r, []string{"sent", "enqueued"}, s.Bodies())
		assert.Len(r, r.list(outbox.Pending), 1)
	},
}
