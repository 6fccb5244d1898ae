package conformance

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox"
)

// hangExcept is a network on which only one host answers. It counts the requests that hang.
func hangExcept(live string, hanging chan<- struct{}) *http.Client {
	return &http.Client{Transport: Transport(func(req *http.Request) (*http.Response, error) {
		if req.URL.Host == live {
			return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
		}
		hanging <- struct{}{}
		<-req.Context().Done()
		return nil, req.Context().Err()
	})}
}

var fairnessTests = map[string]func(*rig){
	"hosts that hang with backlogs leave room for another": func(r *rig) {
		r.open(outbox.Config{Concurrency: 2, Timeout: time.Hour})
		for range 10 {
			stuck := r.server(Hang)
			for range 20 {
				r.enqueue(Post(stuck.URL, ""))
			}
		}
		r.deliver()
		live := r.server()
		for range 10 {
			r.enqueue(Post(live.URL, ""))
		}
		live.Await(r.T, 10)
	},

	"very many hosts that hang do not hold up another": func(r *rig) {
		r.open(outbox.Config{Client: hangExcept("live.test", make(chan struct{}, 200)), Timeout: time.Hour})
		for i := range 200 {
			r.enqueue(Post(fmt.Sprintf("http://%d.test", i), ""))
		}
		r.enqueue(Post("http://live.test", ""))
		r.deliver()
		assert.True(r, r.outcome().Delivered)
	},

	"a label that fails or is paused does not hold up another of its host": func(r *rig) {
		for name, failure := range map[string]http.HandlerFunc{"503": Answer(503), "429": Answer(429, "Retry-After", "600")} {
			r.sub(name, func(r *rig) {
				s := r.server(func(w http.ResponseWriter, req *http.Request) {
					if req.URL.Path == "/failing" {
						failure(w, req)
					}
				})
				r.open(outbox.Config{Retry: slow})
				for range 200 {
					r.enqueueWith(Post(s.URL+"/failing", ""), outbox.Options{Label: "failing"})
				}
				r.deliver()
				for o := r.outcome(); name == "503" && o.Err == nil; { // until its breaker is open
					o = r.outcome()
				}
				for range 5 {
					r.enqueueWith(Post(s.URL+"/sound", ""), outbox.Options{Label: "sound"})
					assert.True(r, r.final().Delivered)
				}
				assert.Less(r, len(s.Hits()), 150, "they did not wait for the backlog")
			})
		}
	},

	"nor does a partition, with no label": func(r *rig) {
		for name, c := range map[string]struct {
			failure http.HandlerFunc
			keys    [][]byte
		}{"503": {Answer(503), nil}, "429, sealed": {Answer(429, "Retry-After", "600"), [][]byte{keyA}}} {
			r.sub(name, func(r *rig) {
				s := r.server(func(w http.ResponseWriter, req *http.Request) {
					if req.Header.Get("Tenant") == secret {
						c.failure(w, req)
					}
				})
				transport := new(steady.Transport)
				require.NoError(r, transport.Configure(steady.Config{
					Partition: func(req *http.Request) string { return req.Header.Get("Tenant") },
					Default:   steady.Policy{Breaker: steady.Breaker{Failures: 3, Cooldown: time.Hour}},
				}))
				r.open(outbox.Config{Client: &http.Client{Transport: transport}, Retry: slow, SealKeys: c.keys})
				var last outbox.Entry
				for range 100 {
					last = r.enqueue(Post(s.URL, "", "Tenant", secret))
				}
				r.enqueue(Post(s.URL, "first", "Tenant", "sound"))
				r.drain()
				r.enqueue(Post(s.URL, "second", "Tenant", "sound"))
				r.drain()
				assert.Subset(r, s.Bodies(), []string{"first", "second"})
				assert.Less(r, len(s.Hits()), 50, "they did not wait for the backlog")
				assert.NotEmpty(r, r.get(last.ID).Reason)
				assert.Equal(r, c.keys == nil, bytes.Contains(r.engine.Dump(r.T, r.place), []byte(secret)))
			})
		}
	},

	"a hint pauses the line, and Replay ends the pause": func(r *rig) {
		s := r.server(Answer(429, "Retry-After", "600"), Answer(200))
		r.open(outbox.Config{Concurrency: 1})
		first := r.enqueue(Post(s.URL, ""))
		second := r.enqueue(Post(s.URL, ""))
		r.drain()
		r.drain()
		assert.Len(r, s.Hits(), 1)
		assert.Equal(r, "the server has asked for a pause", r.get(second.ID).Reason)
		require.NoError(r, r.box.Replay(r.Context(), first.ID))
		r.drain()
		assert.Empty(r, r.list(0))
	},

	"an entry outlasts its default attempts while a server that asks for pauses takes others": func(r *rig) {
		for name, c := range map[string]struct {
			attempts, others int
			delivered        bool
		}{"by default": {0, 1, true}, "not if it takes none": {0, 0, false}, "not if Attempts is set": {6, 1, false}} {
			r.sub(name, func(r *rig) {
				var refusals atomic.Int32
				s := r.server(func(w http.ResponseWriter, req *http.Request) {
					if req.URL.Path == "/unlucky" && refusals.Add(1) <= 6 {
						Answer(503, "Retry-After-Ms", "60")(w, req)
					}
				})
				retry := quick
				retry.Attempts = c.attempts
				r.open(outbox.Config{Retry: retry, Concurrency: 1})
				r.enqueue(Post(s.URL+"/unlucky", ""))
				for range c.others {
					r.enqueue(Post(s.URL, ""))
				}
				r.deliver()
				for range c.others {
					require.True(r, r.final().Delivered)
				}
				assert.Equal(r, c.delivered, r.final().Delivered)
			})
		}
	},

	"Concurrency counts a host once, however it is written or sealed": func(r *rig) {
		var inFlight atomic.Int32
		client := &http.Client{Transport: Transport(func(*http.Request) (*http.Response, error) {
			defer inFlight.Add(-1)
			assert.EqualValues(r, 1, inFlight.Add(1))
			<-time.After(5 * time.Millisecond) // room for another to overlap
			return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
		})}
		for _, keys := range [][][]byte{{keyA}, {keyB, keyA}} {
			r.open(outbox.Config{Client: client, Concurrency: 1, SealKeys: keys})
			for _, url := range []string{"https://api.test", "https://API.test:443", "https://api.test./"} {
				r.enqueue(Post(url, ""))
				r.enqueueWith(Post(url, ""), outbox.Options{Label: "acme"})
			}
		}
		r.drain()
		assert.Len(r, r.outcomes, 12)
	},

	"an entry that is deleted before its turn is not sent": func(r *rig) {
		release := make(chan struct{})
		s := r.server(func(w http.ResponseWriter, req *http.Request) {
			if req.URL.Path == "/slow" {
				AnswerWhen(release, 200)(w, req)
			}
		})
		r.open(outbox.Config{Concurrency: 1})
		for range 20 { // a quick host, for which the next are claimed ahead
			r.enqueue(Post(s.URL, ""))
		}
		r.enqueue(Post(s.URL+"/slow", ""))
		doomed := r.enqueue(Post(s.URL, "deleted"))
		r.enqueue(Post(s.URL, "last"))
		stop := r.deliver()
		s.Await(r.T, 21)
		require.NoError(r, r.box.Delete(r.Context(), doomed.ID))
		close(release)
		for range 22 {
			r.outcome()
		}
		stop()
		assert.NotContains(r, s.Bodies(), "deleted")
	},

	"a slow OnOutcome holds up only its own line": func(r *rig) {
		stuck, live, release := r.server(), r.server(), make(chan struct{})
		r.open(outbox.Config{OnOutcome: func(_ context.Context, o outbox.Outcome) {
			if o.Entry.Label == "stuck" {
				<-release
			}
		}})
		for range 200 {
			r.enqueueWith(Post(stuck.URL, ""), outbox.Options{Label: "stuck"})
		}
		r.deliver()
		defer close(release)
		stuck.Await(r.T, 8)
		r.enqueue(Post(live.URL, ""))
		live.Await(r.T, 1)
		assert.Less(r, len(stuck.Hits()), 200)
	},
}
