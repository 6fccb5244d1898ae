package main

import (
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"sync"
	"time"
)

// shop takes orders on a loopback socket, badly. It honours Idempotency-Key.
//
// An order's number decides which fault its first request meets, so every
// client meets the same ones.
type shop struct {
	addr     string
	outageAt int // the order that brings the shop down
	outage   time.Duration
	log      *log.Logger

	mu       sync.Mutex
	server   *http.Server
	restart  sync.WaitGroup
	err      error // of the restart
	requests map[int]int
	taken    map[int]int
	keys     map[string]bool
}

func openShop(out *log.Logger, outageAt int, outage time.Duration) (*shop, error) {
	s := &shop{
		outageAt: outageAt, outage: outage, log: out,
		requests: map[int]int{}, taken: map[int]int{}, keys: map[string]bool{},
	}
	var err error
	s.addr, err = s.listen("127.0.0.1:0")
	return s, err
}

func (s *shop) listen(addr string) (string, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: s}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.server = server
	go func() { _ = server.Serve(listener) }() // ends with Close
	return listener.Addr().String(), nil
}

func (s *shop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var order int
	if _, err := fmt.Fscanf(r.Body, "order %d", &order); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests[order]++
	switch first := s.requests[order] == 1; {
	case first && order == s.outageAt:
		s.goDown()
	case first && order%10 == 3:
		http.Error(w, "the database is busy", http.StatusServiceUnavailable)
	case first && order%40 == 15:
		w.Header().Set("Retry-After", "1")
		http.Error(w, "slow down", http.StatusTooManyRequests)
	case first && order%20 == 7:
		s.take(order, r)
		panic(http.ErrAbortHandler) // the response is lost
	default:
		s.take(order, r)
		w.WriteHeader(http.StatusCreated)
	}
}

func (s *shop) take(order int, r *http.Request) {
	if key := r.Header.Get("Idempotency-Key"); key == "" || !s.keys[key] {
		s.keys[key] = true
		s.taken[order]++
	}
}

// goDown closes the port and every connection, and opens again after the outage.
func (s *shop) goDown() {
	server := s.server
	s.restart.Go(func() {
		s.log.Println("  the shop goes down")
		server.Close()
		time.Sleep(s.outage)
		s.log.Println("  the shop comes back")
		_, s.err = s.listen(s.addr)
	})
	panic(http.ErrAbortHandler)
}

// A ledger is what the shop counted.
type ledger struct{ taken, duplicates, requests int }

func (s *shop) close() (ledger, error) {
	s.restart.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	l := ledger{taken: len(s.taken)}
	for _, n := range s.taken {
		l.duplicates += n - 1
	}
	for _, n := range s.requests {
		l.requests += n
	}
	return l, errors.Join(s.err, s.server.Close())
}
