package outbox

import (
	"cmp"
	"strings"
	"time"
)

const (
	// turnovers is how often, within one timeout, requests that hang make room for as many others.
	turnovers = 128
	// A request with a larger body never makes room, which bounds the memory of those that do.
	maxStalledBody = 128 << 10
)

// slots limits the requests in flight. Each counts against its host and the total until it ends,
// but is active only until it has gone unanswered for stallTime. Half of the room is kept for
// hosts with nothing in flight.
type slots struct {
	perHost, maxActive, maxTotal int
	stallTime                    time.Duration

	hosts         map[string]int
	active, total int
}

func newSlots(cfg Config) slots {
	s := slots{perHost: cmp.Or(cfg.Concurrency, defaultConcurrency), hosts: map[string]int{}}
	s.maxTotal = cmp.Or(cfg.MaxInFlight, 8*cfg.Concurrency, 8*s.perHost*turnovers)
	s.maxActive = min(8*s.perHost, s.maxTotal)
	s.stallTime = min(cmp.Or(cfg.Timeout, defaultTimeout), defaultTimeout) / turnovers
	return s
}

// room reports whether a host with nothing in flight could have a slot.
func (s *slots) room() bool { return s.active < s.maxActive && s.total < s.maxTotal }

// acquire takes an active slot, given that there is room.
func (s *slots) acquire(host string) bool {
	n := s.hosts[host]
	if n >= s.perHost || n > 0 && (s.active >= s.maxActive/2 || s.total >= s.maxTotal/2) {
		return false
	}
	s.hosts[host]++
	s.active++
	s.total++
	return true
}

func (s *slots) release(host string, active bool) {
	if s.hosts[host]--; s.hosts[host] == 0 {
		delete(s.hosts, host)
	}
	s.total--
	if active {
		s.active--
	}
}

// slotHost gives one name to the spellings of a host.
func slotHost(host string) string {
	return strings.TrimSuffix(strings.TrimSuffix(strings.TrimSuffix(host, ":443"), ":80"), ".")
}

// releaseSlot lets every dispatcher use a slot that has come free. It needs o.mu.
func (o *Outbox) releaseSlot(host string, active bool) {
	o.slots.release(host, active)
	for d := range o.dispatchers {
		d.queue.unblock(host)
		d.nudge()
	}
}

// watchSlot ends the activity of a slot whose request stalls. The result releases the slot, once.
func (o *Outbox) watchSlot(host string, bodySize int64) (release func()) {
	active, released := true, false
	timer := time.AfterFunc(o.slots.stallTime, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if !released && bodySize <= maxStalledBody {
			active = false
			o.slots.active--
			for d := range o.dispatchers {
				d.nudge()
			}
		}
	})
	return func() {
		timer.Stop()
		o.mu.Lock()
		defer o.mu.Unlock()
		if !released {
			released = true
			o.releaseSlot(host, active)
		}
	}
}
