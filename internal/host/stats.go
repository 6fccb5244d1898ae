package host

import (
	"time"
	"unique"

	"github.com/steady/steady/internal/breaker"
	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/pool/conns"
)

// Counts are kept for each configured route of a host, and for its other calls together.
type Counts struct {
	InFlight, Waiting int // calls, now

	Calls                        int64 // that have ended
	Attempts, Failures, Refusals int64
	Retries, Hedges, Rejected    int64
	Took, Waited                 time.Duration // summed over calls
}

func (c *Counts) busy() bool { return c.InFlight > 0 }

// Stats is a snapshot of one route of a host, or of its calls that match no route.
type Stats struct {
	Counts
	Host    *Host
	Route   string
	Breaker breaker.State
	Budget  float64 // the host's
	Pace    float64 // the host's, given only where Route is ""

	Addresses []conns.Address // likewise
}

// Stats returns a snapshot of every host, in no order. It changes nothing.
func (t *Table) Stats() (all []Stats) {
	now := mono.Now()
	for _, h := range t.all() {
		all = h.appendStats(all, now)
	}
	return all
}

func (h *Host) appendStats(all []Stats, now mono.Time) []Stats {
	h.mu.Lock()
	defer h.mu.Unlock()
	for route, counts := range h.counts.all {
		s := Stats{Counts: *counts, Host: h, Route: route, Breaker: h.circuits.own.State(), Budget: max(0, h.budget.balance(now))}
		if route == "" {
			s.Pace, s.Addresses = h.pace(now), h.Conns.Addresses(now)
			for scope, b := range h.circuits.others { // those that calls brought have no entry of their own
				if scope.Value().Route == "" && s.Breaker == breaker.Closed {
					s.Breaker = b.State()
				}
			}
		} else if b := h.circuits.others[unique.Make(BreakerScope{Route: route})]; b != nil {
			s.Breaker = b.State()
		}
		all = append(all, s)
	}
	return all
}
