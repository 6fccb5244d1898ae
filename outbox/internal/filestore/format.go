package filestore

import (
	"bytes"
	"encoding/binary"
	"strings"
	"time"

	"github.com/steady/steady/outbox/driver"
	"github.com/steady/steady/outbox/internal/record"
)

// format is the version that this release writes. It reads every earlier one.
const format = 2

// The file is these buckets. Ids and times in keys are 8 bytes, big-endian. Values are made of the
// fields of package record. A request is apart from its state, so a retry rewrites no body.
//
// Format 2 adds the last four, and optional fields at the end of a state and of a request's head.
var (
	metaBucket     = []byte("steady-outbox") // the keys below; its sequence is the last id
	stateBucket    = []byte("state")         // id: state
	requestsBucket = []byte("requests")      // id: summed head, then the request; or a bucket of that and bodyKey
	dueBucket      = []byte("due")           // lane, 0, time, id: nothing; for entries that are ready
	keysBucket     = []byte("keys")          // see uniqueKey: id
	groupsBucket   = []byte("groups")        // group, 0, id: nothing
	expiryBucket   = []byte("expiry")        // time, id: nothing; for entries that have not failed
	searchBucket   = []byte("search")        // see searchKey
	reasonsBucket  = []byte("reasons")       // lane: summed end and reason

	buckets = [][]byte{
		metaBucket, stateBucket, requestsBucket, dueBucket, keysBucket, groupsBucket, expiryBucket, searchBucket, reasonsBucket,
	}

	formatKey  = []byte("format")  // the version, in decimal
	clockKey   = []byte("clock")   // summed reading and skew
	unsureKey  = []byte("unsure")  // the last id that may have been in flight at a crash
	indexedKey = []byte("indexed") // see indexed

	bodyKey = []byte("body")
)

// state is the part of an entry that changes. Times are in microseconds.
type state struct {
	driver.Progress
	created  int64
	next     int64 // by the outbox's clock
	failed   bool
	failedAt int64
	blocked  bool // it is not the first of its group
	expires  int64
}

// head is the part of an entry that never changes, but for its request.
type head struct {
	lane       driver.Lane
	key, group string
	bodySize   int64
}

const (
	unansweredFlag = 1 << iota
	failedFlag
	blockedFlag
)

func flag(set bool, bit int64) int64 {
	if set {
		return bit
	}
	return 0
}

func appendInts(b []byte, values ...int64) []byte {
	for _, n := range values {
		b = binary.AppendVarint(b, n)
	}
	return b
}

// micros and fromMicros keep the zero time as zero.
func micros(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return max(t.UnixMicro(), 1)
}

func fromMicros(n int64) time.Time {
	if n == 0 {
		return time.Time{}
	}
	return time.UnixMicro(n)
}

// encode gives a state that uses nothing of format 2 the bytes of format 1.
func (s state) encode() []byte {
	flags := flag(s.Unanswered, unansweredFlag) | flag(s.failed, failedFlag) | flag(s.blocked, blockedFlag)
	b := appendInts(make([]byte, 0, 48+len(s.Reason)), flags, int64(s.Attempts), s.created, s.next, s.failedAt)
	b = record.AppendField(b, s.Reason)
	if s.expires != 0 || !s.FirstAttempt.IsZero() || len(s.History) > 0 {
		b = appendInts(b, s.expires, micros(s.FirstAttempt), int64(len(s.History)))
		for _, a := range s.History {
			b = appendInts(b, micros(a.At), int64(a.Duration), int64(a.StatusCode))
			b = record.AppendField(record.AppendField(record.AppendField(b, a.Reason), a.Excerpt), a.Seal)
		}
	}
	return record.AppendSum(b)
}

func decodeState(b []byte) (s state, err error) {
	r := record.NewSummedReader(b)
	flags := r.Int()
	s.Unanswered, s.failed, s.blocked = flags&unansweredFlag != 0, flags&failedFlag != 0, flags&blockedFlag != 0
	s.Attempts, s.created, s.next, s.failedAt, s.Reason = int(r.Int()), r.Int(), r.Int(), r.Int(), r.Text()
	if r.More() {
		s.expires, s.FirstAttempt = r.Int(), fromMicros(r.Int())
		for range r.Count() {
			s.History = append(s.History, driver.Attempt{
				At: fromMicros(r.Int()), Duration: time.Duration(r.Int()), StatusCode: int(r.Int()),
				Reason: r.Text(), Excerpt: bytes.Clone(r.Bytes()), Seal: r.Text(),
			})
		}
	}
	return s, r.Err()
}

func encodeRequest(h head, request []byte) []byte {
	b := record.AppendField(record.AppendField(nil, laneName(h.lane)), h.key)
	if h.group != "" || h.bodySize != 0 {
		b = appendInts(record.AppendField(b, h.group), h.bodySize)
	}
	return record.AppendField(record.AppendField(nil, record.AppendSum(b)), request)
}

// decodeRequest does not touch the request, which has a sum or a seal of its own.
func decodeRequest(b []byte) (h head, request []byte, err error) {
	outer := record.NewReader(b)
	r := record.NewSummedReader(outer.Bytes())
	h = head{lane: parseLane(r.Text()), key: r.Text()}
	if r.More() {
		h.group, h.bodySize = r.Text(), r.Int()
	}
	if r.Err() != nil {
		return head{}, nil, r.Err()
	}
	request = outer.Bytes()
	return h, request, outer.Err()
}

// laneName is the host, and then those of these that it has: a space and the seal, byte 2 and the
// partition, byte 1 and the label.
func laneName(l driver.Lane) string {
	name := l.Host
	if l.Seal != "" {
		name += " " + l.Seal
	}
	if l.Partition != "" {
		name += "\x02" + l.Partition
	}
	if l.Label != "" {
		name += "\x01" + l.Label
	}
	return name
}

func parseLane(name string) (l driver.Lane) {
	name, l.Label, _ = strings.Cut(name, "\x01")
	name, l.Partition, _ = strings.Cut(name, "\x02")
	l.Host, l.Seal, _ = strings.Cut(name, " ")
	return l
}

// uniqueKey is the caller's idempotency key, after its label if it has one.
func uniqueKey(label, key string) []byte {
	if label == "" {
		return []byte(key)
	}
	return []byte(label + "\x00" + key)
}

func appendNumber(b []byte, n int64) []byte { return binary.BigEndian.AppendUint64(b, uint64(n)) }

func idKey(id int64) []byte { return appendNumber(nil, id) }

// idOf returns the id that ends a key. For a damaged key that is zero, which is no entry's id.
func idOf(k []byte) int64 {
	if len(k) < 8 {
		return 0
	}
	return int64(binary.BigEndian.Uint64(k[len(k)-8:]))
}

// timeOf returns the time that comes before the id.
func timeOf(k []byte) int64 { return idOf(k[:max(len(k)-8, 0)]) }

func namePrefix(name string) []byte { return append(append(make([]byte, 0, len(name)+18), name...), 0) }

func dueKey(lane driver.Lane, next, id int64) []byte {
	return appendNumber(appendNumber(namePrefix(laneName(lane)), next), id)
}

func groupKey(group string, id int64) []byte { return appendNumber(namePrefix(group), id) }
