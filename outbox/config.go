package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox/internal/record"
)

// Config says how entries are stored and delivered. The zero value is ready to use.
type Config struct {
	// Client sends the requests, and is the place to add credentials and signatures. Whatever its
	// transport, an attempt is one request, behind a circuit breaker. Nil means a client on a
	// [steady.Transport].
	Client *http.Client

	// Retry says which failures are tried again, and when. The default is 6 attempts with full
	// jitter, from 2 s up to 5 min. A server's hint is waited for up to a day, so MaxRetryAfter
	// does not apply; nor do Budget, BufferBytes, SpoolBytes and Resumes. Unless Attempts is set, an entry that is
	// told to come back later, by a server that takes others meanwhile, is tried for up to a day.
	Retry steady.Retry

	// RetryFor keeps trying an entry for this long after its first attempt. Retry.Attempts then
	// has no limit by default, and Retry.MaxDelay is a 72nd of RetryFor, if that is over 5 min.
	// Zero means that only attempts count.
	RetryFor time.Duration

	// Pause is asked about each attempt that fails, with its response or its error. If it returns
	// a positive time the attempt is not spent, and the entries of that host and label wait so long.
	// It must not read the body. Nil means never.
	Pause func(*http.Response, error) time.Duration

	// KeyHeader carries the idempotency key. The default is "Idempotency-Key".
	// An entry keeps the header that it was enqueued with.
	KeyHeader string

	// Concurrency is the most requests in flight to one host: 8 by default, 1,000 at most.
	// If it is set, all hosts together may have eight times as many, or MaxInFlight.
	Concurrency int

	// MaxInFlight is the most requests in flight to all hosts together. Beyond eight times
	// Concurrency, one starts only in place of another that is slow to answer, so that hosts that
	// hang do not keep the others waiting. The default is 8,192 unless Concurrency is set.
	MaxInFlight int

	// Online reports whether there is a network. While there is none nothing is sent, and a request
	// that gets no response spends no attempt. It is called often and concurrently, so it should
	// read a flag and not probe. Nil means always.
	Online func(context.Context) bool

	// Timeout limits one request, upload included, in place of the transport's Timeout.Attempt.
	// The default is 30 s, and 1 s more for each 8 KiB of the body. Before it leaves, a request
	// may wait as long for a rate limit.
	Timeout time.Duration

	// MaxBodyBytes is the largest body that Enqueue takes: 16 MiB by default, 128 MiB at most.
	MaxBodyBytes int64

	// SealKeys are random AES keys of 16, 24 or 32 bytes. The first seals new entries with AES-GCM,
	// and any of them opens stored ones. With none, entries are stored in the clear, and a request
	// that has a credential is refused.
	SealKeys [][]byte

	// ExcerptBytes is how much of the body of a failed attempt's response is kept in the entry's
	// history: none by default, 4,096 at most. It is sealed if there are SealKeys.
	ExcerptBytes int

	// KeepFailed makes Run and Drain delete an entry this long after it failed. Zero means never.
	KeepFailed time.Duration

	// OnOutcome is told of each attempt and each change of state, once it is stored. It is called
	// concurrently, and holds up the entries of that host and label if it is slow. It may call any
	// method but Close, Run and Drain.
	OnOutcome func(context.Context, Outcome)

	// Access limits what is done to the storage. The default is FullAccess.
	Access Access
}

// Access is what an Outbox may do. A method that it does not allow returns [ErrReadOnly].
type Access int

// With ReadOnly or Manage, opening never creates or upgrades the storage, and no SealKeys are needed.
// If there is no outbox, the error matches [io/fs.ErrNotExist].
const (
	FullAccess Access = iota
	Manage            // read, replay and delete entries; store and send none
	ReadOnly          // read entries
)

const (
	defaultConcurrency = 8
	maxConcurrency     = 1000
	maxBodyLimit       = 128 << 20
	maxExcerpt         = 4096
	maxName            = 256 // of a group or a label
)

// Validate returns the error that opening an outbox with c would give for c itself.
func (c Config) Validate() error {
	for _, f := range []struct {
		name        string
		value, most int64
	}{
		{"Concurrency", int64(c.Concurrency), maxConcurrency},
		{"MaxInFlight", int64(c.MaxInFlight), 1 << 20},
		{"MaxBodyBytes", c.MaxBodyBytes, maxBodyLimit},
		{"ExcerptBytes", int64(c.ExcerptBytes), maxExcerpt},
		{"Access", int64(c.Access), int64(ReadOnly)},
	} {
		if f.value < 0 || f.value > f.most {
			return fmt.Errorf("outbox: %s is %d, and must be from 0 to %d", f.name, f.value, f.most)
		}
	}
	for name, d := range map[string]time.Duration{"Timeout": c.Timeout, "RetryFor": c.RetryFor, "KeepFailed": c.KeepFailed} {
		if d < 0 {
			return fmt.Errorf("outbox: %s is %v, and must not be negative", name, d)
		}
	}
	if err := (steady.Config{Default: steady.Policy{Retry: c.retry()}}).Validate(); err != nil {
		return fmt.Errorf("outbox: Retry: %w", err)
	}
	_, err := c.codec()
	return err
}

func (c Config) codec() (*record.Codec, error) {
	return record.NewCodec(cmp.Or(c.KeyHeader, "Idempotency-Key"), cmp.Or(c.MaxBodyBytes, 16<<20), c.SealKeys)
}

// Options are what is particular to one entry. The zero value is none.
type Options struct {
	// Group names entries that are delivered one at a time, in the order of their enqueueing,
	// whatever their hosts and labels. A Failed entry holds up its group until it is replayed
	// or deleted.
	Group string

	// Label says whose entry it is, such as a tenant's id. Entries can be found by it, the labels
	// of a host take turns, and an idempotency key is unique within its label.
	// Like Group, it is up to 256 bytes of text, and is never sealed.
	Label string

	NotBefore time.Time // of the first attempt
	Expires   time.Time // after it the entry is Failed, and not sent
}

func (o Options) validate() error {
	switch {
	case !isName(o.Group):
		return fmt.Errorf("outbox: Group must be at most %d bytes of UTF-8, without NUL", maxName)
	case !isName(o.Label):
		return fmt.Errorf("outbox: Label must be at most %d bytes of UTF-8, without NUL", maxName)
	case o.NotBefore.Year() > 9999 || o.Expires.Year() > 9999:
		return errors.New("outbox: NotBefore and Expires must be before the year 10000")
	case !o.Expires.IsZero() && !o.Expires.After(o.NotBefore):
		return errors.New("outbox: Expires must be after NotBefore")
	}
	return nil
}

func isName(s string) bool { return len(s) <= maxName && isText(s) }

func isText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }
