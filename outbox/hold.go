package outbox

import (
	"maps"
	"time"

	"github.com/steady/steady/outbox/driver"
)

// A rest is a time for which an attempt showed that its whole lane should be left alone.
type rest struct {
	length time.Duration
	reason string
	asked  bool // by the server
}

// A hold is what keeps a lane waiting. Times are by the store's clock.
type hold struct {
	restEnd  time.Time // of our own rest, which a success ends, as does a new Run or Drain
	pauseEnd time.Time // of the pause that the server asked for, which only Replay cuts short

	reason    string // as the store has it
	reasonEnd time.Time

	deliveredAt time.Time // the last success since the lane was first held
}

// An explanation is a call of Store.Explain that is still to be made.
type explanation struct {
	reason string
	length time.Duration
}

// reasonSlack is how long a stored reason outlasts its rest, so that the next rests need not store it again.
const reasonSlack = time.Minute

// noteHold begins or ends the hold on a lane, by what an attempt has shown.
func (o *Outbox) noteHold(lane driver.Lane, a *attempt) {
	o.mu.Lock()
	defer o.mu.Unlock()
	h, now := o.holds[lane], o.store.Now()
	if a.rest.length == 0 {
		if h == nil || !a.delivered {
			return
		}
		if h.deliveredAt = now; h.reason != "" && !h.pauseEnd.After(now) {
			*h, a.explain = hold{deliveredAt: now}, &explanation{}
			o.plan(driver.Due{Lane: lane})
		}
		return
	}
	if h == nil {
		h = new(hold)
		o.holds[lane] = h
	}
	end := now.Add(a.rest.length)
	if a.rest.asked {
		h.pauseEnd = later(h.pauseEnd, end)
	} else {
		h.restEnd = later(h.restEnd, end)
	}
	if h.reason != a.rest.reason || h.reasonEnd.Before(end) {
		a.news = a.news || h.reason != a.rest.reason && a.storeErr == nil
		h.reason, h.reasonEnd = a.rest.reason, later(h.pauseEnd, end).Add(reasonSlack)
		a.explain = &explanation{h.reason, h.reasonEnd.Sub(now)}
	}
}

// resume ends any hold on a lane. It needs o.mu.
func (o *Outbox) resume(lane driver.Lane) {
	if o.holds[lane] != nil {
		delete(o.holds, lane)
		o.plan(driver.Due{Lane: lane})
	}
}

// heldUntil is in the past for a lane that may be tried. It needs o.mu.
func (o *Outbox) heldUntil(lane driver.Lane) time.Time {
	if h := o.holds[lane]; h != nil {
		return later(h.restEnd, h.pauseEnd)
	}
	return time.Time{}
}

// paused reports whether a lane's server has asked to be left alone.
func (o *Outbox) paused(lane driver.Lane) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	h := o.holds[lane]
	return h != nil && h.pauseEnd.After(o.store.Now())
}

// deliveredSince reports whether a lane that has been held has had a success since t.
func (o *Outbox) deliveredSince(lane driver.Lane, t time.Time) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	h := o.holds[lane]
	return h != nil && h.deliveredAt.After(t)
}

func (o *Outbox) forgetOldHolds() {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := o.store.Now()
	maps.DeleteFunc(o.holds, func(lane driver.Lane, h *hold) bool {
		return h.reasonEnd.Before(now) && o.heldUntil(lane).Before(now) && now.Sub(h.deliveredAt) > maxPause
	})
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
