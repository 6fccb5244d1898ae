package steady

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/breaker"
	"github.com/steady/steady/internal/host"
	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/pool/conns"
)

// Event is one step in a call, for [Transport.Observe]. It holds no request's
// path, query, header or body. Fields that do not apply to its Kind are zero.
type Event struct {
	Kind      EventKind
	Host      string // the origin, such as "https://api.example.com"
	Partition string // as in [HostStats]
	Route     string // the key of [Config.Routes] that the call matched, if any
	Method    string
	Attempt   int   // requests that the call has sent so far
	Status    int   // of the last response, if the last attempt had one
	Err       error // of the last attempt, or of the call for EventStop and EventCall
	Reason    Reason
	Wait      time.Duration
	Took      time.Duration // for EventAttempt and EventCall: the time to the response headers
	Breaker   BreakerState  // for EventBreaker: the new state

	// Address is the IP address and port of the last attempt, or of its proxy. It is known
	// for a host's first calls, for retries and hedges, and for some seconds after any
	// failure. A call to a healthy host is not traced, and has none.
	Address string
}

// EventKind says what happened. More kinds may be added.
type EventKind string

// The kinds of event.
const (
	EventAttempt EventKind = "attempt" // a request ended; Reason is set if it failed
	EventRetry   EventKind = "retry"   // another attempt follows, for Reason, after Wait
	EventWait    EventKind = "wait"    // the call was held back for Wait, by Reason
	EventStop    EventKind = "stop"    // the call gave up, for Reason
	EventBreaker EventKind = "breaker" // the host's breaker moved
	EventHedge   EventKind = "hedge"   // an extra copy left, after Wait
	EventResume  EventKind = "resume"  // a download that broke with Err goes on, after Wait
	EventCall    EventKind = "call"    // the call ended, after Took; Reason is set if it gave up

	EventThrottled   EventKind = "throttled"   // the host's calls began to be paced or paused, for Reason
	EventUnthrottled EventKind = "unthrottled" // that has ended
	EventLimiter     EventKind = "limiter"     // the [Limiter] failed with Err, or is back if Err is nil
	EventSetAside    EventKind = "set_aside"   // Address has failed, and gets no new connection for Wait
)

// Reason is a word from a small set, fit for a metric's label. More may be added.
type Reason string

// Why an attempt failed. A call may also stop for the last two.
const (
	ReasonStatus    Reason = "status"     // the response's status
	ReasonRateLimit Reason = "rate_limit" // the server's rate limit
	ReasonNetwork   Reason = "network"
	ReasonTimeout   Reason = "timeout"
	ReasonCanceled  Reason = "canceled"  // the caller's context ended
	ReasonPermanent Reason = "permanent" // another attempt would not help
)

// Why a call waits, or stops because it was not admitted.
const (
	ReasonCircuitOpen Reason = "circuit_open" // the breaker
	ReasonPacing      Reason = "pacing"       // a limit that was learned
	ReasonQuota       Reason = "quota"        // a quota that the server says is spent
	ReasonLimit       Reason = "limit"        // a [Limit] that was set
)

// Why a call stops retrying.
const (
	ReasonAttempts   Reason = "attempts"    // they are used up
	ReasonBudget     Reason = "budget"      // the host's retry budget is used up
	ReasonDeadline   Reason = "deadline"    // the next attempt would start after the deadline
	ReasonRetryAfter Reason = "retry_after" // the server asks for a wait past MaxRetryAfter
	ReasonUnsafe     Reason = "unsafe"      // the request may have run, and has no key to resend it under
	ReasonBody       Reason = "body"        // the request body cannot be sent again
	ReasonServer     Reason = "server"      // the server said not to retry
	ReasonDelegated  Reason = "delegated"   // an SDK above, or a Transport below, does the retrying
)

// answered stops a call that has not failed: the response is the caller's.
const answered Reason = "answered"

// Resends returns how many requests the call sent before the one that has ctx
// as its context. It is for a Base that traces each attempt.
func Resends(ctx context.Context) int {
	if r, ok := ctx.Value(resendsKey{}).(*resend); ok {
		return r.before
	}
	return 0
}

type resendsKey struct{}

