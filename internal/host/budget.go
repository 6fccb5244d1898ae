package host

import (
	"time"

	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/stat"
)

const (
	budgetFloor = 20 // with budgetSpan, lets a quiet client waste 2 retries a second
	budgetSpan  = 10 * time.Second
)

// budget limits the retries that a host's callers waste. A call that succeeds
// pays back what it took, so retries that work are free. The balance decays,
// which sizes it to the traffic and refills it after an outage.
type budget struct{ net stat.Sum }

func (b *budget) balance(now mono.Time) float64 { return budgetFloor + b.net.Value(now, budgetSpan) }

// take pays for a retry. The balance may be overdrawn by advance.
func (b *budget) take(now mono.Time, advance float64) bool {
	if b.balance(now)+advance < 1 {
		return false
	}
	b.net.Add(now, budgetSpan, -1)
	return true
}

func (b *budget) earn(now mono.Time, retries float64) { b.net.Add(now, budgetSpan, retries) }
