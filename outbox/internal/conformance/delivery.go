package conformance

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox"
)

// deliveryTests run twice: under Run, and under Drain.
var deliveryTests = map[string]func(*rig){
	"the request arrives as it was given": func(r *rig) {
		s := r.server(Answer(204))
		r.open(outbox.Config{})
		ctx, cancel := context.WithCancel(r.Context())
		req := Post(s.URL+"/a%2Fb?q=%ff&q=2#top", "\x00\xff\xfe", "X-Many", "2", "X-Many", "1", "X-Latin", "caf\xe9",
			"User-Agent", "", "Idempotency-Key", "k\xff").WithContext(ctx)
		req.Method, req.Host = http.MethodPatch, "virtual.test"
		e := r.enqueue(req)
		cancel()
		r.deliver()

		o := r.outcome()
		assert.Equal(r, outbox.Outcome{Entry: o.Entry, Delivered: true, StatusCode: 204, Response: o.Response}, o)
		assert.Equal(r, []any{e.ID, "k\xff", 1}, []any{o.Entry.ID, o.Entry.Key, o.Entry.Attempts})
		assert.Zero(r, o.Entry.Status)
		assert.Equal(r, []string{"delivered", "PATCH", s.URL + "/a%2Fb"}, []string{o.Entry.Status.String(), o.Entry.Method, o.Entry.URL})
		assert.True(r, o.Entry.NextAttempt.IsZero())
		assert.Equal(r, []Hit{{"PATCH", "virtual.test", "/a%2Fb?q=%ff&q=2", "\x00\xff\xfe", http.Header{
			"X-Many": {"2", "1"}, "X-Latin": {"caf\xe9"}, "Idempotency-Key": {"k\xff"},
			"Content-Length": {"3"}, "Accept-Encoding": {"gzip"},
		}}}, s.Hits())
		_, err := r.box.Get(r.Context(), e.ID)
		assert.ErrorIs(r, err, outbox.ErrNotFound)
	},

	"reset, 409, 503, 200 is four attempts under one key": func(r *rig) {
		s := r.server(drop, Answer(409), Answer(503), Answer(200))
		r.open(outbox.Config{Retry: quick})
		e := r.enqueue(Post(s.URL, "x"))
		r.deliver()
		for i, status := range []int{0, 409, 503, 200} {
			o := r.outcome()
			assert.Equal(r, []any{i + 1, status, status == 0, status == 200}, []any{o.Entry.Attempts, o.StatusCode, o.Err != nil, o.Delivered})
		}
		require.Len(r, s.Hits(), 4)
		for _, hit := range s.Hits() {
			assert.Equal(r, e.Key+"x", hit.Header.Get("Idempotency-Key")+hit.Body)
		}
	},

	"six attempts fail an entry, and Replay starts again": func(r *rig) {
		var mended atomic.Bool
		s := r.server(func(w http.ResponseWriter, _ *http.Request) {
			if !mended.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		})
		r.open(outbox.Config{Retry: quick})
		e := r.enqueue(Post(s.URL, "x"))
		r.deliver()
		failed := r.final().Entry
		assert.Len(r, s.Hits(), 6)
		assert.Equal(r, r.get(e.ID), failed)
		assert.WithinDuration(r, time.Now(), failed.FailedAt, Patience)
		assert.Equal(r, outbox.Entry{
			ID: e.ID, Key: e.Key, Host: e.Host, CreatedAt: e.CreatedAt, FailedAt: failed.FailedAt,
			Status: outbox.Failed, Attempts: 6, Reason: "HTTP 503 Service Unavailable", Method: "POST", URL: s.URL,
		}, failed)

		mended.Store(true)
		require.NoError(r, r.box.Replay(r.Context(), e.ID))
		o := r.final()
		assert.Equal(r, []any{true, 1}, []any{o.Delivered, o.Entry.Attempts})
		assert.Equal(r, e.Key, s.Hits()[6].Header.Get("Idempotency-Key"))
	},

	"any other status fails at once": func(r *rig) {
		r.open(outbox.Config{Retry: quick})
		r.deliver()
		for _, status := range []int{301, 302, 303, 304, 400, 401, 404, 409, 422, 501} {
			s := r.server(Answer(status, "Location", "/login"), Answer(200))
			r.enqueue(Post(s.URL, "x"))
			o := r.outcome()
			assert.Equal(r, []any{outbox.Failed, 1, status}, []any{o.Entry.Status, o.Entry.Attempts, o.StatusCode})
			assert.Contains(r, o.Entry.Reason, strconv.Itoa(status))
			assert.Len(r, s.Hits(), 1)
		}
	},

	"a 307 is followed with the body and the key": func(r *rig) {
		to := r.server()
		from := r.server(Answer(307, "Location", to.URL))
		r.open(outbox.Config{})
		e := r.enqueue(Post(from.URL, "x"))
		r.deliver()
		assert.True(r, r.outcome().Delivered)
		hit := to.Hits()[0]
		assert.Equal(r, []string{"POST", "x", e.Key}, []string{hit.Method, hit.Body, hit.Header.Get("Idempotency-Key")})

		loop := r.server(Answer(308, "Location", "/"))
		r.enqueue(Post(loop.URL, "x"))
		assert.Equal(r, outbox.Failed, r.outcome().Entry.Status)
	},

	"Retry-After is a floor, up to a day": func(r *rig) {
		r.open(outbox.Config{Retry: quick})
		r.deliver()
		for hint, wait := range map[string]time.Duration{"7200": 2 * time.Hour, "1798761600": 24 * time.Hour, "9223372037": 24 * time.Hour} {
			start := time.Now()
			e := r.enqueue(Post(r.server(Answer(429, "Retry-After", hint)).URL, "x"))
			assert.Equal(r, outbox.Pending, r.outcome().Entry.Status)
			assert.WithinRange(r, r.get(e.ID).NextAttempt, start.Add(wait), start.Add(wait+Patience))
		}
	},

	"a server that is overloaded is tried again, and one that says never is not": func(r *rig) {
		r.open(outbox.Config{Retry: slow})
		r.deliver()
		for _, c := range []struct {
			answer http.HandlerFunc
			want   outbox.Status
		}{
			{Answer(503, "X-Envoy-Overloaded", "true"), outbox.Pending},
			{Answer(503, "X-Should-Retry", "false", "X-Retries-Exhausted", "true"), outbox.Pending},
			{Answer(400, "X-Envoy-Overloaded", "true"), outbox.Failed},
			{Answer(503, "X-Should-Retry", "false"), outbox.Failed},
		} {
			r.enqueue(Post(r.server(c.answer).URL, "x"))
			assert.Equal(r, c.want, r.outcome().Entry.Status)
		}
	},

	"Statuses and Classify are obeyed": func(r *rig) {
		retry := slow
		retry.Statuses = []int{404, 410}
		retry.Classify = func(resp *http.Response, _ error) steady.Verdict {
			return map[int]steady.Verdict{410: steady.VerdictStop, 400: steady.VerdictRetry}[resp.StatusCode]
		}
		r.open(outbox.Config{Retry: retry})
		r.deliver()
		for status, want := range map[int]outbox.Status{404: outbox.Pending, 400: outbox.Pending, 410: outbox.Failed, 503: outbox.Failed} {
			r.enqueue(Post(r.server(Answer(status)).URL, "x"))
			assert.Equal(r, want, r.outcome().Entry.Status, status)
		}
	},

	"an attempt is one request on any client": func(r *rig) {
		spare := r.server()
		policy := steady.Policy{Hedge: steady.Hedge{Max: 2, Delay: time.Nanosecond}, Fallbacks: []string{spare.URL}}
		for name, client := range clients(policy) {
			r.sub(name, func(r *rig) {
				// net/http replays a keyed request when a connection that it reused dies.
				s := r.server(Answer(200), drop, Answer(200), drop, Answer(503))
				r.open(outbox.Config{Client: client, Retry: slow})
				r.deliver()
				for _, method := range []string{"POST", "POST", "PUT", "PUT", "GET"} { // a POST is never hedged
					req := Post(s.URL, "x")
					req.Method = method
					r.enqueue(req)
					assert.Equal(r, 1, r.outcome().Entry.Attempts)
				}
				assert.Len(r, s.Hits(), 5)
				assert.Empty(r, spare.Hits())
			})
		}
	},

	"behind an open breaker the one request goes to a fallback": func(r *rig) {
		dead, spare := r.server(Answer(503)), r.server()
		policy := steady.Policy{Breaker: steady.Breaker{Failures: 1, Cooldown: time.Hour}, Fallbacks: []string{spare.URL}}
		r.open(outbox.Config{Client: clients(policy)["steady"], Retry: steady.Retry{BaseDelay: steady.Off}})
		r.enqueue(Post(dead.URL, "x"))
		r.deliver()
		o := r.final()
		assert.Equal(r, []any{true, 2, 1, 1}, []any{o.Delivered, o.Entry.Attempts, len(dead.Hits()), len(spare.Hits())})
	},

	"an attempt has a timeout": func(r *rig) {
		r.open(outbox.Config{Timeout: 50 * time.Millisecond, Retry: slow})
		r.enqueue(Post(r.server(Hang).URL, "x"))
		r.deliver()
		o := r.outcome()
		for o.Entry.Attempts == 0 { // a busy machine can use up the time before the request leaves
			o = r.outcome()
		}
		assert.ErrorIs(r, o.Err, context.DeadlineExceeded)
		assert.Equal(r, []any{outbox.Pending, 1, "timed out"}, []any{o.Entry.Status, o.Entry.Attempts, o.Entry.Reason})
	},

	"a 200 whose body never ends is a delivery": func(r *rig) {
		r.open(outbox.Config{Timeout: time.Hour})
		r.enqueue(Post(r.server(func(w http.ResponseWriter, req *http.Request) {
			w.(http.Flusher).Flush()
			Hang(w, req)
		}).URL, "x"))
		r.deliver()
		assert.True(r, r.outcome().Delivered)
	},

	"Concurrency is reached, and not passed": func(r *rig) {
		release := make(chan struct{})
		var now, over atomic.Int32
		s := r.server(func(w http.ResponseWriter, req *http.Request) {
			if now.Add(1) > 3 {
				over.Add(1)
			}
			defer now.Add(-1)
			AnswerWhen(release, 200)(w, req)
		})
		r.open(outbox.Config{Concurrency: 3})
		for range 30 {
			r.enqueue(Post(s.URL, ""))
		}
		r.deliver()
		s.Await(r.T, 3)
		close(release)
		for range 30 {
			require.True(r, r.outcome().Delivered)
		}
		assert.Zero(r, over.Load())
	},

	"an open breaker spends no attempt": func(r *rig) {
		policy := steady.Policy{Breaker: steady.Breaker{Failures: 2, Cooldown: time.Hour}}
		for _, name := range []string{"steady", "wrapped steady"} {
			r.sub(name, func(r *rig) {
				dead, live := r.server(Answer(503)), r.server()
				r.open(outbox.Config{Client: clients(policy)[name], Retry: quick, Concurrency: 1})
				for range 20 {
					r.enqueue(Post(dead.URL, ""))
				}
				stop := r.deliver()
				for r.outcome().StatusCode != 0 { //nolint:revive // until the first refusal
				}
				r.enqueue(Post(live.URL, ""))
				assert.True(r, r.final().Delivered)
				stop()
				assert.Len(r, dead.Hits(), 2)
				assert.Equal(r, 2, spent(r.list(outbox.Pending)))
				assert.Len(r, r.list(outbox.Pending), 20)
			})
		}
	},

	"a plain client gets a breaker": func(r *rig) {
		dead := r.server(Answer(503))
		r.open(outbox.Config{Client: &http.Client{}, Retry: slow})
		for range 100 {
			r.enqueue(Post(dead.URL, ""))
		}
		r.deliver()
		o := r.outcome()
		for o.Err == nil {
			o = r.outcome()
		}
		assert.ErrorIs(r, o.Err, steady.ErrCircuitOpen)
		assert.Zero(r, o.Entry.Attempts)
	},

	"nothing is sent offline": func(r *rig) {
		var online atomic.Bool
		asked := make(chan struct{}, 1)
		s := r.server(func(http.ResponseWriter, *http.Request) { assert.True(r, online.Load()) })
		r.open(outbox.Config{Online: func(context.Context) bool {
			defer func() {
				select {
				case asked <- struct{}{}:
				default:
				}
			}()
			return online.Load()
		}})
		r.enqueue(Post(s.URL, "x"))
		r.deliver()
		Receive(r.T, asked)
		online.Store(true)
		o := r.outcome()
		assert.Equal(r, []any{true, 1}, []any{o.Delivered, o.Entry.Attempts})
	},

	"going offline in mid-request spends no attempt": func(r *rig) {
		var offline atomic.Bool
		s := r.server(func(w http.ResponseWriter, req *http.Request) {
			offline.Store(true)
			drop(w, req)
		})
		r.open(outbox.Config{Online: func(context.Context) bool { return !offline.Load() }})
		r.enqueue(Post(s.URL, "x"))
		r.deliver()
		e := r.outcome().Entry
		assert.Equal(r, []any{outbox.Pending, 0, "offline"}, []any{e.Status, e.Attempts, e.Reason})
	},

	"network errors are told apart": func(r *rig) {
		dial := func(err error) error { return &net.OpError{Op: "dial", Net: "tcp", Err: err} }
		unreachable := dial(os.NewSyscallError("connect", syscall.ENETUNREACH))
		for i, c := range []struct {
			err      error
			attempts int
			reason   string
		}{
			{unreachable, 0, "offline"},
			{fmt.Errorf("fetching a token: %w", context.Canceled), 0, "cancelled"},
			{dial(&net.DNSError{Err: unreachable.Error(), IsTemporary: true}), 0, "offline"},
			{dial(&net.DNSError{Err: "no such host", IsNotFound: true}), 1, "no such host"},
			{dial(&net.DNSError{Err: "server misbehaving", IsTemporary: true}), 1, "the DNS lookup failed"},
			{dial(os.NewSyscallError("connect", syscall.ECONNREFUSED)), 1, "connection refused"},
			{dial(errors.New("not allowed")), 1, "the connection could not be made"},
		} {
			r.sub(fmt.Sprint(i), func(r *rig) {
				r.open(outbox.Config{Client: failingClient(c.err), Retry: slow})
				r.enqueue(Post(nowhere, "x"))
				r.deliver()
				e := r.outcome().Entry
				assert.Equal(r, []any{outbox.Pending, c.attempts, c.reason}, []any{e.Status, e.Attempts, e.Reason})
			})
		}
	},

	"an entry in flight can be deleted, and not replayed": func(r *rig) {
		release := make(chan struct{})
		s := r.server(AnswerWhen(release, 503), Answer(200))
		r.open(outbox.Config{Retry: quick, Concurrency: 1})
		req := Post(s.URL, "x", "Idempotency-Key", "k")
		e := r.enqueue(req)
		stop := r.deliver()
		s.Await(r.T, 1)
		assert.Equal(r, outbox.Processing, r.get(e.ID).Status)
		assert.Equal(r, outbox.Processing, r.enqueue(req).Status)
		assert.Len(r, r.list(outbox.Processing), 1)
		assert.Empty(r, r.list(outbox.Pending))
		assert.ErrorIs(r, r.box.Replay(r.Context(), e.ID), outbox.ErrInFlight)
		require.NoError(r, r.box.Delete(r.Context(), e.ID))

		next := r.enqueue(Post(s.URL, "y", "Idempotency-Key", "k"))
		close(release)
		assert.Equal(r, next.ID, r.outcome().Entry.ID)
		stop()
		assert.Empty(r, r.list(0), "the late 503 does not bring it back")
		assert.Len(r, s.Hits(), 2)
	},

	"the callback can replay": func(r *rig) {
		s := r.server(Answer(400), Answer(400), Answer(200))
		delivered := make(chan struct{})
		r.open(outbox.Config{OnOutcome: func(ctx context.Context, o outbox.Outcome) {
			if o.Delivered {
				close(delivered)
			} else {
				assert.NoError(r, r.box.Replay(ctx, o.Entry.ID))
			}
		}})
		r.enqueue(Post(s.URL, "x"))
		r.deliver()
		Receive(r.T, delivered)
		assert.Len(r, s.Hits(), 3)
	},

	"a shutdown spends no attempt, and a 409 after it is not final": func(r *rig) {
		s := r.server(Hang, Answer(409), Answer(200))
		r.open(outbox.Config{})
		e := r.enqueue(Post(s.URL, "x"))
		stop := r.deliver()
		s.Await(r.T, 1)
		stop()
		assert.Empty(r, r.outcomes)
		r.expectResumed(e.ID)
	},
}

// expectResumed opens the outbox after an interrupted request, whose server says 409 and then 200.
func (r *rig) expectResumed(id string) {
	r.open(outbox.Config{Retry: quick})
	r.deliver()
	o := r.final()
	assert.Equal(r, []any{id, true, 2}, []any{o.Entry.ID, o.Delivered, o.Entry.Attempts})
}

func spent(entries []outbox.Entry) (attempts int) {
	for _, e := range entries {
		attempts += e.Attempts
	}
	return attempts
}

func clients(p steady.Policy) map[string]*http.Client {
	configured := func() *steady.Transport {
		t := new(steady.Transport)
		if err := t.Configure(steady.Config{Hosts: map[string]steady.Policy{"127.0.0.1": p}}); err != nil {
			panic(err)
		}
		return t
	}
	return map[string]*http.Client{
		"default":        nil,
		"plain":          {Transport: &http.Transport{}},
		"steady":         {Transport: configured()},
		"wrapped steady": {Transport: Transport(configured().RoundTrip)},
	}
}
