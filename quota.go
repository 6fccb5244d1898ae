package steady

import (
	"maps"
	"time"
)

const maxPauses = 1024

// pauses has the reset time of each quota that the server said is spent.
type pauses struct {
	until map[routeKey]time.Time
	swept time.Time
}

// add ignores a new quota past maxPauses: its calls get the server's answer.
func (p *pauses) add(key routeKey, until time.Time) {
	if p.until == nil {
		p.until = map[routeKey]time.Time{}
	}
	if _, known := p.until[key]; known || len(p.until) < maxPauses {
		p.until[key] = latest(p.until[key], until)
	}
}

func (p *pauses) sweep(now time.Time) {
	if len(p.until) > 0 && now.Sub(p.swept) >= time.Second {
		p.swept = now
		maps.DeleteFunc(p.until, func(_ routeKey, until time.Time) bool { return !now.Before(until) })
	}
}
