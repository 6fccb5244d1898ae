// Package conformance is the one suite of tests that both engines of the outbox pass.
package conformance

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox"
)

// Patience bounds every wait. Only a failing test reaches it.
const Patience = time.Minute

// An Outbox is an outbox of either engine, and what it was opened on.
type Outbox struct {
	*outbox.Outbox
	Release func() // called after Close, unless it is nil
}

// Close closes the outbox, and then what it was opened on.
func (o Outbox) Close() error {
	if o.Release != nil {
		defer o.Release()
	}
	return o.Outbox.Close()
}

// An Engine makes outboxes. A place names one, even to another process.
type Engine struct {
	NewPlace func(*testing.T) string
	Open     func(place string, cfg outbox.Config) (Outbox, error)
	// Dump returns all that is stored, as anyone who can read the storage could have it.
	Dump func(t *testing.T, place string) []byte
	// Lapse stands in for the wait until a dead worker's entries are taken over.
	Lapse func(t *testing.T, place string)
}

// Run runs the suite.
func Run(t *testing.T, e Engine) {
	for _, tests := range []map[string]func(*rig){storageTests, shutdownTests, secretTests, sendTests, findTests, fairnessTests} {
		for name, test := range tests {
			t.Run(name, func(t *testing.T) { test(newRig(t, e)) })
		}
	}
	for _, tests := range []map[string]func(*rig){deliveryTests, groupTests, timeTests, outcomeTests} {
		for name, test := range tests {
			for _, way := range []string{"Run", "Drain"} {
				t.Run(name+"/"+way, func(t *testing.T) {
					r := newRig(t, e)
					r.byDrain = way == "Drain"
					test(r)
				})
			}
		}
	}
}

// A rig is one test's outbox.
type rig struct {
	*testing.T
	engine   Engine
	place    string
	byDrain  bool
	box      Outbox
	outcomes chan outbox.Outcome
}

func newRig(t *testing.T, e Engine) *rig { return &rig{T: t, engine: e, place: e.NewPlace(t)} }

// sub runs a subtest on an outbox of its own.
func (r *rig) sub(name string, test func(*rig)) {
	r.Run(name, func(t *testing.T) {
		sub := newRig(t, r.engine)
		sub.byDrain = r.byDrain
		test(sub)
	})
}

var (
	quick = steady.Retry{BaseDelay: time.Millisecond, MaxDelay: time.Millisecond}
	slow  = steady.Retry{BaseDelay: time.Hour, Jitter: steady.NoJitter}
)

// open opens the outbox, closing it first if it is open.
func (r *rig) open(cfg outbox.Config) {
	r.Helper()
	if r.box.Outbox != nil {
		require.NoError(r, r.box.Close())
	}
	outcomes := make(chan outbox.Outcome, 10_000)
	if cfg.OnOutcome == nil {
		cfg.OnOutcome = func(_ context.Context, o outbox.Outcome) { outcomes <- o }
	}
	box, err := r.engine.Open(r.place, cfg)
	require.NoError(r, err)
	r.Cleanup(func() { assert.NoError(r, box.Close()) })
	r.box, r.outcomes = box, outcomes
}

// deliver keeps delivering, by Run or by Drain after Drain, until stop is called or the test ends.
func (r *rig) deliver() (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	box, done := r.box, make(chan struct{})
	go func() {
		defer close(done)
		if !r.byDrain {
			assert.NoError(r, box.Run(ctx))
		}
		for ticks := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-ticks {
			if err := box.Drain(ctx); ctx.Err() == nil {
				assert.NoError(r, err)
			}
		}
	}()
	stop = func() {
		cancel()
		<-done
	}
	r.Cleanup(stop)
	return stop
}

func (r *rig) drain() {
	r.Helper()
	require.NoError(r, r.box.Drain(r.Context()))
}

func (r *rig) enqueue(req *http.Request) outbox.Entry {
	r.Helper()
	e, err := r.box.Enqueue(req)
	require.NoError(r, err)
	return e
}

func (r *rig) enqueueWith(req *http.Request, opts outbox.Options) outbox.Entry {
	r.Helper()
	e, err := r.box.EnqueueWith(req, opts)
	require.NoError(r, err)
	return e
}

func (r *rig) history(id string) []outbox.Attempt {
	r.Helper()
	history, err := r.box.History(r.Context(), id)
	require.NoError(r, err)
	return history
}

