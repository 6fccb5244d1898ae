package outbox

import (
	"bytes"
	"context"
	"errors"
	"time"

	"go.etcd.io/bbolt"

	"github.com/steady/steady/outbox/internal/delivery"
	"github.com/steady/steady/outbox/internal/record"
)

// Now implements delivery.Store.
func (s *store) Now() time.Time {
	now, _ := s.clock.read()
	return time.UnixMicro(now)
}

// Lanes implements delivery.Store. It reads one key of each lane.
func (s *store) Lanes(context.Context) (map[string]time.Time, error) {
	lanes := map[string]time.Time{}
	return lanes, s.read(func(tx *bbolt.Tx) error {
		c := tx.Bucket(dueBucket).Cursor()
		for k, _ := c.First(); k != nil; {
			lane, next, _, ok := parseDueKey(k)
			if _, seen := lanes[lane]; !ok || seen {
				k, _ = c.Next()
				continue
			}
			lanes[lane] = time.UnixMicro(next)
			k, _ = c.Seek([]byte(lane + "\x01"))
		}
		return nil
	})
}

// Claim implements delivery.Store.
func (s *store) Claim(_ context.Context, lane string, by time.Time, n int) (tasks []delivery.Task, next time.Time, err error) {
	if err := s.beginSending(); err != nil {
		return nil, next, err
	}
	// Held throughout, so that an entry cannot be settled between the snapshot and the check.
	s.mu.Lock()
	defer s.mu.Unlock()
	err = s.read(func(tx *bbolt.Tx) error {
		prefix := []byte(lane + "\x00")
		c := tx.Bucket(dueBucket).Cursor()
		for k, _ := c.Seek(prefix); bytes.HasPrefix(k, prefix); k, _ = c.Next() {
			_, at, id, ok := parseDueKey(k)
			if !ok || s.flying[id] {
				continue
			}
			if at > by.UnixMicro() || len(tasks) == n {
				next = time.UnixMicro(at)
				break
			}
			tasks = append(tasks, s.task(tx, id, bytes.Clone(k)))
			s.flying[id] = true
		}
		return nil
	})
	return tasks, next, err
}

// task prepares the entry that place, a key of the due bucket, points to.
func (s *store) task(tx *bbolt.Tx, id uint64, place []byte) delivery.Task {
	it, err := load(tx, id)
	if !it.damaged && (err != nil || it.failed || !bytes.Equal(place, dueKey(it.Lane, it.next, id))) {
		// Left behind when a damaged entry, whose place was unknown, was deleted or replayed.
		return delivery.Task{Err: record.ErrDamaged, Settle: func(context.Context, delivery.Result) error {
			defer s.release(id)
			return s.write(func(tx *bbolt.Tx) error { return tx.Bucket(dueBucket).Delete(place) })
		}}
	}
	it.Payload = bytes.Clone(it.Payload)
	t := delivery.Task{
		Record:     it.Record,
		Attempts:   int(it.attempts),
		Unanswered: it.unanswered || id <= s.unsure,
		Settle:     func(ctx context.Context, res delivery.Result) error { return s.settle(ctx, it, place, res) },
	}
	if it.damaged {
		t.Err = record.ErrDamaged
	}
	return t
}

func (s *store) release(id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.flying, id)
}

func (s *store) settle(ctx context.Context, it item, place []byte, res delivery.Result) error {
	var err error
	if res.Verdict < delivery.Held || res.Unanswered != it.unanswered {
		err = s.write(func(tx *bbolt.Tx) error {
			current, err := load(tx, it.id)
			if err != nil {
				return err
			}
			if err := errors.Join(tx.Bucket(dueBucket).Delete(place), unschedule(tx, current)); err != nil {
				return err
			}
			it.state = s.advance(current.state, res)
			if res.Verdict == delivery.Delivered {
				return remove(tx, current)
			}
			return save(tx, it)
		})
	}
	s.release(it.id)

	deleted := errors.Is(err, ErrNotFound)
	if err != nil && !deleted {
		return err
	}
	delivered := res.Verdict == delivery.Delivered
	if s.onOutcome != nil && res.Verdict != delivery.Interrupted && (delivered || !deleted) {
		e := s.entry(it, false)
		e.Attempts, e.Reason = res.Attempts, res.Reason
		if delivered {
			e.Status, e.NextAttempt = 0, time.Time{}
		}
		s.onOutcome(context.WithoutCancel(ctx), Outcome{Entry: e, Delivered: delivered, StatusCode: res.StatusCode, Err: res.Err})
	}
	return nil
}

func (s *store) advance(st state, res delivery.Result) state {
	now, skew := s.clock.read()
	st.attempts, st.unanswered = int64(res.Attempts), res.Unanswered
	switch res.Verdict {
	case delivery.Retry:
		st.reason, st.next = res.Reason, now+res.Wait.Microseconds()+1 // the clock rounds down
	case delivery.Failed:
		st.reason, st.failed, st.failedAt = res.Reason, true, now-skew
	}
	return st
}
