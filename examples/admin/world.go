package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady"
)

// A world is one loopback server that plays every host.
type world struct {
	*httptest.Server
	mended   atomic.Bool // the customers have fixed their webhook endpoints
	seen     sync.Map    // webhooks' idempotency keys
	searches atomic.Int64

	mu     sync.Mutex
	second int64
	served int // by maps.example, in that second
}

func newWorld() *world {
	w, mux := new(world), http.NewServeMux()
	mux.HandleFunc("payments.example/", func(rw http.ResponseWriter, _ *http.Request) {
		rw.WriteHeader(http.StatusServiceUnavailable)
	})
	mux.HandleFunc("search.example/", func(rw http.ResponseWriter, _ *http.Request) {
		time.Sleep(40 * time.Millisecond)
		if w.searches.Add(1)%5 == 0 {
			rw.WriteHeader(http.StatusBadGateway)
		}
	})
	mux.HandleFunc("maps.example/", w.rateLimited)
	mux.HandleFunc("POST hooks.acme.example/", w.webhook)
	mux.HandleFunc("POST hooks.globex.example/", w.webhook)
	mux.HandleFunc("/", func(http.ResponseWriter, *http.Request) { time.Sleep(15 * time.Millisecond) })
	w.Server = httptest.NewServer(mux)
	return w
}

// base takes every name to the world's server.
func (w *world) base() *http.Transport {
	base := steady.DefaultBase()
	base.Proxy = nil
	base.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, w.Listener.Addr().String())
	}
	return base
}

func (w *world) rateLimited(rw http.ResponseWriter, _ *http.Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := time.Now().Unix(); now != w.second {
		w.second, w.served = now, 0
	}
	if w.served++; w.served > 10 {
		rw.WriteHeader(http.StatusTooManyRequests)
	}
}

// webhook is a customer in the middle of a bad deployment: first away, and then without its key.
func (w *world) webhook(rw http.ResponseWriter, r *http.Request) {
	switch _, again := w.seen.LoadOrStore(r.Header.Get("Idempotency-Key"), true); {
	case w.mended.Load():
		fmt.Printf("%s%s accepted a webhook.\n", r.Host, r.URL.Path)
	case !again:
		http.Error(rw, "deployment in progress", http.StatusServiceUnavailable)
	default:
		http.Error(rw, `{"error": "unknown signing key"}`, http.StatusUnauthorized)
	}
}
