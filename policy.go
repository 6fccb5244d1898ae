package steady

import (
	"cmp"
	"net/http"
	"slices"
	"time"
)

// Off turns a numeric field of a [Policy] off. Each field says what that
// removes; one that says nothing refuses it.
const Off = -1

// Policy says how calls are made. A zero field inherits: its value comes from
// the first that sets it of [WithPolicy], the most specific entry of
// [Config.Hosts], [Config.Default] and the built-in default.
type Policy struct {
	Retry       Retry
	Timeout     Timeout
	Breaker     Breaker
	Idempotency Idempotency
	Limit       Limit
	Hedge       Hedge

	// Fallbacks are other origins that serve the same API, in order, such as
	// "https://eu.example.com". Credentials go along, so [Config.Default] may
	// have none, and http may not follow https. An origin with no host entry of
	// its own takes this policy's Breaker and Limit. Nil inherits; empty is none.
	Fallbacks []string
}

// Retry says what is tried again, and when.
type Retry struct {
	// Attempts includes the first. The default is 6. With 1 or Off a request
	// is sent once, and net/http's own replays are stopped too.
	Attempts int

	// The wait before retry n is BaseDelay × Multiplier^(n-1), capped at
	// MaxDelay and then jittered. The defaults are 200 ms, 2 and 10 s.
	// Off removes the wait for BaseDelay, and the cap for MaxDelay.
	BaseDelay, MaxDelay time.Duration
	Multiplier          float64
	Jitter              Jitter

	// Statuses replaces the set that is retried: 408, 425, 429, and 5xx but
	// 501, 505 and 511. Nil inherits; empty is none.
	Statuses []int

	// MaxRetryAfter is the longest hint that is waited for; after a longer one
	// the call returns at once. The default is 60 s. Off waits for up to a day.
	MaxRetryAfter time.Duration

	// Budget is the retries that a host earns with each success. Only retries
	// that do not end in success are charged, and not those of a 429 or of a
	// breaker's probe. The default is 0.3. Off removes
	// the limit.
	Budget float64

	// A request body with no GetBody that cannot seek is recorded as it is
	// sent: BufferBytes in memory (default 4 MiB), then SpoolBytes more in a
	// temporary file (default none). A longer one is sent once. Off keeps none.
	BufferBytes int64
	SpoolBytes  int64

	// Resumes is the most times in a row that a broken download is resumed
	// without progress. The default is 5, or Off where Attempts is 1. Off never
	// resumes.
	Resumes int

	// Classify sees each attempt's response or error, and may overrule the
	// status and the server on whether to retry. It cannot make a request safe
	// to send again, and does not change what the breaker counts. It may read
	// the body: what it reads is kept in memory, and the caller gets it too.
	Classify func(*http.Response, error) Verdict
}

// Jitter is how a wait is randomised. Zero inherits.
type Jitter int

// The kinds of jitter, for a capped exponential delay d.
const (
	FullJitter         Jitter = iota + 1 // from 0 to d; the default
	EqualJitter                          // from d/2 to d
	DecorrelatedJitter                   // from BaseDelay to three times the last wait
	NoJitter                             // d
)

// Verdict is the answer of [Retry.Classify].
type Verdict int

// The verdicts.
const (
	VerdictDefault Verdict = iota // as if there were no Classify
	VerdictRetry
	VerdictStop
)

// Timeout bounds the parts of a call. By default only the caller's context
// does. Off removes an inherited timeout.
type Timeout struct {
	Attempt time.Duration // one attempt, until its response headers
	Total   time.Duration // all attempts and waits, until the final response headers
	Idle    time.Duration // one blocked Read of the response body
}

// Breaker stops calls to a host that is failing. With Failures and Cooldown
// set, and nothing else, it is the textbook breaker.
type Breaker struct {
	// Failures is how many failed attempts in a row open it. The default
	// adapts: 5 on a healthy host, more on one that is flaky by nature. Off
	// removes the breaker.
	Failures int

	// Cooldown is the time from a failure to the next probe. It doubles with
	// each failed probe up to MaxCooldown, which Off removes. By default it
	// runs from 100 ms to 1 s, jittered, and ends early under traffic. A
	// Cooldown that is set is never cut short, and grows only if MaxCooldown is set.
	Cooldown, MaxCooldown time.Duration

	// Hold is how long after it opens calls wait for a probe's verdict. With
	// Off they fail at once. The default is 6 s, or Off in the textbook breaker.
	Hold time.Duration
}

// Idempotency says how a request whose method is not idempotent, such as a
// POST or a PATCH, is made safe to send again.
type Idempotency struct {
	Mode   KeyMode
	Header string // default "Idempotency-Key"

	// NewKey makes one call's key; by default a random UUID. If it returns ""
	// the call has no key. It must not change the request or read its body.
	NewKey func(*http.Request) string
}

// KeyMode says when a request that may have run is sent again. In every mode,
// one that provably did not run is. Zero inherits.
type KeyMode int

// The modes.
const (
	InjectKey KeyMode = iota + 1 // add a key unless the caller did, and resend under it; the default
	CallerKey                    // add none, and resend only under the caller's
	NoKey                        // add none, and never resend: for hosts that ignore keys
)

