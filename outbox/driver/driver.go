// Package driver is what a storage engine implements to carry an outbox, as in database/sql/driver.
// Programs use package outbox, which decides what is sent and when. A [Store] only keeps entries.
package driver

import (
	"context"
	"errors"
	"time"
)

// Errors that a Store returns, alone or wrapped.
var (
	ErrNotFound  = errors.New("outbox: no such entry")
	ErrDamaged   = errors.New("outbox: the stored entry is damaged")
	ErrOldFormat = errors.New("the outbox has an older format, and must first be opened with full access")
)

// A Store keeps entries. It is safe for concurrent use, and a change is durable when its method returns.
//
// An entry is ready if it is Pending, and no entry of its group has a lower id. Only a ready entry is
// claimed. A claim lasts until it is settled, or until its process dies: the entry is then Pending
// and Unanswered.
type Store interface {
	// Now is the time by the clock that the schedule is kept in, which need not be the wall clock.
	Now() time.Time
	// OnDue is called once, before any other method. From then on the Store calls wake, under no
	// lock, whenever a change gives a lane a ready entry. A needless call does no harm.
	OnDue(wake func(Due))
	// Watch does the Store's upkeep until ctx ends, such as looking for what other processes store.
	// It runs for as long as outbox.Run does.
	Watch(ctx context.Context)
	// Outlive is given each error that outbox.Run meets, and reports whether Run should go on.
	Outlive(err error) bool

	// Add stores an entry, and returns it. If n is Unique, and so is a stored entry with the same
	// label and key, it returns that one instead, with added false.
	Add(ctx context.Context, n NewEntry) (e Entry, added bool, err error)
	// Lanes tells when the first ready entry of each lane is due.
	Lanes(ctx context.Context) ([]Due, error)
	// Claim claims, for each Want in turn, the ready entries of its lane that are first due,
	// and no later than by.
	Claim(ctx context.Context, by time.Time, wants []Want) ([]Claimed, error)
	// Settle ends claims, even if it fails, and sets the fields of each Result that are the Store's.
	Settle(ctx context.Context, results []*Result) error
	// Explain gives the entries of a lane a LaneReason for the time d, in place of any earlier one.
	Explain(ctx context.Context, lane Lane, reason string, d time.Duration) error
	// Expire fails up to limit Pending entries whose Expires has passed, and returns them.
	Expire(ctx context.Context, reason string, limit int) ([]Entry, error)

	// Get returns an entry, or ErrNotFound.
	Get(ctx context.Context, id int64) (Entry, error)
	// Payload returns an entry's Request, whatever its size, and its Body.
	Payload(ctx context.Context, id int64) (request, body []byte, err error)
	// Find returns the first limit entries after a position that match f.
	Find(ctx context.Context, f Filter, after Position, limit int) ([]Entry, error)
	// Count counts the entries that match f.
	Count(ctx context.Context, f Filter) (int, error)
	// Stats takes no longer for many entries than for few.
	Stats(ctx context.Context) (Stats, error)

	// Replay makes entries due now, and clears their Attempts, FirstAttempt, Reason, and an Expires
	// that has passed. It leaves alone those that are claimed or, unless only is zero, have another
	// status. It returns the lane of each entry that it changed.
	Replay(ctx context.Context, ids []int64, only Status) ([]Lane, error)
	// Delete drops entries, but not, unless only is zero, those with another status. It returns how many.
	Delete(ctx context.Context, ids []int64, only Status) (int, error)

	// Close is called once, when no claim is left.
	Close() error
}

// A Due is a time, by [Store.Now], at which a lane has an entry to send.
type Due struct {
	Lane Lane
	At   time.Time
}

// A Want asks for up to N entries of a lane.
type Want struct {
	Lane Lane
	N    int
}

// Claimed is the answer to a Want.
type Claimed struct {
	Entries []Entry
	Next    time.Time // when to ask again, by Store.Now; zero if the lane has no other ready entry
}

// An Action is what becomes of a claimed entry.
type Action int

// The actions. Reschedule and Fail store the entry's Progress.
const (
	Release    Action = iota // leave it as it was before the claim
	Remove                   // drop it, even if the claim has lapsed
	Reschedule               // make it due after Result.Wait
	Fail                     // make it Failed
)

// A Result is the end of a claim.
type Result struct {
	// Entry is the entry as it was claimed, with its new Progress.
	// The Store sets its Status, NextAttempt and FailedAt.
	Entry  Entry
	Action Action
	Wait   time.Duration

	// Lost is set by the Store if the entry was deleted or taken over, and so was not written.
	Lost bool
}

// A Filter matches the entries that match each of its fields that is not zero.
type Filter struct {
	Status        Status
	Host, Label   string
	CreatedAfter  time.Time
	CreatedBefore time.Time
	FailedBefore  time.Time // set only with the status Failed
}

// A Position is a place in the order of entries: by CreatedAt, and then by ID. Zero is the start.
type Position struct {
	CreatedAt time.Time
	ID        int64
}

// Stats has the fields of outbox.Stats.
type Stats struct {
	Pending, Processing, Failed int
	Oldest, OldestFailed        time.Time
}
