package outbox

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"

	"github.com/steady/steady/outbox/internal/group"
	"github.com/steady/steady/outbox/internal/record"
)

const pageSize = 256

// A store keeps entries in a bbolt file. What is in flight is known only in memory,
// so a claim costs no write, and a crash leaves nothing to repair.
type store struct {
	path      string
	db        *bbolt.DB
	writes    group.Committer[*change]
	clock     clock
	codec     *record.Codec
	onOutcome func(context.Context, Outcome)

	// unsure is the last id that may have been in flight at a crash. From the first claim until
	// close, the file says that of every id.
	unsure  uint64
	sending atomic.Bool
	closing atomic.Bool

	mu     sync.Mutex // never taken inside a transaction
	flying map[uint64]bool
}

func openStore(path string, codec *record.Codec, onOutcome func(context.Context, Outcome)) (*store, error) {
	db, err := openFile(path)
	if err != nil {
		return nil, err
	}
	s := &store{path: path, db: db, codec: codec, onOutcome: onOutcome, flying: map[uint64]bool{}}
	s.writes.Commit = s.commit
	err = s.read(func(tx *bbolt.Tx) error {
		meta := tx.Bucket(metaBucket)
		s.unsure = min(parseIDKey(meta.Get(unsureKey)), meta.Sequence())
		saved := record.NewSummedReader(meta.Get(clockKey))
		s.clock.last, s.clock.skew = saved.Int(), saved.Int()
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return s, nil
}

func (s *store) close() error {
	s.closing.Store(true)
	_ = s.markUnsure(s.unsure) // failing that, the next Open only assumes a crash
	return s.explain("closing", s.db.Close())
}

func (s *store) markUnsure(id uint64) error {
	return s.write(func(tx *bbolt.Tx) error { return tx.Bucket(metaBucket).Put(unsureKey, idKey(id)) })
}

func (s *store) beginSending() error {
	if s.sending.Load() {
		return nil
	}
	err := s.markUnsure(math.MaxUint64)
	if err == nil {
		s.sending.Store(true)
	}
	return err
}

func (s *store) inFlight(id uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.flying[id]
}

func (s *store) entry(it item, flying bool) Entry {
	e := Entry{
		ID:        strconv.FormatUint(it.id, 10),
		Key:       it.Key,
		Status:    Pending,
		Attempts:  int(it.attempts),
		CreatedAt: time.UnixMicro(it.created),
		Host:      it.Host(),
		Reason:    it.reason,
	}
	if it.failed {
		e.Status, e.FailedAt = Failed, time.UnixMicro(it.failedAt)
		return e
	}
	_, skew := s.clock.read()
	e.NextAttempt = time.UnixMicro(it.next - skew)
	if !s.codec.CanOpen(it.Record) {
		e.Reason = ErrSealed.Error()
	} else if flying {
		e.Status = Processing
	}
	return e
}

func (s *store) add(rec record.Record, callerKey bool) (it item, err error) {
	request := encodeRequest(rec)
	err = s.write(func(tx *bbolt.Tx) (err error) {
		if callerKey {
			if it, err = load(tx, parseIDKey(tx.Bucket(keysBucket).Get([]byte(rec.Key)))); err == nil {
				it.existed = true
				return s.codec.Match(it.Record, rec)
			}
		}
		now, skew := s.clock.read()
		it = item{state: state{created: now - skew, next: now}, Record: rec}
		if it.id, err = tx.Bucket(metaBucket).NextSequence(); err != nil {
			return err
		}
		if callerKey {
			if err := tx.Bucket(keysBucket).Put([]byte(rec.Key), idKey(it.id)); err != nil {
				return err
			}
		}
		if err := putRequest(tx, it.id, request); err != nil {
			return err
		}
		return save(tx, it)
	})
	return it, err
}

func (s *store) get(id uint64) (it item, err error) {
	err = s.read(func(tx *bbolt.Tx) (err error) {
		it, err = load(tx, id)
		return err
	})
	return it, err
}

// page returns those of the next few entries that have the status, and the id to go on after.
func (s *store) page(status Status, after uint64) (entries []Entry, last uint64, err error) {
	if status < 0 || status > Failed {
		return nil, 0, fmt.Errorf("outbox: cannot list %v", status)
	}
	var items []item
	err = s.read(func(tx *bbolt.Tx) error {
		c := tx.Bucket(stateBucket).Cursor()
		for k, _ := c.Seek(idKey(after + 1)); k != nil && len(items) < pageSize; k, _ = c.Next() {
			if it, err := load(tx, parseIDKey(k)); err == nil && it.id > after {
				items, last = append(items, it), it.id
			}
		}
		return nil
	})
	for _, it := range items {
		if e := s.entry(it, s.inFlight(it.id)); status == 0 || status == e.Status {
			entries = append(entries, e)
		}
	}
	return entries, last, err
}

func (s *store) replay(id uint64) (lane string, err error) {
	switch it, err := s.get(id); {
	case err != nil:
		return "", err
	case it.Lane == "":
		return "", fmt.Errorf("%w, and can only be deleted", record.ErrDamaged)
	case !it.failed && s.inFlight(id):
		return "", ErrInFlight
	}
	err = s.write(func(tx *bbolt.Tx) error {
		it, err := load(tx, id)
		if err != nil {
			return err
		}
		if err := unschedule(tx, it); err != nil {
			return err
		}
		now, _ := s.clock.read()
		lane, it.state = it.Lane, state{created: it.created, next: now, unanswered: it.unanswered}
		return save(tx, it)
	})
	return lane, err
}

func (s *store) delete(id uint64) error {
	return s.write(func(tx *bbolt.Tx) error {
		it, err := load(tx, id)
		if err != nil {
			return err
		}
		return remove(tx, it)
	})
}
