package filestore

import (
	"bytes"
	"context"
	"maps"
	"time"

	"go.etcd.io/bbolt"

	"github.com/steady/steady/outbox/driver"
)

// Lanes implements driver.Store. It reads one key of each lane.
func (s *Store) Lanes(context.Context) (lanes []driver.Due, err error) {
	err = s.read(func(tx *bbolt.Tx) error {
		c := tx.Bucket(dueBucket).Cursor()
		for k, _ := c.First(); k != nil; {
			name, rest, _ := bytes.Cut(k, []byte{0})
			if len(rest) != 16 { // damaged
				k, _ = c.Next()
				continue
			}
			lanes = append(lanes, driver.Due{Lane: parseLane(string(name)), At: time.UnixMicro(timeOf(k))})
			after := []byte(string(name) + "\x01")
			if k, _ = c.Seek(after); k != nil && bytes.Compare(k, after) < 0 {
				return driver.ErrDamaged // the keys are out of order, and the loop would not end
			}
		}
		return nil
	})
	return lanes, err
}

// Claim implements driver.Store.
func (s *Store) Claim(_ context.Context, by time.Time, wants []driver.Want) ([]driver.Claimed, error) {
	if err := s.beginSending(); err != nil {
		return nil, err
	}
	// Held throughout, so that an entry cannot be settled between the snapshot and the check.
	s.mu.Lock()
	defer s.mu.Unlock()
	claims := make([]driver.Claimed, len(wants))
	err := s.read(func(tx *bbolt.Tx) error {
		for i, want := range wants {
			claims[i] = s.pick(tx, by.UnixMicro(), want)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, c := range claims {
		for _, e := range c.Entries {
			s.claimed[e.ID] = true
		}
	}
	return claims, nil
}

func (s *Store) pick(tx *bbolt.Tx, by int64, want driver.Want) (c driver.Claimed) {
	prefix := namePrefix(laneName(want.Lane))
	for k := range keysFrom(tx, dueBucket, prefix, prefix) {
		if s.claimed[idOf(k)] {
			continue
		}
		if timeOf(k) > by || len(c.Entries) == want.N {
			c.Next = time.UnixMicro(timeOf(k))
			break
		}
		// A key can be stale: format 1 left that of a damaged entry behind.
		it, err := load(tx, idOf(k))
		if it.damaged || err == nil && !it.failed && bytes.Equal(k, dueKey(it.lane, it.next, it.id)) {
			c.Entries = append(c.Entries, s.entry(tx, it, true))
		}
	}
	return c
}

// Settle implements driver.Store.
func (s *Store) Settle(_ context.Context, results []*driver.Result) (err error) {
	var (
		ids     []int64
		due     []driver.Due
		changed []*driver.Result
	)
	_, skew := s.clock.read()
	for _, r := range results {
		ids = append(ids, r.Entry.ID)
		if r.Action != driver.Release {
			changed = append(changed, r)
			continue
		}
		r.Entry.Status = driver.Pending
		due = append(due, driver.Due{Lane: r.Entry.Lane, At: r.Entry.NextAttempt.Add(time.Duration(skew) * time.Microsecond)})
	}
	if len(changed) > 0 {
		var more []driver.Due
		more, err = s.writeQuietly(func(t *txn) error {
			for _, r := range changed {
				if err := s.settle(t, r); err != nil {
					return err
				}
			}
			return nil
		})
		due = append(due, more...)
	}
	s.release(ids...)
	// An entry may have been replayed between the commit and its release.
	for _, r := range changed {
		if r.Action == driver.Fail || err != nil {
			due = append(due, driver.Due{Lane: r.Entry.Lane, At: time.UnixMicro(0)})
		}
	}
	s.announce(due)
	return err
}

func (s *Store) settle(t *txn, r *driver.Result) error {
	it, err := load(t.Tx, r.Entry.ID)
	if r.Action == driver.Remove && err == nil {
		return t.remove(it)
	}
	// It may have expired as it was being claimed.
	if r.Lost = err != nil || it.failed && !it.damaged; r.Lost {
		return nil
	}
	err = t.change(&it, func(st *state) {
		st.Progress = r.Entry.Progress
		if r.Action == driver.Fail {
			st.failed, st.failedAt = true, t.wall()
		} else {
			st.next = t.now + r.Wait.Microseconds() + 1 // the clock rounds down
		}
	})
	e := s.entry(t.Tx, it, false)
	r.Entry.Status, r.Entry.NextAttempt, r.Entry.FailedAt = e.Status, e.NextAttempt, e.FailedAt
	return err
}

// claimIn claims an entry that t is adding, before anyone else can see it.
func (s *Store) claimIn(t *txn, id int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claimed[id], t.claimed = true, append(t.claimed, id)
}

func (s *Store) release(ids ...int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		delete(s.claimed, id)
	}
}

func (s *Store) isClaimed(id int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.claimed[id]
}

func (s *Store) claims() map[int64]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.claimed)
}