// A resend is in the context of each request of a call but the first.
type resend struct {
	before int
	over   atomic.Bool // its context lives on in the response, and may start new calls
}

// resentAbove reports whether ctx is that of a retry by a Transport above.
func resentAbove(ctx context.Context) bool {
	r, ok := ctx.Value(resendsKey{}).(*resend)
	return ok && !r.over.Load()
}

func (t *Transport) watched() bool { return t.Observe != nil || t.Logger != nil }

// emit tells of an event of this call. It must not run under a lock.
func (c *call) emit(e Event) {
	if c.t.watched() {
		c.emitAt(c.level(&e), e)
	}
}

// level keeps out of ordinary logs what happens to every call of a host in
// trouble. The start and the end of the trouble are logged instead.
func (c *call) level(e *Event) slog.Level {
	switch {
	case c.admission.Troubled:
	case e.Kind == EventStop && c.sent > 0 && e.Reason != ReasonCanceled:
		return slog.LevelWarn
	case e.Kind == EventRetry, e.Kind == EventResume, e.Kind == EventSetAside:
		return slog.LevelInfo
	}
	return slog.LevelDebug
}

func (c *call) emitAt(level slog.Level, e Event) {
	ctx := c.req.Context()
	e.Method, e.Attempt = httpx.Method(c.req), c.sent
	if h := c.admission.Host; h != nil {
		e.Host, e.Partition, e.Route = h.Name, h.Label, c.admission.Settings.Route
	}
	switch e.Kind {
	case EventAttempt, EventRetry, EventStop, EventCall, EventSetAside:
		e.Address = c.address
	}
	if c.t.Observe != nil {
		c.t.Observe(ctx, e)
	}
	if l := c.t.Logger; l != nil && l.Enabled(ctx, level) {
		l.LogAttrs(ctx, level, "steady: "+string(e.Kind), e.attrs()...)
	}
}

// emitEnd tells how the call ended.
func (c *call) emitEnd(status int) {
	if !c.t.watched() {
		return
	}
	e := Event{Status: status}
	if c.stopped != answered {
		e.Kind, e.Err, e.Reason = EventStop, c.err, c.stopped
		c.emit(e)
	}
	e.Kind, e.Took = EventCall, c.admission.Took()
	c.emit(e)
}

// report tells what happened under the host's lock.
func (c *call) report() {
	if !c.admission.Report.Pending {
		return
	}
	r := c.admission.Report
	c.admission.Report = host.Report{}
	for why, wait := range r.Waits {
		if wait > 0 {
			c.emit(Event{Kind: EventWait, Reason: denialReasons[why], Wait: wait})
		}
		if r.Began[why] {
			c.emitAt(slog.LevelInfo, Event{Kind: EventThrottled, Reason: denialReasons[why]})
		}
		if r.Ended[why] {
			c.emitAt(slog.LevelInfo, Event{Kind: EventUnthrottled, Reason: denialReasons[why]})
		}
	}
	if r.Moved {
		c.emitAt(moveLevel(r.From, r.To), Event{Kind: EventBreaker, Breaker: BreakerState(r.To)})
	}
	if r.FleetLost != nil {
		c.emitAt(slog.LevelWarn, Event{Kind: EventLimiter, Err: r.FleetLost})
	} else if r.FleetFound {
		c.emitAt(slog.LevelInfo, Event{Kind: EventLimiter})
	}
}

// moveLevel logs the start and the end of an outage, and not each probe.
func moveLevel(from, to breaker.State) slog.Level {
	switch {
	case from == breaker.Closed:
		return slog.LevelWarn
	case to == breaker.Closed:
		return slog.LevelInfo
	}
	return slog.LevelDebug
}

