package outbox

import (
	"context"
	"time"

	"github.com/steady/steady/outbox/driver"
)

// want makes a lane part of the next claim.
func (d *dispatcher) want(l *lane) {
	if !l.wanted {
		l.wanted, d.wanted = true, append(d.wanted, l)
	}
}

// claim asks the store for an entry for each reserved slot, and for each lane's lead.
func (d *dispatcher) claim(by time.Time) {
	lanes, wants, extras := d.wanted, make([]driver.Want, len(d.wanted)), 0
	for i, l := range lanes {
		extra := max(0, min(l.lead-len(l.ahead), d.maxBacklog()-d.ahead-extras))
		wants[i], extras = driver.Want{Lane: l.Lane, N: l.reserved + extra}, extras+extra
		l.wanted, l.claiming, l.due = false, true, false // the answer tells whether more is due
	}
	d.wanted, d.claiming, d.recalled = nil, true, false
	d.spawn(func() func() {
		// A claim that was cancelled on its way back would have to lapse.
		claims, err := d.store.Claim(context.WithoutCancel(d.ctx), by, wants)
		d.report(err)
		return func() {
			d.claiming = false
			for i, l := range lanes {
				if err != nil {
					d.accept(l, driver.Claimed{Next: d.store.Now().Add(tick)})
				} else {
					d.accept(l, claims[i])
				}
			}
		}
	})
}

// accept starts the entries that have slots, and keeps the rest ahead.
func (d *dispatcher) accept(l *lane, c driver.Claimed) {
	l.claiming = false
	entries, held := c.Entries, d.heldUntil(l.Lane).After(d.store.Now())
	for ; !held && l.reserved > 0 && len(entries) > 0; entries = entries[1:] {
		l.reserved--
		d.start(l, entries[0])
	}
	d.unreserve(l)
	if len(entries) > 0 {
		l.ahead, l.aheadAt, d.ahead = append(l.ahead, entries...), time.Now(), d.ahead+len(entries)
		d.leading[l] = struct{}{}
	}
	if held || d.recalled || l.lead == 0 {
		d.giveBack(l)
	}
	if !c.Next.IsZero() {
		d.lookAt(l.Lane, c.Next)
	}
	d.review(l)
}

func (d *dispatcher) unreserve(l *lane) {
	for ; l.reserved > 0; l.reserved-- {
		d.releaseSlot(l.host, true)
	}
}

// giveBack releases the entries that a lane has claimed ahead. The store then says that they are due.
func (d *dispatcher) giveBack(l *lane) {
	if len(l.ahead) == 0 {
		return
	}
	results := make([]*driver.Result, len(l.ahead))
	for i, e := range l.ahead {
		results[i] = &driver.Result{Entry: e, Action: driver.Release}
	}
	l.ahead, d.ahead = nil, d.ahead-len(results)
	delete(d.leading, l)
	l.working++ // keeps the lane until then
	d.spawn(func() func() {
		d.report(d.store.Settle(context.Background(), results))
		return func() {
			l.working--
			d.review(l)
		}
	})
}

// recall gives back all that is claimed ahead, so that no entry is started after its deletion.
func (o *Outbox) recall() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for d := range o.dispatchers {
		d.recalled = true
		for l := range d.leading {
			d.giveBack(l)
		}
	}
}
