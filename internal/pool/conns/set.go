// Package conns chooses among the connections and the addresses of one origin.
//
// net/http owns the connections, and picks one for each request. A [Set] sees that
// choice through a trace, counts each connection's failures, and has a request
// decline a bad one, which is then closed or retired. The [Dialer] decides where
// the next one goes, from the [Addresses] of the name.
//
// A healthy host is not traced, so none of this costs it anything.
package conns

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/stat"
)

const (
	// A failure is one strike, and a timeout two. A success clears them.
	timeoutStrikes = 2
	leaveStrikes   = 2
	maxStrikes     = 4

	// Leaving costs a handshake, so it has a budget: leavesPerStrike for each strike
	// against the connection, and one for each other connection that is answering.
	// What was spent fades over leaveSpan, and successes pay it back.
	leavesPerStrike = 3
	leaveSpan       = 10 * time.Second
	leaveEarning    = 0.02

	// For this many round trips of failure, those in flight together on one connection count as one.
	doubtRounds = 3

	watchSpan    = 10 * time.Second // of tracing after a failure
	recheckEvery = 5 * time.Second  // between two looks at a healthy host
	nameMemory   = 10 * time.Minute // for which a name that answered is known to exist
	maxConns     = 1024
)

// A Set is what is known of one origin's connections. Call Init first. It is safe
// for concurrent use.
type Set struct {
	origin       httpx.Origin
	healthyUntil atomic.Int64 // a mono.Time; until then a successful call has nothing to do here

	// HidesGetBody is set once the base has shown that it can do without; see [httpx.Trace].
	HidesGetBody atomic.Bool

	// Multiplexed is set if the last connection that was seen is one that requests share.
	Multiplexed atomic.Bool

	mu        sync.Mutex
	traceable bool // the base fires httptrace hooks
	addresses *Addresses
	conns     map[httpx.ConnID]*conn
	shared    httpx.Conn    // the last that a request took, if it is thought to be alive
	redial    chan struct{} // from its retirement until redialer has the next
	redialer  *Use
	spent     stat.Sum

	answeredAt, failedAt, leftAt mono.Time
	untraced                     untraced
	rounds                       int       // of failure, since the last success
	roundAt                      mono.Time // when the last began
	round                        uint64    // its number, which never goes back
}

// untraced is the strikes of attempts whose connection is not known. They go to the
// next connection that is reused: HTTP/2 keeps to one, and HTTP/1 takes the last used.
type untraced struct {
	strikes  int
	answered bool // one had a response, so that an HTTP/1 connection outlived it
}

type conn struct {
	strikes         int
	answered        bool // ever
	replacement     bool // it was dialled soon after another was left
	left            bool
	sentAt, heardAt mono.Time     // its last request, and its last result
	retiring        chan struct{} // closed when a try to retire it has ended
}

// Init names the origin.
func (s *Set) Init(origin httpx.Origin) { s.origin = origin }

func (s *Set) healthy(now mono.Time) bool { return int64(now) < s.healthyUntil.Load() }

// Watching reports whether an attempt should be traced: until the host first
// answers, and from any trouble to the first success well after it.
func (s *Set) Watching(now mono.Time) bool {
	if s.healthy(now) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.answeredAt.IsZero() || s.troubled(now)
}

func (s *Set) troubled(now mono.Time) bool {
	return s.traceable && !s.failedAt.IsZero() || s.addresses.unsettled(now)
}

// Traceable reports whether the base has been seen to fire httptrace hooks.
func (s *Set) Traceable() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.traceable
}

// AnsweredLately reports whether the origin's name worked a short while ago.
func (s *Set) AnsweredLately(now mono.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.answeredAt.IsZero() && now.Sub(s.answeredAt) < nameMemory
}

// Addresses lists those of the origin's name, if a [Dialer] has resolved it.
func (s *Set) Addresses(now mono.Time) []Address {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addresses.list(now)
}

// Succeeded takes an answer. u is nil if the attempt was not traced.
func (s *Set) Succeeded(now mono.Time, u *Use) {
	if u == nil && s.healthy(now) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answeredAt, s.rounds = now, 0
	s.addresses.refresh(now)
	s.spent.Add(now, leaveSpan, -min(leaveEarning, s.spent.Value(now, leaveSpan)))
	if u != nil && u.conn != nil {
		u.conn.heardAt = now
		if !u.slow {
			u.conn.strikes, u.conn.answered = 0, true
			s.addresses.succeeded(u.address)
		}
	}
	if now.Sub(s.failedAt) >= watchSpan {
		s.failedAt, s.untraced = 0, untraced{}
	}
	if !s.troubled(now) {
		s.healthyUntil.Store(int64(now.Add(recheckEvery)))
		if u == nil {
			s.conns, s.shared = nil, httpx.Conn{}
		}
	}
}

