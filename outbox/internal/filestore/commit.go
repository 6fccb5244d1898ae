package filestore

import (
	"errors"
	"fmt"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/steady/steady/outbox/driver"
	"github.com/steady/steady/outbox/internal/record"
)

// ErrClosed is exported and documented by package outbox.
var ErrClosed = errors.New("outbox: closed")

// bbolt writes its whole list of free pages at each commit, which is slow once a large backlog
// has gone. Past this many only Close saves it. After a crash, Open finds them by a scan,
// which any damaged page stops.
const maxSavedFreePages = 4096

// A txn is one commit in the making.
type txn struct {
	*bbolt.Tx
	now, skew int64 // the clock
	indexed   indexed
	due       []driver.Due // announced if the commit succeeds
	claimed   []int64      // released if it fails
}

// wall is the time by the wall clock.
func (t *txn) wall() int64 { return t.now - t.skew }

// A change is one caller's part of a commit. apply may be called twice.
type change struct {
	apply func(*txn) error
	due   []driver.Due
	err   error
}

// write applies a change, and returns when it is on disk.
func (s *Store) write(apply func(*txn) error) error {
	due, err := s.writeQuietly(apply)
	s.announce(due)
	return err
}

// writeQuietly leaves it to the caller to announce what the change made ready.
func (s *Store) writeQuietly(apply func(*txn) error) ([]driver.Due, error) {
	c := &change{apply: apply}
	s.writes.Do(c)
	return c.due, s.explain("writing", c.err)
}

func (s *Store) announce(due []driver.Due) {
	for _, d := range due {
		s.wake(d)
	}
}

func (s *Store) read(f func(*bbolt.Tx) error) error {
	return s.explain("reading", guard(func() error { return s.db.View(f) }))
}

func (s *Store) explain(doing string, err error) error {
	switch {
	case err == nil || errors.Is(err, driver.ErrNotFound):
		return err
	case errors.Is(err, bolterrors.ErrDatabaseNotOpen):
		return ErrClosed
	}
	return fmt.Errorf("outbox: %s %s: %w", doing, s.path, err)
}

func (s *Store) commit(changes []*change) {
	if s.try(changes, s.mode == Create) == nil {
		return
	}
	// Neither a body that does not fit on the disk, nor a fault in indexing, may take the others with it.
	for i, c := range changes {
		c.err = s.try(changes[i:i+1], false)
	}
}

func (s *Store) try(changes []*change, index bool) error {
	t := new(txn)
	err := guard(func() error {
		return s.db.Update(func(tx *bbolt.Tx) error {
			t.Tx, t.indexed = tx, loadIndexed(tx)
			t.now, t.skew = s.clock.read()
			before := t.indexed
			for _, c := range changes {
				if err := c.apply(t); err != nil {
					return err
				}
				c.due, t.due = t.due, nil
			}
			if index && t.unindexed() >= maxUnindexed {
				if err := t.index(); err != nil {
					return err
				}
			}
			s.db.NoFreelistSync = !s.closing.Load() && s.db.Stats().FreePageN > maxSavedFreePages
			meta := tx.Bucket(metaBucket)
			if t.indexed != before {
				if err := meta.Put(indexedKey, t.indexed.encode()); err != nil {
					return err
				}
			}
			return meta.Put(clockKey, record.AppendSum(appendInts(nil, t.now, t.skew)))
		})
	})
	if err != nil {
		s.release(t.claimed...)
	}
	return err
}
