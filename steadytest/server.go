// Package steadytest runs scripted, faulty HTTP servers for tests.
//
// A script is a list of handlers, one for each request in turn:
//
//	srv := steadytest.NewServer(t, steadytest.Times(2, steadytest.Status(503)), steadytest.Reset(), myHandler)
//
// The server is a real [http.Server], on a loopback socket or, for
// [testing/synctest], in memory. It works with any client.
package steadytest

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"
)

// Options selects a kind of server. The zero value is HTTP/1.1 on a loopback
// socket.
type Options struct {
	// InMemory uses no socket, so that the server can run in a
	// [testing/synctest] bubble. Only [Server.Transport] reaches it.
	InMemory bool

	// HTTP2 makes [Server.Transport] speak HTTP/2, unencrypted. In a synctest
	// bubble it needs Go 1.26: the HTTP/2 server of Go 1.25 shares channels
	// between bubbles, which crashes the test.
	HTTP2 bool

	// Stream runs each step without reading the request's body first, and
	// records no bodies. It is for early answers, full duplex and large uploads.
	Stream bool
}

// Server is a running scripted server. Its methods are safe for concurrent
// use, also from its own handlers.
type Server struct {
	// URL is the server's origin, such as "http://127.0.0.1:4711".
	URL string

	opts     Options
	script   http.Handler
	listener net.Listener
	running  sync.WaitGroup // connections and handlers

	mu       sync.Mutex
	down     bool
	closed   bool
	accepted int
	conns    map[net.Conn]struct{}
	requests []Request
}

// Request is a request as the server received it.
type Request struct {
	Method string
	Host   string
	URL    *url.URL // the path and the query
	Proto  string   // "HTTP/1.1" or "HTTP/2.0"
	Header http.Header
	Body   []byte    // nil under Options.Stream
	Err    error     // why the body is incomplete; such a request uses no step
	Time   time.Time // when its headers arrived
	Conn   int       // the connection that carried it, counted from 1
}

type connNumberKey struct{}

// NewServer starts an HTTP/1.1 server on a loopback socket that answers with
// [Script](steps...). It stops when the test ends.
func NewServer(t testing.TB, steps ...http.Handler) *Server {
	t.Helper()
	return Options{}.NewServer(t, steps...)
}

// NewServer starts a server that answers with [Script](steps...). When the test
// ends, the server cancels its handlers' contexts and waits for them to return.
func (o Options) NewServer(t testing.TB, steps ...http.Handler) *Server {
	t.Helper()
	listener, err := o.listen()
	if err != nil {
		t.Fatalf("steadytest: %v", err)
	}
	addr := listener.Addr().String()
	s := &Server{
		URL:      "http://" + addr,
		opts:     o,
		script:   Script(steps...),
		listener: listener,
		conns:    map[net.Conn]struct{}{},
	}
	ctx, cancel := context.WithCancel(context.Background())
	server := &http.Server{
		Handler:     http.HandlerFunc(s.serve),
		Protocols:   new(http.Protocols),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: s.connOpened,
		ConnState:   s.connChanged,
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	s.running.Go(func() { _ = server.Serve(listener) }) // fails only once the listener is closed
	servers.Store(addr, s)

	t.Cleanup(func() {
		servers.Delete(addr)
		s.mu.Lock()
		s.closed = true
		s.mu.Unlock()
		listener.Close()
		s.Down()
		cancel()
		s.running.Wait()
	})
	return s
}

// Requests returns what the server has received so far, in order of arrival.
// A request is listed once its body has been read, before its step runs.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Down begins an outage: it resets every open connection, and new ones from
// [Server.Transport] are refused. The server keeps its port, so another
// client's connections are accepted and then reset. The script keeps its place.
func (s *Server) Down() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = true
	for conn := range s.conns {
		reset(conn)
	}
	clear(s.conns)
}

// Up ends the outage that [Server.Down] began.
func (s *Server) Up() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = s.closed
}

func (s *Server) connOpened(ctx context.Context, conn net.Conn) context.Context {
	s.running.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down {
		reset(conn)
		return ctx
	}
	s.accepted++
	s.conns[conn] = struct{}{}
	return context.WithValue(ctx, connNumberKey{}, s.accepted)
}

func (s *Server) connChanged(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateClosed:
		s.mu.Lock()
		delete(s.conns, conn)
		s.mu.Unlock()
		s.running.Done()
	case http.StateHijacked: // stays in conns, so that it is closed at the end
		s.running.Done()
	}
}

// enter counts a handler in, unless the test is over. An HTTP/2 handler can
// outlive its connection.
func (s *Server) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.running.Add(1)
	}
	return !s.closed
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	if !s.enter() {
		abort()
	}
	defer s.running.Done()

	target := *r.URL
	got := Request{Method: r.Method, Host: r.Host, URL: &target, Proto: r.Proto, Header: r.Header.Clone(), Time: time.Now()}
	got.Conn, _ = r.Context().Value(connNumberKey{}).(int)
	if !s.opts.Stream {
		got.Body, got.Err = io.ReadAll(r.Body)
		r = withBody(r, got.Body)
	}
	s.mu.Lock()
	s.requests = append(s.requests, got)
	s.mu.Unlock()
	if got.Err != nil {
		abort()
	}
	s.script.ServeHTTP(w, r)
}

// withBody returns a copy of r whose body can be read again.
func withBody(r *http.Request, body []byte) *http.Request {
	r = r.WithContext(r.Context())
	r.Body = io.NopCloser(bytes.NewReader(body))
	return r
}
