package steady

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"reflect"
	"slices"
	"time"

	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/secret"
)

// Off turns a numeric field of a [Policy] off. Each field says what that
// removes; one that says nothing refuses it.
const Off = -1

// Policy says how calls are made. A zero field inherits: its value comes from
// the first that sets it of [Config.Override], [WithPolicy], the most specific
// entry of [Config.Routes], the most specific of [Config.Hosts], [Config.Default]
// and the built-in default.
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

	Priority Priority
}

// Priority orders the calls that wait for a host: a higher one goes first, and a
// full queue sheds its lowest. Zero inherits.
type Priority int

// The priorities.
const (
	LowPriority    Priority = iota + 1
	NormalPriority          // the default
	HighPriority
)

// Retry says what is tried again, and when.
type Retry struct {
	// Attempts includes the first. With 1 or Off a request is sent once, and
	// net/http's own replays are stopped too. The default is 6, and adapts: retries
	// that never pay are dropped, and a request that only reads, or has not run, is
	// not charged in full for probing an outage or a rate limit.
	Attempts int

	// The wait before retry n is BaseDelay × Multiplier^(n-1), capped at
	// MaxDelay and then jittered. The defaults are 200 ms, 2 and 10 s.
	// After a rate limit with no hint, BaseDelay's is 1 s. Off removes the wait
	// for BaseDelay, and the cap for MaxDelay.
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
	// that do not end in success are charged, and not those of a rate limit or of a
	// breaker's probe. The default is 0.3, and also spares those that pacing or the
	// breaker bounds. Off removes the limit.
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

	// RefetchBytes is the size up to which the body of a response that cannot be
	// resumed is read before the call returns, so that one that breaks can be fetched
	// again. The default, like Off, is none.
	RefetchBytes int64

	// Classify sees each attempt's response or error, and may overrule the
	// status and the server with a [Verdict]. It cannot make a request safe to
	// send again. It may read the body, up to 8 MiB and for 10 s: the caller
	// still gets all of it.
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
	VerdictDefault   Verdict = iota // as if there were no Classify
	VerdictRetry                    // retry, and count it as its status does
	VerdictStop                     // do not retry, or pace
	VerdictThrottled                // treat as a 429: retry, and pace
	VerdictFailed                   // treat as a 500: retry, and tell the breaker
)

// Timeout bounds the parts of a call. By default only the caller's context
// does. Off removes an inherited timeout.
type Timeout struct {
	Attempt time.Duration // one attempt, until its response headers
	Total   time.Duration // all attempts and waits, until the final response headers
	Idle    time.Duration // one blocked Read of the response body, or an upload that the network does not move
}

// Breaker stops calls to a host that is failing. With Failures and Cooldown
// set, and nothing else, it is the textbook breaker.
//
// A route or a call that sets any field but Hold gets a breaker of its own.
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
	// With none of Failures, Cooldown and Hold set, a pool of workers is held for
	// the whole outage of a host that answered lately, each call for up to 60 s.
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
	ReadOnly                     // the request only reads, as in GraphQL or search: add none, always resend, and allow hedges
)

