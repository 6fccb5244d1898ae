package pacer

import "github.com/steady/steady/internal/mono"

// Spare is the time of a slot that follows an unused one, or zero if requests are
// not paced. The pace finds the limit by being refused now and then, but a request
// that has let a slot go by hardly ever is. p may be nil.
func (p *Pacer) Spare() mono.Time {
	if !p.Paces() || p.slots.trusted() {
		return 0
	}
	return p.pace.last.Add(seconds(2 * p.pace.gap))
}
