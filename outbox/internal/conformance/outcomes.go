package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox"
)

// outcomeTests run twice: under Run, and under Drain.
var outcomeTests = map[string]func(*rig){
	"OnOutcome can read the answer, up to a bound": func(r *rig) {
		type read struct {
			header string
			size   int
			err    error
		}
		reads, called := make(chan read), make(chan struct{}, 3)
		r.open(outbox.Config{OnOutcome: func(_ context.Context, o outbox.Outcome) {
			called <- struct{}{}
			body, err := io.ReadAll(o.Response.Body)
			reads <- read{o.Response.Header.Get("Order"), len(body), err}
		}})
		r.deliver()
		r.enqueue(Post(r.server(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Order", "7")
			w.(http.Flusher).Flush()
			<-called // so the body is as slow as can be
			_, _ = io.WriteString(w, "created")
		}).URL, "x"))
		assert.Equal(r, read{"7", len("created"), nil}, Receive(r.T, reads))
		r.enqueue(Post(r.server(reply(400, strings.Repeat("x", 1<<20))).URL, "x"))
		assert.Equal(r, read{"", 1 << 20, nil}, Receive(r.T, reads))
		r.enqueue(Post(r.server(reply(200, strings.Repeat("x", 1<<20+1))).URL, "x"))
		assert.ErrorIs(r, Receive(r.T, reads).err, outbox.ErrTooLarge)
	},

	"the history is bounded, and outlasts Replay and a restart": func(r *rig) {
		s := r.server(drop, reply(425, secret))
		retry := quick
		retry.Attempts = 12
		r.open(outbox.Config{Retry: retry})
		e := r.enqueue(Post(s.URL+"/hook?token="+secret, "x"))
		assert.Equal(r, s.URL+"/hook", e.URL)
		assert.Empty(r, r.history(e.ID))
		stop := r.deliver()
		r.final()
		stop()
		history := r.history(e.ID)
		require.Len(r, history, 10)
		assert.Zero(r, history[0].StatusCode, "the first attempt is kept")
		assert.NotEmpty(r, history[0].Reason)
		for i, a := range history[1:] {
			assert.Equal(r, outbox.Attempt{At: a.At, Duration: a.Duration, StatusCode: 425, Reason: "HTTP 425 Too Early"}, a)
			assert.WithinRange(r, a.At, history[i].At, time.Now())
			assert.Positive(r, a.Duration)
		}
		require.NoError(r, r.box.Replay(r.Context(), e.ID))
		r.open(outbox.Config{})
		assert.Equal(r, history, r.history(e.ID))
		_, err := r.box.History(r.Context(), "404")
		assert.ErrorIs(r, err, outbox.ErrNotFound)
	},

	"an excerpt is kept if it is asked for, and sealed where entries are": func(r *rig) {
		const text = "\x00\xff" + secret
		for name, keys := range map[string][][]byte{"clear": nil, "sealed": {keyA}} {
			r.sub(name, func(r *rig) {
				answers := make(chan string)
				cfg := outbox.Config{ExcerptBytes: len(text), SealKeys: keys, OnOutcome: func(_ context.Context, o outbox.Outcome) {
					body, _ := io.ReadAll(o.Response.Body)
					answers <- string(body)
				}}
				r.open(cfg)
				e := r.enqueue(Post(r.server(reply(400, text+" and more")).URL, "x"))
				stop := r.deliver()
				assert.Equal(r, text+" and more", Receive(r.T, answers))
				stop()
				assert.Equal(r, text, r.history(e.ID)[0].Excerpt)
				assert.Equal(r, keys == nil, strings.Contains(r.stored(), secret))
				r.open(outbox.Config{})
				assert.Equal(r, keys == nil, r.history(e.ID)[0].Excerpt == text)
			})
		}
	},

	"an excerpt does not repeat a credential": func(r *rig) {
		client := &http.Client{Transport: Transport(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.Header.Set("Authorization", "Bearer "+secret)
			return http.DefaultTransport.RoundTrip(req)
		})}
		r.open(outbox.Config{Client: client, ExcerptBytes: 14})
		e := r.enqueue(Post(r.server(reply(400, "bad: "+secret+"!!")).URL, "x"))
		r.drain()
		assert.Equal(r, "bad: [hidden]!", r.history(e.ID)[0].Excerpt)
	},

	"Pause spends no attempt": func(r *rig) {
		errToken := errors.New("no token")
		var calls atomic.Int32
		s := r.server(Answer(401), Answer(401), Answer(200))
		client := &http.Client{Transport: Transport(func(req *http.Request) (*http.Response, error) {
			if calls.Add(1) == 1 {
				return nil, errToken
			}
			return s.Client().Transport.RoundTrip(req)
		})}
		r.open(outbox.Config{Client: client, Retry: steady.Retry{Attempts: 1}, Pause: func(resp *http.Response, err error) time.Duration {
			if errors.Is(err, errToken) || resp != nil && resp.StatusCode == http.StatusUnauthorized {
				return 20 * time.Millisecond
			}
			return 0
		}})
		r.enqueue(Post(s.URL, "x"))
		r.deliver()
		for _, status := range []int{0, 401, 401} {
			o := r.outcome()
			assert.Equal(r, []any{outbox.Pending, 0, status}, []any{o.Entry.Status, o.Entry.Attempts, o.StatusCode})
		}
		assert.True(r, r.outcome().Delivered)
	},

	"a client that panics fails an attempt, and loses no slot": func(r *rig) {
		s := r.server()
		client := &http.Client{Transport: Transport(func(req *http.Request) (*http.Response, error) {
			if e, _ := outbox.EntryFromContext(req.Context()); e.Key == "poison" {
				panic(secret)
			}
			return s.Client().Transport.RoundTrip(req)
		})}
		r.open(outbox.Config{Client: client, Concurrency: 1, Retry: steady.Retry{Attempts: 1}})
		r.enqueue(Post(s.URL, "x", "Idempotency-Key", "poison"))
		r.deliver()
		o := r.outcome()
		assert.Equal(r, []any{outbox.Failed, "the client panicked"}, []any{o.Entry.Status, o.Entry.Reason})
		assert.ErrorContains(r, o.Err, secret)
		r.enqueue(Post(s.URL, "x"))
		assert.True(r, r.outcome().Delivered)
	},

	"entries that are held say why, and are reported once": func(r *rig) {
		dead := r.server(Answer(503))
		policy := steady.Policy{Breaker: steady.Breaker{Failures: 1, Cooldown: time.Hour}}
		r.open(outbox.Config{Client: clients(policy)["steady"], Retry: slow, Concurrency: 1})
		for i := range 10 {
			r.enqueue(Post(dead.URL, fmt.Sprint(i)))
		}
		stop := r.deliver()
		r.outcome()
		assert.ErrorIs(r, r.outcome().Err, steady.ErrCircuitOpen)
		stop()
		for range 30 {
			r.drain()
		}
		assert.LessOrEqual(r, len(r.outcomes), 8, "one for each of the others")
		r.enqueue(Post(dead.URL, "never tried"))

		r.open(outbox.Config{Access: outbox.ReadOnly})
		for _, e := range r.list(0)[1:] {
			assert.Equal(r, "the circuit breaker is open", e.Reason)
		}
	},
}
