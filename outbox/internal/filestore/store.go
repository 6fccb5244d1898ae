// Package filestore is the outbox's store in one bbolt file.
package filestore

import (
	"bytes"
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"

	"github.com/steady/steady/outbox/driver"
	"github.com/steady/steady/outbox/internal/group"
	"github.com/steady/steady/outbox/internal/record"
)

// A Store is a [driver.Store]. What is claimed is known only in memory,
// so a claim costs no write, and a crash leaves nothing to repair.
type Store struct {
	path   string
	mode   Mode
	db     *bbolt.DB
	writes group.Committer[*change]
	large  sync.Mutex // lets one large body into a commit, since bbolt copies all that a commit holds
	clock  clock
	wake   func(driver.Due)

	// unsure is the last id that may have been in flight at a crash. From the first claim until
	// Close, the file says that of every id.
	unsure  int64
	sending atomic.Bool
	closing atomic.Bool

	mu      sync.Mutex // never taken inside a read transaction, for which a commit may be waiting
	claimed map[int64]bool
}

// Open opens the file at path.
func Open(path string, mode Mode) (*Store, error) {
	db, err := openFile(path, mode)
	if err != nil {
		return nil, err
	}
	s := &Store{path: path, mode: mode, db: db, claimed: map[int64]bool{}}
	s.writes.Commit = s.commit
	var unindexed bool
	err = s.read(func(tx *bbolt.Tx) error {
		meta := tx.Bucket(metaBucket)
		s.unsure = int64(min(uint64(idOf(meta.Get(unsureKey))), meta.Sequence()))
		saved := record.NewSummedReader(meta.Get(clockKey))
		s.clock.last, s.clock.skew = saved.Int(), saved.Int()
		unindexed = loadIndexed(tx).last < int64(meta.Sequence())
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	if unindexed && mode == Create {
		s.indexAll()
	}
	return s, nil
}

// OnDue implements driver.Store.
func (s *Store) OnDue(wake func(driver.Due)) { s.wake = wake }

// Outlive implements driver.Store. A file that fails does not mend by itself.
func (s *Store) Outlive(error) bool { return false }

// Close implements driver.Store.
func (s *Store) Close() error {
	s.closing.Store(true)
	if s.mode != ReadOnly {
		_ = s.markUnsure(s.unsure) // failing that, the next Open only assumes a crash
	}
	return s.explain("closing", s.db.Close())
}

// Add implements driver.Store.
func (s *Store) Add(_ context.Context, n driver.NewEntry) (e driver.Entry, added bool, err error) {
	if n.Claim {
		if err := s.beginSending(); err != nil {
			return e, false, err
		}
	}
	if len(n.Body) > 1<<20 {
		s.large.Lock()
		defer s.large.Unlock()
	}
	h := head{lane: n.Lane, key: n.Key, group: n.Group, bodySize: int64(len(n.Body))}
	request := encodeRequest(h, n.Request)
	err = s.write(func(t *txn) error {
		if n.Unique {
			if it, err := load(t.Tx, idOf(t.Bucket(keysBucket).Get(uniqueKey(n.Lane.Label, n.Key)))); err == nil {
				e, added = s.entry(t.Tx, it, s.isClaimed(it.id)), false
				return nil
			}
		}
		it := item{head: h, request: n.Request, state: state{
			created: t.wall(), next: t.now + max(0, micros(n.NotBefore)-t.wall()), expires: micros(n.Expires),
		}}
		if err := t.insert(&it, n.Unique, request, n.Body); err != nil {
			return err
		}
		claim := n.Claim && !it.blocked && it.next == t.now
		if claim {
			s.claimIn(t, it.id)
		}
		e, added = s.entry(t.Tx, it, claim), true
		return nil
	})
	return e, added, err
}

func (t *txn) insert(it *item, unique bool, request, body []byte) error {
	id, err := t.Bucket(metaBucket).NextSequence()
	if err != nil {
		return err
	}
	it.id = int64(id)
	if unique {
		err = t.Bucket(keysBucket).Put(uniqueKey(it.lane.Label, it.key), idKey(it.id))
	}
	if err == nil && it.group != "" {
		it.blocked = firstOf(t.Tx, it.group) != 0
		err = t.Bucket(groupsBucket).Put(groupKey(it.group, it.id), nil)
	}
	return errors.Join(err, t.putRequest(it.id, request, body), t.save(*it, nil))
}

// entry copies an item out of the file.
func (s *Store) entry(tx *bbolt.Tx, it item, claimed bool) driver.Entry {
	e := driver.Entry{
		ID: it.id, Lane: it.lane, Key: it.key, Group: it.group, BodySize: it.bodySize, Progress: it.Progress,
		CreatedAt: time.UnixMicro(it.created), Expires: fromMicros(it.expires), Damaged: it.damaged,
	}
	e.Unanswered = e.Unanswered || it.id <= s.unsure
	if len(it.request) <= driver.MaxInline {
		e.Request = bytes.Clone(it.request)
	}
	now, skew := s.clock.read()
	if e.Status = statusOf(it.failed, claimed); it.failed {
		e.FailedAt = time.UnixMicro(it.failedAt)
	} else {
		e.NextAttempt = time.UnixMicro(it.next - skew)
	}
	if it.blocked {
		first, _ := load(tx, firstOf(tx, it.group))
		e.Behind, e.BehindFailed = first.id, first.failed
	}
	if end, reason := decodeReason(get(tx, reasonsBucket, []byte(laneName(it.lane)))); end > now {
		e.LaneReason = reason
	}
	return e
}

func statusOf(failed, claimed bool) driver.Status {
	switch {
	case failed:
		return driver.Failed
	case claimed:
		return driver.Processing
	}
	return driver.Pending
}

// Get implements driver.Store.
func (s *Store) Get(_ context.Context, id int64) (e driver.Entry, err error) {
	claimed := s.isClaimed(id)
	err = s.read(func(tx *bbolt.Tx) error {
		it, err := load(tx, id)
		if err == nil {
			e = s.entry(tx, it, claimed)
		}
		return err
	})
	return e, err
}

// Payload implements driver.Store.
func (s *Store) Payload(_ context.Context, id int64) (request, body []byte, err error) {
	err = s.read(func(tx *bbolt.Tx) error {
		it, err := load(tx, id)
		if request = bytes.Clone(it.request); it.bodySize > 0 {
			body = bytes.Clone(stored(tx, id, bodyKey))
		}
		return err
	})
	return request, body, err
}

// each changes those of the entries that have a status, or all of them for status zero.
func (s *Store) each(t *txn, ids []int64, only driver.Status, f func(item, driver.Status) error) error {
	for _, id := range ids {
		it, err := load(t.Tx, id)
		if status := statusOf(it.failed, s.isClaimed(id)); err == nil && (only == 0 || only == status) {
			if err := f(it, status); err != nil {
				return err
			}
		}
	}
	return nil
}

// Replay implements driver.Store. It leaves alone an entry whose host is lost to damage.
func (s *Store) Replay(_ context.Context, ids []int64, only driver.Status) (lanes []driver.Lane, err error) {
	err = s.write(func(t *txn) error {
		lanes = nil
		return s.each(t, ids, only, func(it item, status driver.Status) error {
			if status == driver.Processing || it.lane.Host == "" {
				return nil
			}
			lanes = append(lanes, it.lane)
			return t.change(&it, func(st *state) {
				st.Progress = driver.Progress{Unanswered: st.Unanswered, History: st.History}
				st.next, st.failed, st.failedAt = t.now, false, 0
				st.blocked = it.group != "" && firstOf(t.Tx, it.group) != it.id
				if st.expires <= t.wall() {
					st.expires = 0
				}
			})
		})
	})
	return lanes, err
}

// Delete implements driver.Store.
func (s *Store) Delete(_ context.Context, ids []int64, only driver.Status) (n int, err error) {
	err = s.write(func(t *txn) error {
		n = 0
		return s.each(t, ids, only, func(it item, _ driver.Status) error {
			n++
			return t.remove(it)
		})
	})
	return n, err
}

// Expire implements driver.Store. It writes only if something has expired.
func (s *Store) Expire(_ context.Context, reason string, limit int) (entries []driver.Entry, err error) {
	var ids []int64
	s.mu.Lock()
	err = s.read(func(tx *bbolt.Tx) error {
		now, skew := s.clock.read()
		for k := range keysFrom(tx, expiryBucket, nil, nil) {
			if timeOf(k) > now-skew || len(ids) == limit {
				break
			}
			if !s.claimed[idOf(k)] {
				ids = append(ids, idOf(k))
			}
		}
		return nil
	})
	s.mu.Unlock()
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	err = s.write(func(t *txn) error {
		entries = nil
		return s.each(t, ids, 0, func(it item, status driver.Status) error {
			if !it.damaged && (status != driver.Pending || it.expires == 0) {
				return nil
			}
			err := t.change(&it, func(st *state) { st.failed, st.failedAt, st.Reason = true, t.wall(), reason })
			entries = append(entries, s.entry(t.Tx, it, false))
			return err
		})
	})
	return entries, err
}

// Explain implements driver.Store. It also drops a few reasons that have ended, so none stays for good.
func (s *Store) Explain(_ context.Context, lane driver.Lane, reason string, d time.Duration) error {
	return s.write(func(t *txn) error {
		b, name := t.Bucket(reasonsBucket), []byte(laneName(lane))
		c := b.Cursor()
		for _, neighbour := range []func() ([]byte, []byte){c.First, func() ([]byte, []byte) { return c.Seek(name) }} {
			if k, v := neighbour(); k != nil {
				if end, _ := decodeReason(v); end <= t.now {
					if err := c.Delete(); err != nil {
						return err
					}
				}
			}
		}
		return b.Put(name, record.AppendSum(record.AppendField(appendInts(nil, t.now+d.Microseconds()), reason)))
	})
}

func decodeReason(b []byte) (end int64, reason string) {
	r := record.NewSummedReader(b)
	return r.Int(), r.Text()
}

func (s *Store) markUnsure(id int64) error {
	return s.write(func(t *txn) error { return t.Bucket(metaBucket).Put(unsureKey, idKey(id)) })
}

func (s *Store) beginSending() error {
	if s.sending.Load() {
		return nil
	}
	err := s.markUnsure(math.MaxInt64)
	if err == nil {
		s.sending.Store(true)
	}
	return err
}
