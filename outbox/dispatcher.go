package outbox

import (
	"context"
	"errors"
	"time"

	"github.com/steady/steady/outbox/driver"
)

const (
	// tick is the longest that a dispatcher sleeps. Timers know nothing of a clock that is set,
	// a machine that was suspended, or a network that is back.
	tick = time.Second

	quickAnswer = 50 * time.Millisecond // a delivery within this earns its lane a longer lead
	maxLead     = 16                    // entries for each slot of a host
)

// A dispatcher is one call of Run or Drain. It chooses which lane gets each slot, claims entries for
// those slots, one claim for all lanes at a time, and starts a goroutine for each attempt.
// Outbox.mu guards it.
type dispatcher struct {
	*Outbox
	ctx    context.Context
	stop   context.CancelFunc
	cutoff time.Time // if set, this is one pass over what was due then
	nudges chan struct{}

	lanes    map[driver.Lane]*lane
	schedule schedule
	queue    fairQueue
	wanted   []*lane
	claiming bool
	recalled bool               // an entry of the claim under way may have been deleted
	leading  map[*lane]struct{} // the lanes that have claimed ahead
	ahead    int                // entries that they have claimed
	settling int                // attempts whose requests have ended
	tasks    int                // goroutines

	err     error // ends the dispatcher
	skipped error // why a pass left entries that it could not read
}

// newDispatcher returns a dispatcher that is told of all that comes due from now on.
func (o *Outbox) newDispatcher(ctx context.Context, cutoff time.Time) *dispatcher {
	d := &dispatcher{
		Outbox: o, cutoff: cutoff, nudges: make(chan struct{}, 1), lanes: map[driver.Lane]*lane{},
		queue: fairQueue{hosts: map[string]*hostQueue{}}, leading: map[*lane]struct{}{},
	}
	d.ctx, d.stop = context.WithCancel(ctx)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.dispatchers[d] = struct{}{}
	for _, h := range o.holds {
		h.restEnd = time.Time{}
	}
	return d
}

func (d *dispatcher) close() {
	d.stop()
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.dispatchers, d)
}

// wake tells every dispatcher that a lane has an entry.
func (o *Outbox) wake(due driver.Due) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.plan(due)
}

// plan is wake under o.mu.
func (o *Outbox) plan(due driver.Due) {
	for d := range o.dispatchers {
		d.lookAt(due.Lane, due.At)
	}
}

func (d *dispatcher) lookAt(name driver.Lane, at time.Time) {
	l := d.lanes[name]
	if l != nil && l.due || d.onePass() && at.After(d.cutoff) {
		return
	}
	if l == nil {
		l = &lane{Lane: name, host: slotHost(name.Host)}
		d.lanes[name] = l
	}
	d.schedule.add(l, at)
	d.nudge()
}

func (d *dispatcher) nudge() {
	select {
	case d.nudges <- struct{}{}:
	default:
	}
}

func (d *dispatcher) onePass() bool { return !d.cutoff.IsZero() }

// dueBy is the time by which an entry must be due to be sent now.
func (d *dispatcher) dueBy() time.Time {
	if d.onePass() {
		return d.cutoff
	}
	return d.store.Now()
}

// loop steps until the dispatcher is stopped or its pass is over, and its goroutines have ended.
func (d *dispatcher) loop() {
	timer := time.NewTimer(tick)
	defer timer.Stop()
	for stopped := d.ctx.Done(); ; {
		online := d.ctx.Err() == nil && d.online(d.ctx)
		d.mu.Lock()
		wait, done := d.step(online)
		d.mu.Unlock()
		if done {
			return
		}
		timer.Reset(wait)
		select {
		case <-stopped:
			stopped = nil
		case <-d.nudges:
		case <-timer.C:
		}
	}
}

