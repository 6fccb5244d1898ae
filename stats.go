package steady

import (
	"cmp"
	"slices"
	"time"
)

// HostStats is what a [Transport] knows of one origin, or of one partition of
// it. The counts start again if the host is evicted.
type HostStats struct {
	Host string // the origin, such as "https://api.example.com"

	// Partition is the name from [Config.Partition], or a digest of it if it
	// was taken from the request's credentials or query.
	Partition string

	Breaker BreakerState
	Budget  float64 // retries that may be wasted now
	Pace    float64 // requests a second on the routes that are paced; 0 if none is
	Waiting int     // calls that are held, paced or queued now

	Attempts int64         // requests that were sent and have ended
	Failures int64         // of those, the ones that count against the breaker
	Refusals int64         // of those, the ones that met the server's rate limit
	Retries  int64         // retries that were scheduled
	Hedges   int64         // extra copies that were sent
	Rejected int64         // calls that the breaker or a limit stopped
	Waited   time.Duration // in backoff and in queues, summed over all calls
}

// Stats returns a snapshot of every host, sorted by Host and Partition.
func (t *Transport) Stats() []HostStats {
	var all []HostStats
	now := time.Now()
	for h := range t.hosts.all() {
		h.mu.Lock()
		h.book(now)
		s := h.counts
		s.Host, s.Partition = h.name, h.label
		s.Breaker, s.Budget, s.Pace = h.breaker.state, max(0, h.budget.balance(now)), h.pacer.total(now)
		h.mu.Unlock()
		all = append(all, s)
	}
	slices.SortFunc(all, func(a, b HostStats) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Partition, b.Partition))
	})
	return all
}
