package outbox

import (
	"errors"
	"fmt"
	"time"

	"github.com/steady/steady/outbox/internal/delivery"
	"github.com/steady/steady/outbox/internal/record"
)

// An Entry describes a stored request.
type Entry struct {
	ID  string // never used again in the same outbox
	Key string // the idempotency key, the same for every attempt

	Status   Status
	Attempts int // spent since it was enqueued or replayed

	CreatedAt   time.Time
	NextAttempt time.Time // zero once it has failed
	FailedAt    time.Time // zero unless it has failed

	Host   string // where it goes
	Reason string // why it is not delivered yet, such as "HTTP 503 Service Unavailable"
}

// A Status is where an entry stands. A delivered entry has none: it is gone.
type Status int

// The statuses of an entry.
const (
	Pending    Status = iota + 1 // waiting for its next attempt
	Processing                   // in flight
	Failed                       // kept until Replay or Delete
)

// String returns the name of s in lower case.
func (s Status) String() string {
	switch s {
	case Pending:
		return "pending"
	case Processing:
		return "processing"
	case Failed:
		return "failed"
	}
	return fmt.Sprintf("Status(%d)", int(s))
}

// Errors of both engines, to be found with [errors.Is].
var (
	// ErrNotFound means that the entry was delivered or deleted, or never was.
	ErrNotFound = errors.New("outbox: no such entry")
	// ErrInFlight is Replay's answer for an entry that is being sent.
	ErrInFlight = errors.New("outbox: the entry is in flight")
	// ErrKeyConflict is Enqueue's answer when a different request is stored under the same key.
	ErrKeyConflict = record.ErrKeyConflict
	// ErrCredential is Enqueue's answer to a request with a credential when nothing seals it.
	ErrCredential = record.ErrCredential
	// ErrTooLarge is Enqueue's answer to a request that passes a limit of size.
	ErrTooLarge = record.ErrTooLarge
	// ErrSealed means that an entry waits for a key that Config.SealKeys lacks.
	ErrSealed = record.ErrSealed
	// ErrClosed means that Close was called.
	ErrClosed = delivery.ErrClosed
)
