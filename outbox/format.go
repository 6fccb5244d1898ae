package outbox

import (
	"bytes"
	"encoding/binary"

	"go.etcd.io/bbolt"

	"github.com/steady/steady/outbox/internal/record"
)

// Format 1 is these buckets. Ids and times in keys are 8 bytes, big-endian. Values are made of
// the fields of package record. A request is apart from its state, so a retry rewrites no body.
var (
	metaBucket     = []byte("steady-outbox") // the three keys below; its sequence is the last id
	stateBucket    = []byte("state")         // id: state
	requestsBucket = []byte("requests")      // id: summed lane and key, then the payload; or a bucket of just that
	dueBucket      = []byte("due")           // lane, 0, time, id: nothing; for entries that have not failed
	keysBucket     = []byte("keys")          // a caller's idempotency key: id

	formatKey = []byte("format") // the version, in decimal
	clockKey  = []byte("clock")  // summed reading and skew
	unsureKey = []byte("unsure") // the last id that may have been in flight at a crash
)

// state is the part of an entry that changes. Times are in microseconds.
type state struct {
	attempts   int64
	unanswered bool
	created    int64
	next       int64 // by the outbox's clock
	failed     bool
	failedAt   int64
	reason     string
}

// An item is an entry as the file has it. Payload points into the file, and is valid only
// for the length of a transaction.
type item struct {
	id uint64
	state
	record.Record
	damaged bool
	existed bool // Enqueue found it already there
}

const (
	unansweredFlag = 1 << iota
	failedFlag
)

func (s state) encode() []byte {
	var flags int64
	if s.unanswered {
		flags |= unansweredFlag
	}
	if s.failed {
		flags |= failedFlag
	}
	b := make([]byte, 0, 48+len(s.reason))
	for _, n := range []int64{flags, s.attempts, s.created, s.next, s.failedAt} {
		b = binary.AppendVarint(b, n)
	}
	return record.AppendSum(record.AppendField(b, s.reason))
}

func decodeState(b []byte) (state, error) {
	r := record.NewSummedReader(b)
	flags := r.Int()
	s := state{attempts: r.Int(), created: r.Int(), next: r.Int(), failedAt: r.Int(), reason: r.Text()}
	s.unanswered, s.failed = flags&unansweredFlag != 0, flags&failedFlag != 0
	return s, r.Err()
}

func encodeRequest(rec record.Record) []byte {
	head := record.AppendSum(record.AppendField(record.AppendField(nil, rec.Lane), rec.Key))
	return record.AppendField(record.AppendField(nil, head), rec.Payload)
}

// decodeRequest does not touch the payload, which has a sum or a seal of its own.
func decodeRequest(b []byte) (record.Record, error) {
	r := record.NewReader(b)
	head := record.NewSummedReader(r.Bytes())
	rec := record.Record{Lane: head.Text(), Key: head.Text(), Payload: r.Bytes()}
	if head.Err() != nil {
		return record.Record{}, head.Err()
	}
	return rec, r.Err()
}

func idKey(id uint64) []byte { return binary.BigEndian.AppendUint64(nil, id) }

// parseIDKey returns zero, which is no entry's id, for a damaged key.
func parseIDKey(k []byte) uint64 {
	if len(k) != 8 {
		return 0
	}
	return binary.BigEndian.Uint64(k)
}

func dueKey(lane string, next int64, id uint64) []byte {
	k := append(append(make([]byte, 0, len(lane)+17), lane...), 0)
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(k, uint64(next)), id)
}

func parseDueKey(k []byte) (lane string, next int64, id uint64, ok bool) {
	name, rest, _ := bytes.Cut(k, []byte{0})
	if len(rest) != 16 {
		return "", 0, 0, false
	}
	return string(name), int64(binary.BigEndian.Uint64(rest)), parseIDKey(rest[8:]), true
}

// load reads an entry. One that is damaged reads as failed.
func load(tx *bbolt.Tx, id uint64) (item, error) {
	var rawRequest []byte
	_ = guard(func() error { // a lost page costs only the entries that were on it
		rawRequest = getRequest(tx, id)
		return nil
	})
	rawState := tx.Bucket(stateBucket).Get(idKey(id))
	if rawState == nil && rawRequest == nil {
		return item{}, ErrNotFound
	}
	s, stateErr := decodeState(rawState)
	rec, requestErr := decodeRequest(rawRequest)
	it := item{id: id, state: s, Record: rec, damaged: stateErr != nil || requestErr != nil}
	if it.damaged {
		it.failed, it.reason = true, record.ErrDamaged.Error()
	}
	return it, nil
}

// largeRequest is the size past which a request gets a bucket, and so pages, of its own.
// Otherwise bbolt would write it out again whenever a neighbour came or went.
const largeRequest = 16 << 10

func putRequest(tx *bbolt.Tx, id uint64, request []byte) (err error) {
	b := appendTo(tx, requestsBucket)
	if len(request) > largeRequest {
		if b, err = b.CreateBucket(idKey(id)); err != nil {
			return err
		}
	}
	return b.Put(idKey(id), request)
}

func getRequest(tx *bbolt.Tx, id uint64) []byte {
	b := tx.Bucket(requestsBucket)
	if request := b.Get(idKey(id)); request != nil {
		return request
	}
	if own := b.Bucket(idKey(id)); own != nil {
		return own.Get(idKey(id))
	}
	return nil
}

func deleteRequest(tx *bbolt.Tx, id uint64) error {
	b := tx.Bucket(requestsBucket)
	if b.Bucket(idKey(id)) != nil {
		return b.DeleteBucket(idKey(id))
	}
	return b.Delete(idKey(id))
}

// appendTo returns a bucket whose keys mostly ascend, set to fill its pages accordingly.
func appendTo(tx *bbolt.Tx, name []byte) *bbolt.Bucket {
	b := tx.Bucket(name)
	b.FillPercent = 0.9
	return b
}

// save writes an entry's state and, unless it has failed, its place in its lane.
func save(tx *bbolt.Tx, it item) error {
	if err := appendTo(tx, stateBucket).Put(idKey(it.id), it.encode()); err != nil || it.failed {
		return err
	}
	return appendTo(tx, dueBucket).Put(dueKey(it.Lane, it.next, it.id), nil)
}

// unschedule takes an entry out of its lane.
func unschedule(tx *bbolt.Tx, it item) error {
	return tx.Bucket(dueBucket).Delete(dueKey(it.Lane, it.next, it.id))
}

func remove(tx *bbolt.Tx, it item) error {
	if keys := tx.Bucket(keysBucket); parseIDKey(keys.Get([]byte(it.Key))) == it.id {
		if err := keys.Delete([]byte(it.Key)); err != nil {
			return err
		}
	}
	if err := tx.Bucket(stateBucket).Delete(idKey(it.id)); err != nil {
		return err
	}
	if err := deleteRequest(tx, it.id); err != nil {
		return err
	}
	return unschedule(tx, it)
}