func (e *Event) attrs() []slog.Attr {
	attrs := []slog.Attr{slog.String("host", e.Host)}
	add := func(applies bool, a slog.Attr) {
		if applies {
			attrs = append(attrs, a)
		}
	}
	ofHost := e.Kind == EventBreaker || e.Kind == EventThrottled || e.Kind == EventUnthrottled || e.Kind == EventLimiter
	add(e.Partition != "", slog.String("partition", e.Partition))
	add(e.Route != "", slog.String("route", e.Route))
	add(e.Address != "", slog.String("address", e.Address))
	add(e.Kind == EventBreaker, slog.String("state", e.Breaker.String()))
	add(!ofHost, slog.String("method", e.Method))
	add(!ofHost, slog.Int("attempt", e.Attempt))
	add(e.Status != 0, slog.Int("status", e.Status))
	add(e.Reason != "", slog.String("reason", string(e.Reason)))
	add(e.Wait != 0, slog.Duration("wait", e.Wait))
	add(e.Took != 0, slog.Duration("took", e.Took))
	if e.Err != nil {
		attrs = append(attrs, slog.String("error", e.Err.Error()))
	}
	return attrs
}

// HostStats is what a [Transport] knows of one origin, or of one partition of
// it. Each configured route that has been called has an entry of its own, and is
// not counted in the host's. The counts start again if the host is evicted.
type HostStats struct {
	Host string // the origin, such as "https://api.example.com"

	// Partition is the name from [Config.Partition], or a digest of it if it
	// was taken from the request's credentials or query.
	Partition string

	Route string // a key of [Config.Routes], or "" for the calls that match none

	Breaker  BreakerState // the route's own, or else the host's
	Budget   float64      // retries that the host's calls may waste now
	Pace     float64      // requests a second on all paths that are paced; 0 if none is, or Route is set
	InFlight int          // calls that have not returned yet
	Waiting  int          // of those, the ones that are held, paced or queued

	Calls int64         // calls that have returned
	Took  time.Duration // by those, with all their attempts and waits

	Attempts int64         // requests that were sent and have ended
	Failures int64         // of those, the ones that count against the breaker
	Refusals int64         // of those, the ones that met the server's rate limit
	Retries  int64         // retries that were scheduled
	Hedges   int64         // extra copies that were sent
	Rejected int64         // calls that the breaker or a limit stopped
	Waited   time.Duration // in backoff and in queues, summed over all calls

	// Addresses are those of the host's name, with spaces between, and SetAside the ones
	// that are failing. They are given where Route is empty. See [Transport.Addresses].
	Addresses, SetAside string
}

// AddressStats is what a [Transport] knows of one address of a host.
type AddressStats struct {
	Host, Partition string    // as in [HostStats]
	Address         string    // such as "192.0.2.7:443"
	SetAsideUntil   time.Time // zero unless it has failed, and is set aside now
}

// Addresses returns the addresses of every host, sorted by Host, Partition and Address.
// They are known for a name that the dialer of [DefaultBase] has resolved, with no proxy.
func (t *Transport) Addresses() []AddressStats {
	var all []AddressStats
	for _, s := range t.hosts.Stats() {
		for _, a := range s.Addresses {
			all = append(all, AddressStats{s.Host.Name, s.Host.Label, a.HostPort, a.Until.Wall()})
		}
	}
	slices.SortStableFunc(all, func(a, b AddressStats) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Partition, b.Partition))
	})
	return all
}

func addressNames(all []conns.Address) (addresses, setAside string) {
	var names, aside []string
	for _, a := range all {
		names = append(names, a.HostPort)
		if !a.Until.IsZero() {
			aside = append(aside, a.HostPort)
		}
	}
	return strings.Join(names, " "), strings.Join(aside, " ")
}

// Stats returns a snapshot of every host, sorted by Host, Partition and Route.
func (t *Transport) Stats() []HostStats {
	var all []HostStats
	for _, s := range t.hosts.Stats() {
		addresses, setAside := addressNames(s.Addresses)
		all = append(all, HostStats{
			Host: s.Host.Name, Partition: s.Host.Label, Route: s.Route,
			Breaker: BreakerState(s.Breaker), Budget: s.Budget, Pace: s.Pace,
			InFlight: s.InFlight, Waiting: s.Waiting, Calls: s.Calls, Took: s.Took,
			Attempts: s.Attempts, Failures: s.Failures, Refusals: s.Refusals,
			Retries: s.Retries, Hedges: s.Hedges, Rejected: s.Rejected, Waited: s.Waited,
			Addresses: addresses, SetAside: setAside,
		})
	}
	slices.SortFunc(all, func(a, b HostStats) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Route, b.Route))
	})
	return all
}