// A Failure is an attempt that counts against the host, or one of its connections.
type Failure struct {
	SentAt            mono.Time
	Timeout, Answered bool
}

// A Verdict is what follows from a failure.
type Verdict struct {
	Local    bool          // it may be that of one connection or address, and says little of the host
	Unproven bool          // its connection is one that requests share, and has never answered
	SetAside time.Duration // for how long its address has just been set aside, if it has
}

// Failed takes a failure. u is nil if the attempt was not traced.
func (s *Set) Failed(now mono.Time, u *Use, f Failure) (v Verdict) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.traceable {
		return v
	}
	s.alert(now)
	strikes := 1
	if f.Timeout {
		strikes = timeoutStrikes
	} else if !f.Answered {
		s.shared = httpx.Conn{}
	}
	switch {
	case u == nil && !f.SentAt.After(s.leftAt): // its connection has most likely been left already
	case u == nil:
		s.untraced = untraced{min(s.untraced.strikes+strikes, maxStrikes), s.untraced.answered || f.Answered}
	case u.address == "" && u.conn == nil: // no address could be reached
		return v
	default:
		v.SetAside = s.strike(now, u, strikes)
		if u.conn != nil {
			u.conn.heardAt, v.Unproven = now, s.Multiplexed.Load() && !u.conn.answered
		}
	}
	inFlight := u == nil && !f.SentAt.After(s.roundAt) || u != nil && u.round < s.round
	together := s.Multiplexed.Load() && inFlight && s.rounds > 0 && s.rounds < doubtRounds
	v.Local = s.affords(now, maxStrikes) && (together || u != nil && s.hopeElsewhere(now, u))
	if !v.Local {
		s.rounds, s.roundAt, s.round = s.rounds+1, now, s.round+1
	}
	return v
}

func (s *Set) alert(now mono.Time) {
	s.failedAt = now
	s.healthyUntil.Store(0)
}

func (s *Set) strike(now mono.Time, u *Use, strikes int) (setAside time.Duration) {
	u.struck = true
	if u.conn != nil {
		u.conn.strikes = min(u.conn.strikes+strikes, maxStrikes)
	}
	return s.addresses.failed(now, u.address, strikes)
}

// hopeElsewhere reports whether another address has not failed, or another connection
// is still at work on a request that is older than u's.
func (s *Set) hopeElsewhere(now mono.Time, u *Use) bool {
	for _, c := range s.conns {
		if c != u.conn && c.strikes == 0 && !c.left && c.heardAt.Before(c.sentAt) && c.sentAt.Before(u.sentAt) {
			return true
		}
	}
	return s.addresses.hasOther(now, u.address)
}

// affords reports whether the budget allows leaving a connection with so many strikes.
func (s *Set) affords(now mono.Time, strikes int) bool {
	room := float64(leavesPerStrike*strikes) - s.spent.Value(now, leaveSpan)
	for _, c := range s.conns {
		if room >= 1 {
			break
		}
		if c.answered && c.strikes == 0 && !c.left && now.Sub(c.heardAt) < leaveSpan {
			room++
		}
	}
	return room >= 1
}

// find returns the record of a connection that net/http has picked.
func (s *Set) find(now mono.Time, picked httpx.Conn) *conn {
	c := s.conns[picked.ID]
	if c == nil || !picked.Reused && !picked.Multiplexed { // a new connection may have an old one's ID
		if len(s.conns) >= maxConns {
			maps.DeleteFunc(s.conns, func(_ httpx.ConnID, c *conn) bool { return c.left || now.Sub(c.sentAt) > watchSpan })
		}
		if s.conns == nil || len(s.conns) >= maxConns {
			s.conns = map[httpx.ConnID]*conn{}
		}
		c = &conn{replacement: !picked.Reused && now.Sub(s.leftAt) < leaveSpan}
		s.conns[picked.ID] = c
	}
	switch {
	case picked.Reused && picked.Multiplexed:
		c.strikes = min(c.strikes+s.untraced.strikes, maxStrikes)
	case picked.Reused && s.untraced.answered:
		c.strikes = max(c.strikes, 1)
	}
	s.untraced = untraced{}
	return c
}
