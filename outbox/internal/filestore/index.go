package filestore

import (
	"bytes"
	"iter"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/steady/steady/outbox/internal/record"
)

// Entries join the search bucket in batches, so that an enqueue writes none of its pages, and most
// entries are delivered before they get there. A search reads the newer ones one by one.
// A file of format 1 is the case where none has joined yet.
const (
	maxUnindexed = 64
	indexBatch   = 4096
)

// indexed says which entries are in the search bucket, and counts them.
type indexed struct {
	last            int64 // the entries up to this id
	waiting, failed int64
}

func loadIndexed(tx *bbolt.Tx) indexed {
	r := record.NewSummedReader(get(tx, metaBucket, indexedKey))
	return indexed{last: r.Int(), waiting: r.Int(), failed: r.Int()}
}

func (x indexed) encode() []byte {
	return record.AppendSum(appendInts(nil, x.last, x.waiting, x.failed))
}

// count notes that a key was added or removed.
func (x *indexed) count(r ref, n int64) {
	switch {
	case !bytes.Equal(r.bucket, searchBucket) || r.key[0] != byStatus:
	case bytes.HasPrefix(r.key, searchPrefix(byStatus, "", true)):
		x.failed += n
	default:
		x.waiting += n
	}
}

// The first byte of a key of the search bucket.
const (
	byStatus = 's'
	byHost   = 'h'
	byLabel  = 'l'
)

func searchPrefix(by byte, name string, failed bool) []byte {
	return append(namePrefix(string(by)+name), byte(flag(failed, 1)))
}

// searchKey is what it is found by, the host or label, 0, whether it has failed, its creation and its id.
// The value is the host, under a label.
func searchKey(by byte, name string, it item) []byte {
	return appendNumber(appendNumber(searchPrefix(by, name, it.failed), max(it.created, 0)), it.id)
}

func searchRefs(it item) []ref {
	refs := []ref{
		{bucket: searchBucket, key: searchKey(byStatus, "", it)},
		{bucket: searchBucket, key: searchKey(byHost, it.lane.Host, it)},
	}
	if it.lane.Label != "" {
		refs = append(refs, ref{searchBucket, searchKey(byLabel, it.lane.Label, it), []byte(it.lane.Host)})
	}
	return refs
}

func (t *txn) unindexed() int64 { return int64(t.Bucket(metaBucket).Sequence()) - t.indexed.last }

// index adds the next batch of entries to the search bucket.
func (t *txn) index() error {
	var refs []ref
	last, n := int64(t.Bucket(metaBucket).Sequence()), 0
	for it := range itemsAfter(t.Tx, t.indexed.last) {
		refs = append(refs, searchRefs(it)...)
		if n++; n == indexBatch {
			last = it.id
			break
		}
	}
	t.indexed.last = last
	// In order, since bbolt splits no node before the commit, and would move the keys after each one.
	slices.SortFunc(refs, func(a, b ref) int { return bytes.Compare(a.key, b.key) })
	return t.moveRefs(nil, refs)
}

// indexAll indexes batch after batch, each in a commit of its own. It gives up at a fault,
// which leaves searches slower and no less right.
func (s *Store) indexAll() {
	for more := true; more; {
		batch := &change{apply: func(t *txn) error {
			err := t.index()
			more = t.unindexed() > 0
			return err
		}}
		if s.try([]*change{batch}, false) != nil {
			return
		}
	}
}

func itemsAfter(tx *bbolt.Tx, id int64) iter.Seq[item] {
	return func(yield func(item) bool) {
		for k := range keysFrom(tx, stateBucket, nil, idKey(id+1)) {
			if it, err := load(tx, idOf(k)); err == nil && it.id > id && !yield(it) {
				return
			}
		}
	}
}
