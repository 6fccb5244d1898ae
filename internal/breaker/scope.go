package breaker

import (
	"slices"
	"time"
)

const (
	shortDeadline = time.Second
	maxRoutes     = 16
)

// An Attempt is what an open breaker needs to know of one.
type Attempt struct {
	Route    uint64
	Patience time.Duration // until its deadline
}

// scope is whom some failures speak for. A short deadline speaks for callers in as much of
// a hurry. An error status, or a caller that gave up later, speaks for its route. Anything else speaks for all.
type scope struct {
	all     bool
	routes  []uint64
	hurried time.Duration // the longest such deadline
}

func (s *scope) add(o Outcome, r *Result) {
	switch {
	case o == Timeout && r.Abandoned && r.Took < shortDeadline:
		s.hurried = max(s.hurried, r.Took)
	case (r.Answered || r.Abandoned) && slices.Contains(s.routes, r.Route):
	case (r.Answered || r.Abandoned) && len(s.routes) < maxRoutes:
		s.routes = append(s.routes, r.Route)
	default:
		s.all = true
	}
}

func (s *scope) covers(a Attempt) bool {
	return s.all || a.Patience <= 2*s.hurried || slices.Contains(s.routes, a.Route)
}
