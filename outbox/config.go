package outbox

import (
	"context"
	"net/http"
	"time"

	"github.com/steady/steady"
)

// Config says how entries are stored and delivered. The zero value is ready to use.
type Config struct {
	// Client sends the requests, and is the place to add credentials. Whatever its transport, an
	// attempt is one request, behind a circuit breaker. Nil means a client on a [steady.Transport].
	Client *http.Client

	// Retry says which failures are tried again, and when. The default is 6 attempts with full
	// jitter, from 2 s up to 5 min. A server's hint is always waited for, so MaxRetryAfter does
	// not apply; nor do Budget, BufferBytes, SpoolBytes and Resumes.
	Retry steady.Retry

	// KeyHeader carries the idempotency key. The default is "Idempotency-Key".
	// An entry keeps the header that it was enqueued with.
	KeyHeader string

	// Concurrency is the most requests in flight to one host: 8 by default, 1,000 at most.
	// All hosts together may have eight times as many.
	Concurrency int

	// Online reports whether there is a network. While there is none nothing is sent, and a request
	// that gets no response spends no attempt. It is called often and concurrently, so it should
	// read a flag and not probe. Nil means always.
	Online func(context.Context) bool

	// Timeout limits one request, upload included, in place of the transport's Timeout.Attempt.
	// The default is 30 s. Before it leaves, a request may wait as long for a rate limit.
	Timeout time.Duration

	// MaxBodyBytes is the largest body that Enqueue takes: 16 MiB by default, 128 MiB at most.
	MaxBodyBytes int64

	// SealKeys are random AES keys of 16, 24 or 32 bytes. The first seals new entries with AES-GCM,
	// and any of them opens stored ones. With none, entries are stored in the clear, and a request
	// that has a credential is refused.
	SealKeys [][]byte

	// OnOutcome is told each outcome once it is stored. It is called concurrently, and holds up
	// deliveries to that host if it is slow. It may call any method but Close, Run and Drain.
	OnOutcome func(context.Context, Outcome)
}

// An Outcome is what came of trying to deliver an entry. Unless it was delivered, Entry.Status
// tells whether it will be tried again. Entry.Attempts has not grown if the request could not
// leave: there was no network, the breaker was open, or the sealing key was missing.
type Outcome struct {
	Entry      Entry
	Delivered  bool
	StatusCode int   // zero if there was no response
	Err        error // why there was no response
}
