package pacer

import (
	"maps"
	"time"

	"github.com/steady/steady/internal/mono"
)

const (
	maxRoutes = 32
	shared    = 0 // the key of all routes past maxRoutes
	idleLife  = 2 * time.Minute
)

// A Table has the pacers of one host. The zero value is empty.
//
// Past maxRoutes, all routes that are not yet paced share one pacer. That also serves an API whose
// paths or signatures make each request look like a route of its own.
type Table struct {
	pacers map[uint64]*Pacer
	swept  mono.Time
}

// Any reports whether some route has a pacer.
func (t *Table) Any() bool { return len(t.pacers) > 0 }

// Find returns the pacer of a route, or nil, and the key that it is kept under. route is not 0.
func (t *Table) Find(route uint64) (*Pacer, uint64) {
	if p := t.pacers[route]; p != nil || t.pacers[shared] == nil {
		return p, route
	}
	return t.pacers[shared], shared
}

// Watch returns the pacer of a route that has just been refused, adding one if need
// be. Until then nothing was counted for the route, so it starts from the host's
// requests a second, and its callers.
func (t *Table) Watch(now mono.Time, route uint64, sent float64, callers int) *Pacer {
	if p, _ := t.Find(route); p != nil {
		return p
	}
	if t.pacers == nil {
		t.pacers = map[uint64]*Pacer{}
	}
	if len(t.pacers) >= maxRoutes {
		route = shared
		maps.DeleteFunc(t.pacers, func(_ uint64, p *Pacer) bool { return p.mode == watching })
	}
	p := &Pacer{sentAt: now, evidence: evidence{excess: -poolOdds * float64(callers)}}
	p.sent.Set(now, sent)
	p.accepted.Set(now, sent)
	t.pacers[route] = p
	return p
}

// Sweep forgets the pacers that have nothing left to remember.
func (t *Table) Sweep(now mono.Time) {
	if t.Any() && now.Sub(t.swept) >= time.Second {
		t.swept = now
		maps.DeleteFunc(t.pacers, func(_ uint64, p *Pacer) bool { return p.over(now) })
	}
}

func (p *Pacer) over(now mono.Time) bool {
	if now.Sub(p.sentAt) > idleLife && now.Sub(p.refusedAt) > idleLife {
		return now.After(p.Next(false))
	}
	return p.mode == watching && now.Sub(p.refusedAt) > retryMemory && p.evidence.tolerated(now) == poolOdds
}

// Pacing reports whether some route is paced.
func (t *Table) Pacing() bool {
	for _, p := range t.pacers {
		if p.Paces() {
			return true
		}
	}
	return false
}

// Rate is the requests a second that the routes which are paced may send. It changes nothing.
func (t *Table) Rate(now mono.Time) (sum float64) {
	for _, p := range t.pacers {
		if p.Paces() && !p.over(now) && !p.needless(now) {
			sum += 1 / p.pace.gap
		}
	}
	return sum
}
