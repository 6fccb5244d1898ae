// Package host keeps what is known of each origin, and decides when an attempt
// may be sent there. It is the only package that locks that state, or waits for it.
//
// A [Table] has the hosts. A [Call] asks one of them for a [Permit] with
// [Call.Admit], which waits for the breaker, then for what the server has shown
// of its limits, and then for the limits that the user set. [Call.Done] ends the
// permit and teaches the mechanisms. Those live in packages of their own, have no
// lock, queue or clock, and do not know each other.
package host

import (
	"maps"
	"sync"
	"unique"

	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/pool/conns"
)

// A Host is the state of one origin and partition.
type Host struct {
	Origin      httpx.Origin
	Partition   string
	Name, Label string // the origin and the partition, as they may be shown
	Conns       conns.Set

	mu       sync.Mutex
	used     mono.Time
	calls    int // that have begun and not ended
	counts   scoped[string, Counts]
	circuits scoped[unique.Handle[BreakerScope], circuit]
	limiters scoped[LimitScope, limiter]
	hedger   *hedger
	waiting  map[chan struct{}]struct{} // wakes each waiting call

	learned
	wasPaused, wasPaced bool // as last reported
}

// maxScopes bounds each kind of state that routes and calls have of their own.
const maxScopes = 4096

// scoped has the host's own state under the zero key, and that of routes and calls under others.
type scoped[K comparable, V any] struct {
	own    V
	others map[K]*V
}

// get makes room, if it must, by forgetting all that is not busy.
func (s *scoped[K, V]) get(key K, busy func(*V) bool) *V {
	var own K
	if key == own {
		return &s.own
	}
	if v := s.others[key]; v != nil {
		return v
	}
	if s.others == nil {
		s.others = map[K]*V{}
	}
	if len(s.others)%maxScopes == 0 {
		maps.DeleteFunc(s.others, func(_ K, v *V) bool { return !busy(v) })
	}
	s.others[key] = new(V)
	return s.others[key]
}

func (s *scoped[K, V]) all(yield func(K, *V) bool) {
	var own K
	if !yield(own, &s.own) {
		return
	}
	for key, v := range s.others {
		if !yield(key, v) {
			return
		}
	}
}