func (r *rig) stats() outbox.Stats {
	r.Helper()
	stats, err := r.box.Stats(r.Context())
	require.NoError(r, err)
	return stats
}

func (r *rig) get(id string) outbox.Entry {
	r.Helper()
	e, err := r.box.Get(r.Context(), id)
	require.NoError(r, err)
	return e
}

func (r *rig) list(status outbox.Status) []outbox.Entry {
	r.Helper()
	return List(r.T, r.box.Outbox, status)
}

func (r *rig) outcome() outbox.Outcome {
	r.Helper()
	return Receive(r.T, r.outcomes)
}

// final skips the outcomes that leave an entry pending.
func (r *rig) final() outbox.Outcome {
	r.Helper()
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline); {
		if o := r.outcome(); o.Delivered || o.Entry.Status == outbox.Failed {
			return o
		}
	}
	require.FailNow(r, "no entry was delivered or failed")
	return outbox.Outcome{}
}

// List collects the entries that have a status.
func List(t *testing.T, box *outbox.Outbox, status outbox.Status) (entries []outbox.Entry) {
	t.Helper()
	for e, err := range box.List(t.Context(), status) {
		require.NoError(t, err)
		entries = append(entries, e)
	}
	return entries
}

// Receive waits for a value, and fails the test if none comes.
func Receive[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(Patience):
		require.FailNow(t, "nothing came")
	}
	return v
}

// Post makes a request. The headers are given as name, value, and are set as they are spelt.
func Post(url, body string, headers ...string) *http.Request {
	req, err := http.NewRequest(http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		panic(err)
	}
	for pair := range slices.Chunk(headers, 2) {
		req.Header[pair[0]] = append(req.Header[pair[0]], pair[1])
	}
	return req
}

// A Server remembers what it was sent.
type Server struct {
	*httptest.Server
	arrived chan struct{}

	mu   sync.Mutex
	hits []Hit
}

// A Hit is a request as a server saw it.
type Hit struct {
	Method, Host, URI, Body string
	Header                  http.Header
}

// NewServer answers its nth request with the nth handler, and those after the last with the last.
func NewServer(t *testing.T, script ...http.HandlerFunc) *Server {
	s := &Server{arrived: make(chan struct{}, 10_000)}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		s.mu.Lock()
		s.hits = append(s.hits, Hit{req.Method, req.Host, req.RequestURI, string(body), req.Header})
		n := min(len(s.hits), len(script))
		s.mu.Unlock()
		s.arrived <- struct{}{}
		if n > 0 {
			req.Body = io.NopCloser(bytes.NewReader(body))
			script[n-1](w, req)
		}
	}))
	t.Cleanup(s.Close)
	return s
}

// Hits returns the requests so far.
func (s *Server) Hits() []Hit {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.hits)
}

// Bodies returns the bodies of the requests so far.
func (s *Server) Bodies() (bodies []string) {
	for _, hit := range s.Hits() {
		bodies = append(bodies, hit.Body)
	}
	return bodies
}

// Await waits for n more requests.
func (s *Server) Await(t *testing.T, n int) {
	t.Helper()
	for range n {
		Receive(t, s.arrived)
	}
}

func (r *rig) server(script ...http.HandlerFunc) *Server { return NewServer(r.T, script...) }

// Answer gives a status, and headers as name, value.
func Answer(status int, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(headers, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(status)
	}
}

// reply gives a status and a body.
func reply(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// obey answers with the status that the request's body starts with, or else 200.
func obey(w http.ResponseWriter, req *http.Request) {
	status := http.StatusOK
	_, _ = fmt.Fscan(req.Body, &status)
	w.WriteHeader(status)
}

// Hang never answers.
func Hang(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() }

func drop(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// AnswerWhen answers once release is closed.
func AnswerWhen(release <-chan struct{}, status int) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		select {
		case <-release:
			w.WriteHeader(status)
		case <-req.Context().Done():
		}
	}
}

// A Transport is a function that stands in for the network.
type Transport func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f Transport) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// Redirect returns a client that sends everything to s, whatever host it is meant for.
func Redirect(s *Server) *http.Client {
	return &http.Client{Transport: Transport(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.URL.Scheme, req.URL.Host = "http", s.Listener.Addr().String()
		return s.Client().Transport.RoundTrip(req)
	})}
}

func failingClient(err error) *http.Client {
	return &http.Client{Transport: Transport(func(*http.Request) (*http.Response, error) { return nil, err })}
}
