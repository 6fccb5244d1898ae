package outbox

import (
	"context"
	"fmt"

	"github.com/steady/steady/outbox/driver"
)

// Replay makes a failed or pending entry due now, under the same key and with all its attempts
// before it. The entry keeps its history and its place in its group, and loses an Expires that has
// passed. Replay returns [ErrInFlight] for an entry that is being sent.
func (o *Outbox) Replay(ctx context.Context, id string) error {
	n, err := o.parseID(ctx, id, Manage)
	if err != nil {
		return err
	}
	if changed, err := o.replay(ctx, []int64{n}, 0); changed > 0 || err != nil {
		return err
	}
	switch e, err := o.store.Get(ctx, n); {
	case err != nil:
		return err
	case e.Damaged:
		return fmt.Errorf("%w, and can only be deleted", driver.ErrDamaged)
	}
	return ErrInFlight
}

// Delete drops an entry for good. If it is in flight, that request may still arrive.
func (o *Outbox) Delete(ctx context.Context, id string) error {
	n, err := o.parseID(ctx, id, Manage)
	if err != nil {
		return err
	}
	if changed, err := o.delete(ctx, []int64{n}, 0); changed > 0 || err != nil {
		return err
	}
	return ErrNotFound
}

// ReplayAll replays the entries that match f, but for those in flight, and returns how many.
// It works in batches, so after an error that many are replayed all the same.
func (o *Outbox) ReplayAll(ctx context.Context, f Filter) (int, error) {
	filter, err := f.forStore()
	if err != nil {
		return 0, err
	}
	return o.changeAll(ctx, filter, o.replay)
}

// DeleteAll deletes the entries that match f, and returns how many. The zero Filter matches all.
// It works in batches, so after an error that many are deleted all the same.
func (o *Outbox) DeleteAll(ctx context.Context, f Filter) (int, error) {
	filter, err := f.forStore()
	if err != nil {
		return 0, err
	}
	return o.changeAll(ctx, filter, o.delete)
}

// A change is made to those of the entries that still have a status, or to all for status zero.
type change func(ctx context.Context, ids []int64, only driver.Status) (int, error)

func (o *Outbox) changeAll(ctx context.Context, f driver.Filter, apply change) (total int, err error) {
	for after := (driver.Position{}); ; {
		if err := o.ready(ctx, Manage); err != nil {
			return total, err
		}
		entries, err := o.store.Find(ctx, f, after, batchSize)
		if len(entries) == 0 || err != nil {
			return total, err
		}
		ids := make([]int64, len(entries))
		for i, e := range entries {
			ids[i], after = e.ID, driver.Position{CreatedAt: e.CreatedAt, ID: e.ID}
		}
		n, err := apply(ctx, ids, f.Status)
		if err != nil {
			return total, err
		}
		if total += n; len(entries) < batchSize {
			return total, nil
		}
	}
}

// replay also ends the holds on the entries' lanes: whoever replays has reason to think that the trouble is over.
func (o *Outbox) replay(ctx context.Context, ids []int64, only driver.Status) (int, error) {
	lanes, err := o.store.Replay(ctx, ids, only)
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, lane := range lanes {
		o.resume(lane)
	}
	return len(lanes), err
}

func (o *Outbox) delete(ctx context.Context, ids []int64, only driver.Status) (int, error) {
	defer o.recall()
	return o.store.Delete(ctx, ids, only)
}
