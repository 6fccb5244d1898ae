package delivery

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/steady/steady/outbox/internal/record"
)

// tick is the longest that a loop sleeps. Timers know nothing of a clock that is set, a machine
// that was suspended, a network that is back, or what another process has stored.
const tick = time.Second

// A Store keeps entries in lanes, each in the order in which they come due.
type Store interface {
	// Now is the time by the clock that the store's schedule is kept in.
	Now() time.Time
	// Lanes tells when the first entry of each lane is due.
	Lanes(context.Context) (map[string]time.Time, error)
	// Claim sets aside up to n entries of lane that are due by the given time. next is when
	// to ask again, or zero if the lane has no more.
	Claim(ctx context.Context, lane string, by time.Time, n int) (tasks []Task, next time.Time, err error)
}

// A loop is one call of Run or Drain. Only inbox and nudge are touched from outside it.
type loop struct {
	*Courier
	store   Store
	onError func(error) // if set, the store is shared: it is polled, and its errors are outlived
	cutoff  time.Time   // if set, this is one pass over what was due then

	agenda  agenda
	resting map[string]time.Time
	flying  int
	landed  chan landing
	err     error // ends the loop
	skipped error // why a pass left entries that it could not read

	inbox map[string]time.Time // guarded by Courier.mu
	nudge chan struct{}
}

type landing struct {
	lane string
	res  Result
	err  error
}

func (c *Courier) newLoop(store Store) *loop {
	return &loop{
		Courier: c,
		store:   store,
		resting: map[string]time.Time{},
		landed:  make(chan landing, c.Slots.total),
		inbox:   map[string]time.Time{},
		nudge:   make(chan struct{}, 1),
	}
}

// Run delivers until ctx ends or the store fails. A store that other processes share comes with
// an onError: Run then polls it, and reports its errors there instead of ending.
func (c *Courier) Run(ctx context.Context, store Store, onError func(error)) error {
	l := c.newLoop(store)
	l.onError = onError
	c.mu.Lock()
	c.runs[l] = struct{}{}
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.runs, l)
	}()
	l.survey(ctx)
	return l.run(ctx)
}

// Drain makes at most one attempt at each entry that is due, and waits for those attempts.
func (c *Courier) Drain(ctx context.Context, store Store) error {
	l := c.newLoop(store)
	lanes, err := store.Lanes(ctx)
	if err != nil {
		return err
	}
	l.cutoff = store.Now()
	for lane, at := range lanes {
		l.plan(lane, at)
	}
	return cmp.Or(l.run(ctx), ctx.Err(), l.skipped)
}

// Wake tells every Run that lane has an entry due at the given time.
func (c *Courier) Wake(lane string, at time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for l := range c.runs {
		if known, ok := l.inbox[lane]; !ok || at.Before(known) {
			l.inbox[lane] = at
		}
		select {
		case l.nudge <- struct{}{}:
		default:
		}
	}
}

func (l *loop) onePass() bool { return !l.cutoff.IsZero() }

func (l *loop) now() time.Time {
	if l.onePass() {
		return l.cutoff
	}
	return l.store.Now()
}

func (l *loop) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ticker, timer := time.NewTicker(tick), time.NewTimer(tick)
	defer ticker.Stop()
	defer timer.Stop()
	for ctx.Err() == nil && l.err == nil {
		freed := l.Slots.whenFreed()
		timer.Reset(l.launch(ctx))
		if l.err != nil || l.onePass() && l.agenda.empty() && l.flying == 0 {
			break
		}
		if !l.agenda.due(l.now()) {
			freed = nil
		}
		select {
		case <-ctx.Done():
		case <-freed:
		case <-timer.C:
		case <-l.nudge:
			l.readInbox()
		case landing := <-l.landed:
			l.land(landing)
			for len(l.landed) > 0 { // one claim then fills all their slots
				l.land(<-l.landed)
			}
		case <-ticker.C:
			if l.onError != nil {
				l.survey(ctx)
			}
		}
	}
	cancel()
	for l.flying > 0 {
		l.land(<-l.landed)
	}
	return l.err
}

func (l *loop) survey(ctx context.Context) {
	lanes, err := l.store.Lanes(ctx)
	if ctx.Err() == nil {
		l.fail(err)
	}
	for lane, at := range lanes {
		l.plan(lane, at)
	}
}

func (l *loop) readInbox() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for lane, at := range l.inbox {
		l.plan(lane, at)
	}
	clear(l.inbox)
}

func (l *loop) plan(lane string, at time.Time) {
	if !l.onePass() || !at.After(l.cutoff) {
		l.agenda.add(lane, at)
	}
}

func (l *loop) fail(err error) {
	if err != nil && l.onError != nil {
		l.onError(err)
	} else if l.err == nil {
		l.err = err
	}
}

// launch gives each lane that is due one turn, and returns the wait until another comes due.
func (l *loop) launch(ctx context.Context) time.Duration {
	now := l.now()
	if l.agenda.due(now) && !l.Online(ctx) {
		if l.onePass() {
			l.agenda = agenda{}
		}
		return tick
	}
	var stillDue []*visit
	for room := true; room && l.err == nil && l.agenda.due(now); {
		v := l.agenda.pop()
		if until := l.resting[v.lane]; until.After(now) {
			l.plan(v.lane, until)
			continue
		}
		delete(l.resting, v.lane)
		var n int
		if n, room = l.Slots.take(v.lane); n == 0 {
			stillDue = append(stillDue, v)
		} else if next := l.start(ctx, v.lane, now, n); next.After(now) {
			l.plan(v.lane, next)
		} else if !next.IsZero() {
			stillDue = append(stillDue, &visit{lane: v.lane, at: now}) // behind the other lanes
		}
	}
	wait := l.agenda.until(now, tick)
	for _, v := range stillDue {
		l.agenda.add(v.lane, v.at)
	}
	return wait
}

// start fills n slots of lane, and returns when the lane has more.
func (l *loop) start(ctx context.Context, lane string, now time.Time, n int) time.Time {
	tasks, next, err := l.store.Claim(ctx, lane, now, n)
	if ctx.Err() == nil {
		l.fail(err)
	}
	l.Slots.Release(lane, n-len(tasks))
	l.flying += len(tasks)
	for _, t := range tasks {
		go func() {
			res := l.Attempt(ctx, t)
			err := t.Settle(ctx, res)
			l.landed <- landing{lane, res, err}
		}()
	}
	return next
}

func (l *loop) land(x landing) {
	l.flying--
	defer l.Slots.Release(x.lane, 1)
	l.fail(x.err)
	now := l.store.Now()
	if x.res.Rest > 0 {
		l.resting[x.lane] = now.Add(x.res.Rest)
		l.plan(x.lane, l.resting[x.lane]) // that visit forgets the rest
		if errors.Is(x.res.Err, record.ErrSealed) || errors.Is(x.res.Err, record.ErrNewer) {
			l.skipped = x.res.Err
		}
	} else if _, ok := l.resting[x.lane]; ok && x.res.Verdict == Delivered {
		delete(l.resting, x.lane) // the breaker's probe has come back
		l.plan(x.lane, l.now())
	}
	l.Expect(x.lane, now, x.res)
	if x.err != nil {
		l.Wake(x.lane, now)
	}
}

// Expect wakes every Run for an entry that res has left in its lane.
func (c *Courier) Expect(lane string, now time.Time, res Result) {
	switch res.Verdict {
	case Retry:
		c.Wake(lane, now.Add(res.Wait))
	case Held, Interrupted, Failed: // a failed one may have been replayed already
		c.Wake(lane, now)
	}
}