// step starts all that can start, and returns the wait until more may.
func (d *dispatcher) step(online bool) (wait time.Duration, done bool) {
	stopped := d.ctx.Err() != nil
	for l := range d.leading {
		if stopped || !online || time.Since(l.aheadAt) >= tick {
			l.lead = 0
			d.giveBack(l)
		}
	}
	if stopped || !online {
		for _, l := range d.wanted {
			l.wanted = false
			d.unreserve(l)
			d.review(l)
		}
		d.wanted = nil
		return tick, d.tasks == 0 && (stopped || d.onePass())
	}

	by, now := d.dueBy(), d.store.Now()
	for l := d.schedule.popDue(by); l != nil; l = d.schedule.popDue(by) {
		l.due = true
		d.queue.push(l)
	}
	serve := func(l *lane) bool { return d.serve(l, now) }
	for more := true; more; {
		more = d.slots.room() && d.settling < d.maxBacklog() && d.queue.serve(serve)
	}
	if !d.claiming && len(d.wanted) > 0 {
		d.claim(by)
	}
	return d.schedule.until(by, tick), d.onePass() && d.tasks == 0 && d.queue.empty() && len(d.schedule) == 0
}

// maxBacklog bounds the entries that are claimed ahead, and those whose results wait to be stored.
func (d *dispatcher) maxBacklog() int { return 4 * maxLead * d.slots.perHost }

// serve gives a lane its turn, and reports false if its host has no slot for it.
// A lane that has no use for the turn is queued again when that changes.
func (d *dispatcher) serve(l *lane, now time.Time) bool {
	window := d.slots.perHost + l.lead
	if l.probing {
		window = 1
	}
	switch until := d.heldUntil(l.Lane); {
	case until.After(now):
		d.giveBack(l)
		l.due = false
		d.lookAt(l.Lane, until)
		d.forgetIfIdle(l)
	case l.working+l.reserved >= window, len(l.ahead) == 0 && (!l.due || l.claiming):
		d.forgetIfIdle(l)
	case !d.slots.acquire(l.host):
		return false
	case len(l.ahead) == 0:
		l.reserved++
		d.want(l)
		d.queue.push(l)
	default:
		d.start(l, l.ahead[0])
		if l.ahead, d.ahead = l.ahead[1:], d.ahead-1; len(l.ahead) == 0 {
			delete(d.leading, l)
		}
		if l.due && !l.claiming && len(l.ahead) < l.lead/2 {
			d.want(l)
		}
		d.queue.push(l)
	}
	return true
}

// review queues a lane that has changed, if it has more to send.
func (d *dispatcher) review(l *lane) {
	if l.due || len(l.ahead) > 0 {
		d.queue.push(l)
	}
	d.forgetIfIdle(l)
}

func (d *dispatcher) forgetIfIdle(l *lane) {
	if l.idle() {
		delete(d.lanes, l.Lane)
	}
}

// spawn runs work without the lock, and then the function that work returns with it.
func (d *dispatcher) spawn(work func() (then func())) {
	d.tasks++
	go func() {
		then := work()
		d.mu.Lock()
		defer d.mu.Unlock()
		then()
		d.tasks--
		d.nudge()
	}()
}

// start sends an entry in a slot that has been acquired for it.
func (d *dispatcher) start(l *lane, e driver.Entry) {
	l.working++
	d.spawn(func() func() {
		size := e.BodySize + int64(len(e.Request))
		if e.Request == nil {
			size = maxBodyLimit // not known yet, and large
		}
		release := d.watchSlot(l.host, size)
		defer release()
		a := d.attempt(d.ctx, e)
		defer a.close()
		d.noteHold(l.Lane, a)
		d.readAnswer(a)
		d.adapt(l, a)
		if !a.answer.reading() {
			release()
		}
		d.report(d.finish(d.ctx, a))
		return func() {
			l.working--
			d.settling--
			d.review(l)
		}
	})
}

// adapt sets how a lane goes on after an attempt.
func (d *dispatcher) adapt(l *lane, a *attempt) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.settling++
	l.probing = a.rest.length > 0 || errors.Is(a.err, context.DeadlineExceeded)
	switch {
	case a.delivered && a.took < quickAnswer:
		l.lead = min(l.lead+1, maxLead*d.slots.perHost)
	case l.probing || a.Action == driver.Fail: // OnOutcome may want to stop the entries behind it
		l.lead = 0
		d.giveBack(l)
	default:
		l.lead /= 2
	}
	if errors.Is(a.err, ErrSealed) {
		d.skipped = a.err
	}
	d.review(l)
}

// report stops the dispatcher for an error of the store, unless it is a Run and the store can mend.
// It must be called without the lock.
func (d *dispatcher) report(err error) {
	if err == nil || errors.Is(err, d.ctx.Err()) || !d.onePass() && d.store.Outlive(err) {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.err == nil {
		d.err = err
	}
	d.stop()
}