// Limit bounds the requests to a host. Calls wait their turn, oldest first; one
// that cannot be admitted in time fails with [ErrRateLimited].
type Limit struct {
	// Rate is requests a second. Set or not, calls also slow down to a limit
	// learned from 429s and pause for a spent quota. Off removes all three.
	Rate float64

	// Burst is how many requests may go at once under Rate. The default is 1.
	Burst int

	// Concurrent is the most requests in flight, each until its response body
	// ends or is closed. The default, like Off, is no limit.
	Concurrent int
}

// Hedge sends extra copies of a slow idempotent request, and takes the first
// good answer. Copies add at most 5% to a host's load, beyond a reserve of 10.
// They do not count as [Retry.Attempts].
type Hedge struct {
	Max   int           // extra copies of one attempt; the default, like Off, is none
	Delay time.Duration // before each copy; by default the host's 96th percentile
}

var builtIn = Policy{
	Retry: Retry{
		Attempts:      6,
		BaseDelay:     200 * time.Millisecond,
		MaxDelay:      10 * time.Second,
		Multiplier:    2,
		Jitter:        FullJitter,
		MaxRetryAfter: time.Minute,
		Budget:        0.3,
		BufferBytes:   4 << 20,
		Resumes:       5,
	},
	Breaker:     Breaker{MaxCooldown: time.Second, Hold: 6 * time.Second},
	Idempotency: Idempotency{Mode: InjectKey, Header: "Idempotency-Key", NewKey: newUUID},
	Limit:       Limit{Burst: 1},
}

// over fills the unset fields of p from q.
func (p Policy) over(q Policy) Policy {
	inherit(&p.Retry.Attempts, q.Retry.Attempts)
	inherit(&p.Retry.BaseDelay, q.Retry.BaseDelay)
	inherit(&p.Retry.MaxDelay, q.Retry.MaxDelay)
	inherit(&p.Retry.Multiplier, q.Retry.Multiplier)
	inherit(&p.Retry.Jitter, q.Retry.Jitter)
	inherit(&p.Retry.MaxRetryAfter, q.Retry.MaxRetryAfter)
	inherit(&p.Retry.Budget, q.Retry.Budget)
	inherit(&p.Retry.BufferBytes, q.Retry.BufferBytes)
	inherit(&p.Retry.SpoolBytes, q.Retry.SpoolBytes)
	inherit(&p.Retry.Resumes, q.Retry.Resumes)
	inherit(&p.Timeout.Attempt, q.Timeout.Attempt)
	inherit(&p.Timeout.Total, q.Timeout.Total)
	inherit(&p.Timeout.Idle, q.Timeout.Idle)
	inherit(&p.Breaker.Failures, q.Breaker.Failures)
	inherit(&p.Breaker.Cooldown, q.Breaker.Cooldown)
	inherit(&p.Breaker.MaxCooldown, q.Breaker.MaxCooldown)
	inherit(&p.Breaker.Hold, q.Breaker.Hold)
	inherit(&p.Idempotency.Mode, q.Idempotency.Mode)
	inherit(&p.Idempotency.Header, q.Idempotency.Header)
	inherit(&p.Limit.Rate, q.Limit.Rate)
	inherit(&p.Limit.Burst, q.Limit.Burst)
	inherit(&p.Limit.Concurrent, q.Limit.Concurrent)
	inherit(&p.Hedge.Max, q.Hedge.Max)
	inherit(&p.Hedge.Delay, q.Hedge.Delay)
	if p.Retry.Statuses == nil {
		p.Retry.Statuses = q.Retry.Statuses
	}
	if p.Retry.Classify == nil {
		p.Retry.Classify = q.Retry.Classify
	}
	if p.Idempotency.NewKey == nil {
		p.Idempotency.NewKey = q.Idempotency.NewKey
	}
	if p.Fallbacks == nil {
		p.Fallbacks = q.Fallbacks
	}
	return p
}

func inherit[T comparable](field *T, from T) { *field = cmp.Or(*field, from) }

// withDefaults fills what is still unset. Some defaults follow other fields.
func (p Policy) withDefaults() Policy {
	if p.Retry.Attempts == 1 || p.Retry.Attempts == Off {
		p.Retry.Attempts = 1
		inherit(&p.Retry.Resumes, Off)
	}
	if p.Retry.MaxRetryAfter == Off {
		p.Retry.MaxRetryAfter = 24 * time.Hour // an absurd hint must not hang a call
	}
	inherit(&p.Retry.MaxDelay, max(p.Retry.BaseDelay, builtIn.Retry.MaxDelay))
	inherit(&p.Breaker.MaxCooldown, p.Breaker.Cooldown)
	if p.Breaker.Failures > 0 && p.Breaker.Cooldown > 0 {
		inherit(&p.Breaker.Hold, Off)
	}
	p = p.over(builtIn)
	p.Idempotency.Header = http.CanonicalHeaderKey(p.Idempotency.Header)
	return p
}

// clone keeps later changes to the user's slices away from running calls.
func (p Policy) clone() Policy {
	p.Retry.Statuses = slices.Clone(p.Retry.Statuses)
	p.Fallbacks = slices.Clone(p.Fallbacks)
	return p
}
