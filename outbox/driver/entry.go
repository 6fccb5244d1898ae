package driver

import "time"

// MaxInline is the size past which a Store leaves Request out of an Entry, to be had from [Store.Payload].
const MaxInline = 64 << 10

// A Status is where an entry stands. The values are those of outbox.Status.
type Status int

// The statuses.
const (
	Pending    Status = iota + 1
	Processing        // claimed
	Failed
)

// A Lane is a line of entries, in the order in which they come due. What stops one entry of a lane
// is likely to stop them all, so they can wait without being touched. Its fields are UTF-8 without NUL.
type Lane struct {
	Host  string // in lower case, with no space or control character
	Label string
	Seal  string // the name of the key that seals the entries, in hexadecimal; empty for none

	// Partition stands for the name that steady.Config.Partition gave the request, in hexadecimal; empty for none.
	Partition string
}

// An Entry is a stored request. Its times are by the wall clock, to the microsecond.
type Entry struct {
	ID    int64 // positive, ascending, and never used again
	Lane  Lane
	Key   string // any bytes but control characters
	Group string

	// Request is opaque. It holds the body too, unless BodySize is positive: a large body is kept
	// apart, and read only when it is sent.
	Request  []byte
	BodySize int64

	Progress
	Status      Status
	CreatedAt   time.Time
	NextAttempt time.Time // zero if it has failed
	FailedAt    time.Time
	Expires     time.Time

	// These are worked out when the entry is read.
	Behind       int64  // the first entry of its group, if that is another
	BehindFailed bool   // that entry has failed
	LaneReason   string // see Store.Explain
	Damaged      bool   // the Store could not read all of it

	// Lease is the Store's own name for a claim.
	Lease int64
}

// Progress is the part of an entry that attempts change.
type Progress struct {
	Attempts     int
	FirstAttempt time.Time // by Store.Now
	Unanswered   bool      // a request may have gone out and not been answered
	Reason       string
	History      []Attempt
}

// An Attempt is one line of an entry's history.
type Attempt struct {
	At         time.Time     `json:"at"`
	Duration   time.Duration `json:"duration_ns"`
	StatusCode int           `json:"status_code,omitempty"`
	Reason     string        `json:"reason"`
	Excerpt    []byte        `json:"excerpt,omitempty"`
	Seal       string        `json:"seal,omitempty"` // the name of the key that seals Excerpt
}

// A NewEntry is a request to be stored. Its fields are those of an [Entry], but for these.
type NewEntry struct {
	Lane    Lane
	Key     string
	Group   string
	Request []byte
	Expires time.Time

	Body      []byte    // opaque; nil if Request holds it. Its length is the entry's BodySize.
	Unique    bool      // the key is the caller's
	NotBefore time.Time // by the wall clock
	Claim     bool      // claim the entry too, if it is ready and due

	// Method and URL are for people who read the storage itself. They hold no secret, and need not be kept.
	Method, URL string
}
