package filestore

import (
	"cmp"
	"context"
	"iter"
	"math"
	"slices"
	"time"

	"go.etcd.io/bbolt"

	"github.com/steady/steady/outbox/driver"
)

// A position is a driver.Position in microseconds.
type position struct{ created, id int64 }

func (p position) compare(q position) int {
	return cmp.Or(cmp.Compare(p.created, q.created), cmp.Compare(p.id, q.id))
}

// A search finds what matches a filter, after a position, in one snapshot of the file.
type search struct {
	driver.Filter
	tx      *bbolt.Tx
	claimed map[int64]bool
	after   position
}

func (s *Store) search(f driver.Filter, after driver.Position, use func(search)) error {
	q := search{Filter: f, claimed: s.claims(), after: position{max(after.CreatedAt.UnixMicro(), 0), after.ID}}
	if start := (position{f.CreatedAfter.UnixMicro(), math.MaxInt64}); start.compare(q.after) > 0 {
		q.after = start
	}
	return s.read(func(tx *bbolt.Tx) error {
		q.tx = tx
		use(q)
		return nil
	})
}

func (q search) tooNew(p position) bool {
	return !q.CreatedBefore.IsZero() && !time.UnixMicro(p.created).Before(q.CreatedBefore)
}

func (q search) hasStatus(failed bool, id int64) bool {
	return q.Status == 0 || q.Status == statusOf(failed, q.claimed[id])
}

func (q search) failedInTime(it item) bool {
	return q.FailedBefore.IsZero() || time.UnixMicro(it.failedAt).Before(q.FailedBefore)
}

// indexed yields, in order, the matches in the search bucket among entries that have failed, or have not.
func (q search) indexed(failed bool) iter.Seq[position] {
	prefix := searchPrefix(byStatus, "", failed)
	if q.Label != "" {
		prefix = searchPrefix(byLabel, q.Label, failed)
	} else if q.Host != "" {
		prefix = searchPrefix(byHost, q.Host, failed)
	}
	return func(yield func(position) bool) {
		if q.Status == driver.Processing || q.Status != 0 && failed != (q.Status == driver.Failed) {
			return
		}
		from := appendNumber(appendNumber(slices.Clone(prefix), q.after.created), q.after.id)
		for k, host := range keysFrom(q.tx, searchBucket, prefix, from) {
			p := position{timeOf(k), idOf(k)}
			if q.tooNew(p) {
				return
			}
			match := p != q.after && q.hasStatus(failed, p.id) && (q.Label == "" || q.Host == "" || q.Host == string(host))
			if match && !q.FailedBefore.IsZero() {
				it, _ := load(q.tx, p.id)
				match = q.failedInTime(it)
			}
			if match && !yield(p) {
				return
			}
		}
	}
}

// others yields the other matches, in no order: entries that are not indexed yet, or those that are claimed.
func (q search) others() iter.Seq[item] {
	candidates := itemsAfter(q.tx, loadIndexed(q.tx).last)
	if q.Status == driver.Processing {
		candidates = func(yield func(item) bool) {
			for id := range q.claimed {
				if it, err := load(q.tx, id); err == nil && !yield(it) {
					return
				}
			}
		}
	}
	return func(yield func(item) bool) {
		for it := range candidates {
			match := it.position().compare(q.after) > 0 && !q.tooNew(it.position()) && q.hasStatus(it.failed, it.id) &&
				(q.Host == "" || q.Host == it.lane.Host) && (q.Label == "" || q.Label == it.lane.Label) && q.failedInTime(it)
			if match && !yield(it) {
				return
			}
		}
	}
}

func (it item) position() position { return position{max(it.created, 0), it.id} }

// Find implements driver.Store.
func (s *Store) Find(_ context.Context, f driver.Filter, after driver.Position, limit int) (entries []driver.Entry, err error) {
	err = s.search(f, after, func(q search) {
		var found []position
		trim := func() {
			slices.SortFunc(found, position.compare)
			found = found[:min(len(found), limit)]
		}
		for _, failed := range []bool{false, true} {
			enough := len(found) + limit
			for p := range q.indexed(failed) {
				if found = append(found, p); len(found) == enough {
					break
				}
			}
		}
		for it := range q.others() {
			if found = append(found, it.position()); len(found) > 4*limit {
				trim()
			}
		}
		trim()
		for _, p := range found {
			if it, err := load(q.tx, p.id); err == nil {
				it.created = p.created // that of a damaged entry is known only here, and the next page starts from it
				entries = append(entries, s.entry(q.tx, it, q.claimed[p.id]))
			}
		}
	})
	return entries, err
}

// Count implements driver.Store.
func (s *Store) Count(_ context.Context, f driver.Filter) (n int, err error) {
	err = s.search(f, driver.Position{}, func(q search) {
		for _, failed := range []bool{false, true} {
			for range q.indexed(failed) {
				n++
			}
		}
		for range q.others() {
			n++
		}
	})
	return n, err
}

// Stats implements driver.Store.
func (s *Store) Stats(context.Context) (st driver.Stats, err error) {
	note := func(p position, failed bool) {
		oldest := &st.Oldest
		if failed {
			oldest = &st.OldestFailed
		}
		if at := time.UnixMicro(p.created); oldest.IsZero() || at.Before(*oldest) {
			*oldest = at
		}
	}
	err = s.search(driver.Filter{}, driver.Position{}, func(q search) {
		counts := loadIndexed(q.tx)
		for _, failed := range []bool{false, true} {
			for p := range q.indexed(failed) {
				note(p, failed)
				break
			}
		}
		for it := range q.others() {
			note(it.position(), it.failed)
			counts.failed += flag(it.failed, 1)
			counts.waiting += flag(!it.failed, 1)
		}
		q.Status = driver.Processing
		for range q.others() {
			st.Processing++
		}
		st.Pending, st.Failed = int(counts.waiting)-st.Processing, int(counts.failed)
	})
	return st, err
}
