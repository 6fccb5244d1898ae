package steadytest

import (
	"net/http"
	"slices"
	"sync"
	"time"
)

// Script returns a handler that gives each request to the next of steps. The
// last step serves all that remain. Where there is none, or it is a [Times] or
// a [For] that has run out, they get 200 OK.
//
// [NewServer] calls it. Call it yourself to script one route of a mux, or a
// server of your own.
func Script(steps ...http.Handler) http.Handler {
	return &script{steps: slices.Clone(steps)}
}

// Times is a step of a script that serves n requests with h.
func Times(n int, h http.Handler) http.Handler {
	return stretch{h, func(served int, _ time.Duration) bool { return served < n }}
}

// For is a step of a script that serves requests with h for d, counted from the
// first that reaches it.
func For(d time.Duration, h http.Handler) http.Handler {
	return stretch{h, func(_ int, age time.Duration) bool { return age < d }}
}

// stretch is a step that decides how long it lasts.
type stretch struct {
	http.Handler
	lasts func(served int, age time.Duration) bool
}

type script struct {
	mu     sync.Mutex
	steps  []http.Handler // those that remain
	served int            // by steps[0]
	began  time.Time      // when steps[0] was reached
}

func (s *script) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.next(time.Now()).ServeHTTP(w, r)
}

func (s *script) next(now time.Time) http.Handler {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; len(s.steps) > 0; s.steps, s.served = s.steps[1:], 0 {
		if s.served == 0 {
			s.began = now
		}
		lasts := s.served == 0 || len(s.steps) == 1
		if step, ok := s.steps[0].(stretch); ok {
			lasts = step.lasts(s.served, now.Sub(s.began))
		}
		if lasts {
			s.served++
			return s.steps[0]
		}
	}
	return Status(http.StatusOK)
}
