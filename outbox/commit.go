package outbox

import (
	"encoding/binary"
	"errors"
	"fmt"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/steady/steady/outbox/internal/record"
)

// bbolt writes its whole list of free pages at each commit, which is slow once a large backlog
// has gone. Past this many only Close saves it. After a crash, Open finds them by a scan,
// which any damaged page stops.
const maxSavedFreePages = 4096

// A change is one caller's part of a commit. apply may be called twice, and must not
// have written anything if it returns a refusal.
type change struct {
	apply func(*bbolt.Tx) error
	err   error
}

func isRefusal(err error) bool { return errors.Is(err, ErrNotFound) || errors.Is(err, ErrKeyConflict) }

// write applies a change, and returns when it is on disk.
func (s *store) write(apply func(*bbolt.Tx) error) error {
	c := &change{apply: apply}
	s.writes.Do(c)
	return s.explain("writing", c.err)
}

func (s *store) read(f func(*bbolt.Tx) error) error {
	return s.explain("reading", guard(func() error { return s.db.View(f) }))
}

func (s *store) explain(doing string, err error) error {
	switch {
	case err == nil || isRefusal(err):
		return err
	case errors.Is(err, bolterrors.ErrDatabaseNotOpen):
		return ErrClosed
	}
	return fmt.Errorf("outbox: %s %s: %w", doing, s.path, err)
}

func (s *store) commit(changes []*change) {
	err := guard(func() error {
		return s.db.Update(func(tx *bbolt.Tx) error {
			for _, c := range changes {
				if c.err = c.apply(tx); c.err != nil && !isRefusal(c.err) {
					return c.err
				}
			}
			s.db.NoFreelistSync = !s.closing.Load() && s.db.Stats().FreePageN > maxSavedFreePages
			now, skew := s.clock.read()
			return tx.Bucket(metaBucket).Put(clockKey, record.AppendSum(binary.AppendVarint(binary.AppendVarint(nil, now), skew)))
		})
	})
	switch {
	case err == nil:
	case len(changes) == 1:
		changes[0].err = err
	default: // a body that does not fit on the disk must not take the others with it
		for i := range changes {
			s.commit(changes[i : i+1])
		}
	}
}
