package outbox

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/steady/steady/outbox/driver"
)

func (o *Outbox) run(ctx context.Context) error {
	d := o.newDispatcher(ctx, time.Time{})
	defer d.close()
	lanes, err := o.store.Lanes(d.ctx)
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return err
	}
	d.lookAtAll(lanes)

	var background sync.WaitGroup
	background.Go(func() { o.store.Watch(d.ctx) })
	background.Go(func() { d.every(tick, o.expire) })
	background.Go(func() { d.every(time.Minute, o.tidy) })
	d.loop()
	background.Wait()
	return d.err
}

func (o *Outbox) drain(ctx context.Context) error {
	if err := cmp.Or(ctx.Err(), o.expire(ctx), o.tidy(ctx)); err != nil {
		return err
	}
	lanes, err := o.store.Lanes(ctx)
	if err != nil {
		return err
	}
	d := o.newDispatcher(ctx, o.store.Now())
	defer d.close()
	d.lookAtAll(lanes)
	d.loop()
	return cmp.Or(d.err, ctx.Err(), d.skipped)
}

func (d *dispatcher) lookAtAll(lanes []driver.Due) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, due := range lanes {
		d.lookAt(due.Lane, due.At)
	}
}

// every calls f now, and then at intervals until the dispatcher stops.
func (d *dispatcher) every(interval time.Duration, f func(context.Context) error) {
	for ticks := time.Tick(interval); d.ctx.Err() == nil; {
		d.report(f(d.ctx))
		select {
		case <-d.ctx.Done():
		case <-ticks:
		}
	}
}

// expire fails the entries whose time has passed, even those that could not be sent anyway.
func (o *Outbox) expire(ctx context.Context) error {
	for ctx.Err() == nil {
		storeCtx := context.WithoutCancel(ctx) // or OnOutcome could miss some
		entries, err := o.store.Expire(storeCtx, reasonExpired, batchSize)
		for _, e := range entries {
			if o.cfg.OnOutcome != nil {
				o.cfg.OnOutcome(storeCtx, Outcome{Entry: o.describe(storeCtx, e), Err: ErrExpired})
			}
		}
		if len(entries) < batchSize {
			return err
		}
	}
	return nil
}

// tidy drops what has been kept for long enough.
func (o *Outbox) tidy(ctx context.Context) error {
	o.forgetOldHolds()
	if o.cfg.KeepFailed == 0 {
		return nil
	}
	before := time.Now().Add(-o.cfg.KeepFailed)
	_, err := o.changeAll(ctx, driver.Filter{Status: driver.Failed, CreatedBefore: before, FailedBefore: before}, o.delete)
	if errors.Is(err, ErrClosed) {
		return nil // the dispatcher is stopping too
	}
	return err
}
