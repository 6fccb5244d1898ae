package pacer

import (
	"maps"
	"time"

	"github.com/steady/steady/internal/timeutil"
)

const maxPauses = 1024

// Pauses has the reset time of each quota that the server said is spent.
type Pauses struct {
	until map[uint64]time.Time
	swept time.Time
}

// Add ignores a new quota past maxPauses: its calls get the server's answer.
func (p *Pauses) Add(key uint64, until time.Time) {
	if p.until == nil {
		p.until = map[uint64]time.Time{}
	}
	if _, known := p.until[key]; known || len(p.until) < maxPauses {
		p.until[key] = timeutil.Latest(p.until[key], until)
	}
}

// Any reports whether there is a pause that Sweep has not ended.
func (p *Pauses) Any() bool { return len(p.until) > 0 }

// Until is when the quota for key resets, or zero.
func (p *Pauses) Until(key uint64) time.Time { return p.until[key] }

// Sweep forgets the pauses that are over.
func (p *Pauses) Sweep(now time.Time) {
	if len(p.until) > 0 && now.Sub(p.swept) >= time.Second {
		p.swept = now
		maps.DeleteFunc(p.until, func(_ uint64, until time.Time) bool { return !now.Before(until) })
	}
}
