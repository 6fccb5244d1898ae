package filestore

import (
	"bytes"
	"errors"
	"iter"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/steady/steady/outbox/driver"
)

// An item is an entry as the file has it.
type item struct {
	id int64
	state
	head
	request []byte // points into the file, and is valid only for the length of a transaction
	damaged bool
}

// get allows for a bucket that a file of format 1 lacks.
func get(tx *bbolt.Tx, bucket, key []byte) []byte {
	if b := tx.Bucket(bucket); b != nil {
		return b.Get(key)
	}
	return nil
}

// load reads an entry. One that is damaged reads as failed.
func load(tx *bbolt.Tx, id int64) (item, error) {
	rawState, rawRequest := tx.Bucket(stateBucket).Get(idKey(id)), stored(tx, id, idKey(id))
	if rawState == nil && rawRequest == nil {
		return item{}, driver.ErrNotFound
	}
	s, stateErr := decodeState(rawState)
	h, request, requestErr := decodeRequest(rawRequest)
	it := item{id: id, state: s, head: h, request: request, damaged: stateErr != nil || requestErr != nil}
	if it.damaged {
		it.failed, it.Reason = true, driver.ErrDamaged.Error()
	}
	return it, nil
}

// largeRequest is the size past which a request gets a bucket, and so pages, of its own.
// Otherwise bbolt would write it out again whenever a neighbour came or went.
const largeRequest = 16 << 10

// stored returns an entry's request, whose key is its id, or its body.
func stored(tx *bbolt.Tx, id int64, key []byte) (value []byte) {
	_ = guard(func() error { // a lost page costs only the entries that were on it
		b := tx.Bucket(requestsBucket)
		if value = b.Get(key); value == nil {
			if own := b.Bucket(idKey(id)); own != nil {
				value = own.Get(key)
			}
		}
		return nil
	})
	return value
}

func (t *txn) putRequest(id int64, request, body []byte) (err error) {
	b := t.appendTo(requestsBucket)
	if len(request) > largeRequest || body != nil {
		if b, err = b.CreateBucket(idKey(id)); err != nil {
			return err
		}
	}
	if body != nil {
		if err := b.Put(bodyKey, body); err != nil {
			return err
		}
	}
	return b.Put(idKey(id), request)
}

func (t *txn) deleteRequest(id int64) error {
	b := t.Bucket(requestsBucket)
	if b.Bucket(idKey(id)) != nil {
		return b.DeleteBucket(idKey(id))
	}
	return b.Delete(idKey(id))
}

// appendTo returns a bucket whose keys mostly ascend, set to fill its pages accordingly.
func (t *txn) appendTo(name []byte) *bbolt.Bucket {
	b := t.Bucket(name)
	b.FillPercent = 0.9
	return b
}

// A ref is a key, in some bucket, that points to an entry and follows from its state.
type ref struct{ bucket, key, value []byte }

func (r ref) equal(other ref) bool {
	return bytes.Equal(r.bucket, other.bucket) && bytes.Equal(r.key, other.key)
}

// refs are the keys that an entry should have.
func (t *txn) refs(it item) (refs []ref) {
	if !it.failed && !it.blocked {
		refs = append(refs, ref{bucket: dueBucket, key: dueKey(it.lane, it.next, it.id)})
	}
	if !it.failed && it.expires != 0 {
		refs = append(refs, ref{bucket: expiryBucket, key: appendNumber(idKey(it.expires), it.id)})
	}
	if it.id <= t.indexed.last {
		refs = append(refs, searchRefs(it)...)
	}
	return refs
}

// storedRefs are the keys that an entry has. Those of a damaged one must be looked for.
func (t *txn) storedRefs(it item) []ref {
	if it.damaged {
		return t.scanRefs(it.id, dueBucket, expiryBucket, searchBucket)
	}
	return t.refs(it)
}

func (t *txn) scanRefs(id int64, buckets ...[]byte) (refs []ref) {
	for _, name := range buckets {
		for k := range keysFrom(t.Tx, name, nil, nil) {
			if idOf(k) == id {
				refs = append(refs, ref{bucket: name, key: bytes.Clone(k)})
			}
		}
	}
	return refs
}

// moveRefs replaces one set of keys by another, and touches only those that differ.
func (t *txn) moveRefs(from, to []ref) error {
	for _, r := range from {
		if !slices.ContainsFunc(to, r.equal) {
			t.indexed.count(r, -1)
			if err := t.Bucket(r.bucket).Delete(r.key); err != nil {
				return err
			}
		}
	}
	for _, r := range to {
		if !slices.ContainsFunc(from, r.equal) {
			t.indexed.count(r, +1)
			if err := t.appendTo(r.bucket).Put(r.key, r.value); err != nil {
				return err
			}
		}
	}
	return nil
}

// save writes an entry's state, and replaces the keys that it had.
func (t *txn) save(it item, had []ref) error {
	if !it.failed && !it.blocked {
		t.due = append(t.due, driver.Due{Lane: it.lane, At: fromMicros(max(it.next, 1))})
	}
	return errors.Join(t.appendTo(stateBucket).Put(idKey(it.id), it.encode()), t.moveRefs(had, t.refs(it)))
}

// change saves what f makes of an entry's state.
func (t *txn) change(it *item, f func(*state)) error {
	had := t.storedRefs(*it)
	f(&it.state)
	return t.save(*it, had)
}

func (t *txn) remove(it item) error {
	if keys, key := t.Bucket(keysBucket), uniqueKey(it.lane.Label, it.key); idOf(keys.Get(key)) == it.id {
		if err := keys.Delete(key); err != nil {
			return err
		}
	}
	return errors.Join(
		t.Bucket(stateBucket).Delete(idKey(it.id)), t.deleteRequest(it.id), t.moveRefs(t.storedRefs(it), nil), t.leaveGroup(it))
}

// leaveGroup takes an entry out of its group, and lets the one that is then first go.
func (t *txn) leaveGroup(it item) error {
	group := it.group
	if it.damaged {
		for _, r := range t.scanRefs(it.id, groupsBucket) {
			name, _, _ := bytes.Cut(r.key, []byte{0})
			group = string(name)
		}
	}
	if group == "" {
		return nil
	}
	if err := t.Bucket(groupsBucket).Delete(groupKey(group, it.id)); err != nil {
		return err
	}
	first, err := load(t.Tx, firstOf(t.Tx, group))
	if err != nil || !first.blocked {
		return nil // the group is empty, or the entry was not its first
	}
	return t.change(&first, func(s *state) { s.blocked = false })
}

// firstOf returns the lowest id in a group, or zero.
func firstOf(tx *bbolt.Tx, group string) int64 {
	prefix := namePrefix(group)
	for k := range keysFrom(tx, groupsBucket, prefix, prefix) {
		return idOf(k)
	}
	return 0
}

// keysFrom yields the keys and values of a bucket that have a prefix, from a given key on.
func keysFrom(tx *bbolt.Tx, bucket, prefix, from []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(k, v []byte) bool) {
		b := tx.Bucket(bucket)
		if b == nil {
			return
		}
		c := b.Cursor()
		for k, v := c.Seek(from); k != nil && bytes.HasPrefix(k, prefix); k, v = c.Next() {
			if !yield(k, v) {
				return
			}
		}
	}
}