// Limit bounds the requests to a host. Calls wait their turn, by [Priority] and
// then oldest first; one that cannot be admitted in time fails with [ErrRateLimited].
//
// A limit that a route or a call sets counts only its own requests, which also
// count against the host's. So a route can only tighten its host's limit. A call
// may also raise it, for its own requests.
type Limit struct {
	// Rate is requests a second. Set or not, calls also slow down to a limit
	// learned from 429s and pause for a spent quota. Off removes all three.
	Rate float64

	// Burst is how many requests may go at once under Rate or FleetRate. The default is 1.
	Burst int

	// Concurrent is the most requests in flight, each until its response body
	// ends or is closed. The default, like Off, is no limit.
	Concurrent int

	// FleetRate is requests a second, for all processes that share the
	// [Transport.Limiter]. The default, like Off, is no limit.
	FleetRate float64

	// MaxWait is the longest wait for a limit, set or learned. By default, and with
	// Off, a call may wait until its deadline.
	MaxWait time.Duration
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
	Priority:    NormalPriority,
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
	inherit(&p.Retry.RefetchBytes, q.Retry.RefetchBytes)
	inherit(&p.Timeout.Attempt, q.Timeout.Attempt)
	inherit(&p.Timeout.Total, q.Timeout.Total)
	inherit(&p.Timeout.Idle, q.Timeout.Idle)
	inherit(&p.Breaker.Failures, q.Breaker.Failures)
	inherit(&p.Breaker.Cooldown, q.Breaker.Cooldown)
	inherit(&p.Breaker.MaxCooldown, q.Breaker.MaxCooldown)
	inherit(&p.Breaker.Hold, q.Breaker.Hold)
	inherit(&p.Idempotency.Mode, q.Idempotency.Mode)
	inherit(&p.Idempotency.Header, q.Idempotency.Header)
	p.Limit = p.Limit.over(q.Limit)
	inherit(&p.Priority, q.Priority)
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

func (l Limit) over(q Limit) Limit {
	inherit(&l.Rate, q.Rate)
	inherit(&l.Burst, q.Burst)
	inherit(&l.Concurrent, q.Concurrent)
	inherit(&l.FleetRate, q.FleetRate)
	inherit(&l.MaxWait, q.MaxWait)
	return l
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

// A policyField is one field of a Policy, at any depth.
type policyField struct {
	name  string // such as "Retry.Attempts"
	index []int
}

var policyFields = func() (all []policyField) {
	for _, group := range reflect.VisibleFields(reflect.TypeFor[Policy]()) {
		if group.Type.Kind() != reflect.Struct {
			all = append(all, policyField{group.Name, group.Index})
			continue
		}
		for _, f := range reflect.VisibleFields(group.Type) {
			all = append(all, policyField{group.Name + "." + f.Name, slices.Concat(group.Index, f.Index)})
		}
	}
	return all
}()

func (f policyField) of(p *Policy) reflect.Value {
	return reflect.ValueOf(p).Elem().FieldByIndex(f.index)
}
func (f policyField) isSet(p *Policy) bool { return !f.of(p).IsZero() }

func (f policyField) format(p *Policy) string {
	v := f.of(p)
	switch {
	case v.IsZero():
		return "unset"
	case v.Kind() == reflect.Func:
		return "a function"
	case v.CanInt() && v.Int() == Off, v.CanFloat() && v.Float() == Off:
		return "Off"
	case constantNames[v.Type()] != nil:
		return constantNames[v.Type()][v.Int()-1]
	}
	return fmt.Sprint(v)
}

var constantNames = map[reflect.Type][]string{
	reflect.TypeFor[Jitter]():   {"FullJitter", "EqualJitter", "DecorrelatedJitter", "NoJitter"},
	reflect.TypeFor[KeyMode]():  {"InjectKey", "CallerKey", "NoKey", "ReadOnly"},
	reflect.TypeFor[Priority](): {"LowPriority", "NormalPriority", "HighPriority"},
}

// validate returns the first fault in p, naming the field and what it allows.
func (p Policy) validate() error {
	r, b := p.Retry, p.Breaker
	_, badFallbacks := parseFallbacks(p.Fallbacks)
	return cmp.Or(
		positiveOrOff("Retry.Attempts", r.Attempts),
		positiveOrOff("Retry.BaseDelay", r.BaseDelay),
		positiveOrOff("Retry.MaxDelay", r.MaxDelay),
		allow(r.MaxDelay <= 0 || r.MaxDelay >= r.BaseDelay,
			"Retry.MaxDelay", r.MaxDelay, "at least BaseDelay ("+r.BaseDelay.String()+"), or Off"),
		allow(r.Multiplier == 0 || r.Multiplier >= 1 && finite(r.Multiplier),
			"Retry.Multiplier", r.Multiplier, "a number of at least 1"),
		allow(r.Jitter >= 0 && r.Jitter <= NoJitter,
			"Retry.Jitter", r.Jitter, "FullJitter, EqualJitter, DecorrelatedJitter or NoJitter"),
		allow(!slices.ContainsFunc(r.Statuses, func(s int) bool { return s < 200 || s > 599 }),
			"Retry.Statuses", r.Statuses, "statuses from 200 to 599"),
		positiveOrOff("Retry.MaxRetryAfter", r.MaxRetryAfter),
		positiveOrOff("Retry.Budget", r.Budget),
		positiveOrOff("Retry.BufferBytes", r.BufferBytes),
		positiveOrOff("Retry.SpoolBytes", r.SpoolBytes),
		positiveOrOff("Retry.Resumes", r.Resumes),
		positiveOrOff("Retry.RefetchBytes", r.RefetchBytes),
		positiveOrOff("Timeout.Attempt", p.Timeout.Attempt),
		positiveOrOff("Timeout.Total", p.Timeout.Total),
		positiveOrOff("Timeout.Idle", p.Timeout.Idle),
		positiveOrOff("Breaker.Failures", b.Failures),
		positive("Breaker.Cooldown", b.Cooldown),
		positiveOrOff("Breaker.MaxCooldown", b.MaxCooldown),
		allow(b.MaxCooldown <= 0 || b.MaxCooldown >= b.Cooldown,
			"Breaker.MaxCooldown", b.MaxCooldown, "at least Cooldown ("+b.Cooldown.String()+"), or Off"),
		positiveOrOff("Breaker.Hold", b.Hold),
		allow(p.Idempotency.Mode >= 0 && p.Idempotency.Mode <= ReadOnly,
			"Idempotency.Mode", p.Idempotency.Mode, "InjectKey, CallerKey, NoKey or ReadOnly"),
		allow(p.Idempotency.Header == "" || httpx.IsToken(p.Idempotency.Header),
			"Idempotency.Header", fmt.Sprintf("%q", p.Idempotency.Header), `a header name, such as "Idempotency-Key"`),
		positiveOrOff("Limit.Rate", p.Limit.Rate),
		positive("Limit.Burst", p.Limit.Burst),
		positiveOrOff("Limit.Concurrent", p.Limit.Concurrent),
		positiveOrOff("Limit.FleetRate", p.Limit.FleetRate),
		positiveOrOff("Limit.MaxWait", p.Limit.MaxWait),
		allow(p.Priority >= 0 && p.Priority <= HighPriority, "Priority", p.Priority, "LowPriority, NormalPriority or HighPriority"),
		positiveOrOff("Hedge.Max", p.Hedge.Max),
		positive("Hedge.Delay", p.Hedge.Delay),
		badFallbacks,
	)
}

type number interface {
	int | int64 | float64 | time.Duration
}

func positiveOrOff[T number](field string, v T) error {
	return allow(v == Off || v >= 0 && finite(float64(v)), field, v, "a positive value, or Off")
}

func positive[T number](field string, v T) error {
	if v == Off {
		return allow(false, field, "Off", "a positive value")
	}
	return allow(v >= 0, field, v, "a positive value")
}

func allow[T any](ok bool, field string, v T, want string) error {
	if ok {
		return nil
	}
	return fieldError{field, fmt.Sprintf("is %v: want %s", v, want)}
}

// A fieldError is a fault in one field of a Policy.
type fieldError struct{ field, fault string }

func (e fieldError) Error() string { return e.field + " " + e.fault }

func finite(f float64) bool { return !math.IsInf(f, 0) }

var errDowngrade = fieldError{"Fallbacks", "go from https to http, which would send credentials in the clear: want https origins"}

func parseFallbacks(list []string) ([]httpx.Origin, error) {
	var origins []httpx.Origin
	for _, s := range list {
		o, ok := httpx.ParseOrigin(s)
		if !ok {
			return nil, fieldError{"Fallbacks", fmt.Sprintf(
				`entry is %q: want an origin with no user, path or query, such as "https://eu.example.com"`, secret.HideURL(s))}
		}
		if len(origins) > 0 && origins[len(origins)-1].Scheme == "https" && o.Scheme == "http" {
			return nil, errDowngrade
		}
		origins = append(origins, o)
	}
	return origins, nil
}

func downgrades(scheme string, fallbacks []httpx.Origin) bool {
	return scheme == "https" && slices.ContainsFunc(fallbacks, func(o httpx.Origin) bool { return o.Scheme == "http" })
}
