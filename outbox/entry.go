package outbox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/steady/steady/outbox/driver"
	"github.com/steady/steady/outbox/internal/filestore"
	"github.com/steady/steady/outbox/internal/record"
)

// An Entry describes a stored request. [Outbox.History] has its attempts.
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

	// URL has no user and no query, and for a sealed entry no path.
	// Both fields are empty for an entry whose sealing key is missing.
	Method, URL string

	Group, Label string
	Expires      time.Time
	Behind       string // the ID of the first entry of its group, if that is another
}

// An Attempt is one line of an entry's history.
type Attempt struct {
	At         time.Time
	Duration   time.Duration
	StatusCode int    // zero if there was no response
	Reason     string // as in Entry

	// Excerpt is the start of the response's body, in whatever bytes the server chose.
	// It is empty without Config.ExcerptBytes, or if its sealing key is missing.
	Excerpt string
}

// An Outcome is what came of trying to deliver an entry. Unless it was delivered, Entry.Status
// tells whether it will be tried again. Entry.Attempts has not grown if the request could not
// leave, as when there was no network or the breaker was open, or if Config.Pause spared it.
type Outcome struct {
	Entry      Entry
	Delivered  bool
	StatusCode int   // zero if there was no response
	Err        error // why there was no response

	// Response is nil if there was none, or if Send returned it to its caller. Its body can be read
	// until OnOutcome returns, and need not be closed. Past 1 MiB, reading fails with [ErrTooLarge].
	Response *http.Response
}

// A Status is where an entry stands. It is zero for an entry that was delivered, and so is gone.
type Status int

// The statuses of an entry.
const (
	Pending    Status = iota + 1 // waiting for its next attempt
	Processing                   // in flight, or about to be
	Failed                       // kept until Replay or Delete
)

// String returns the name of s in lower case.
func (s Status) String() string {
	switch s {
	case 0:
		return "delivered"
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
	ErrNotFound = driver.ErrNotFound
	// ErrInFlight is Replay's answer for an entry that is being sent.
	ErrInFlight = errors.New("outbox: the entry is in flight")
	// ErrQueued is Send's answer when the request is stored, and has no final response yet.
	ErrQueued = errors.New("outbox: the request is queued")
	// ErrKeyConflict is Enqueue's answer when a different request is stored under the same key and label.
	ErrKeyConflict = record.ErrKeyConflict
	// ErrCredential is Enqueue's answer to a request with a credential when nothing seals it.
	ErrCredential = record.ErrCredential
	// ErrTooLarge is Enqueue's answer to a request that passes a limit of size.
	ErrTooLarge = record.ErrTooLarge
	// ErrSealed means that an entry waits for a key that Config.SealKeys lacks.
	ErrSealed = record.ErrSealed
	// ErrExpired is the Outcome.Err of an entry that failed because its Expires passed.
	ErrExpired = errors.New("outbox: the entry has expired")
	// ErrReadOnly means that Config.Access does not allow the call.
	ErrReadOnly = errors.New("outbox: it was opened without the access for this")
	// ErrOldFormat means that the storage must be upgraded first, which only FullAccess does.
	ErrOldFormat = driver.ErrOldFormat
	// ErrClosed means that Close was called.
	ErrClosed = filestore.ErrClosed
	// ErrLocked is Open's answer when another process, or another Outbox, has the file open.
	ErrLocked = filestore.ErrLocked
)

type entryKey struct{}

// EntryFromContext returns the entry that a request belongs to, given the request's context. It is
// for the transport of Config.Client: to sign with the secret of the entry's label, say.
func EntryFromContext(ctx context.Context) (Entry, bool) {
	e, ok := ctx.Value(entryKey{}).(Entry)
	return e, ok
}

func formatID(id int64) string { return strconv.FormatInt(id, 10) }

// newEntry has all but the method and the URL.
func newEntry(stored driver.Entry) Entry {
	e := Entry{
		ID: formatID(stored.ID), Key: stored.Key, Status: Status(stored.Status), Attempts: stored.Attempts,
		CreatedAt: stored.CreatedAt, NextAttempt: stored.NextAttempt, FailedAt: stored.FailedAt, Expires: stored.Expires,
		Host: stored.Lane.Host, Label: stored.Lane.Label, Group: stored.Group, Reason: stored.Reason,
	}
	if stored.Behind != 0 {
		e.Behind = formatID(stored.Behind)
	}
	return e
}

// describe is a stored entry as programs see it, with what holds it up just now.
func (o *Outbox) describe(ctx context.Context, stored driver.Entry) Entry {
	e, canOpen := newEntry(stored), o.codec.CanOpen(stored.Lane.Seal)
	if stored.Request == nil && canOpen {
		stored.Request, _, _ = o.store.Payload(ctx, stored.ID) // failing that, the rest is still worth showing
	}
	e.Method, e.URL = o.codec.Describe(stored)
	switch {
	case e.Status != Pending:
	case stored.BehindFailed:
		e.Reason = "behind entry " + e.Behind + " of its group, which has failed"
	case stored.Behind != 0:
		e.Reason = "behind entry " + e.Behind + " of its group"
	case !canOpen && o.cfg.Access == FullAccess:
		e.Reason = ErrSealed.Error()
	case e.Reason != "":
	case !o.online(ctx):
		e.Reason = reasonOffline
	default:
		e.Reason = stored.LaneReason
	}
	return e
}
