package conns

import (
	"cmp"
	"context"
	"time"

	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/mono"
)

// A Purpose says why an attempt is made. Any but the first is quicker to leave a connection.
type Purpose int

// The purposes.
const (
	First Purpose = iota
	Retry
	Hedge
	Probe
)

// A Wish is what an attempt asks of its connection.
type Wish struct {
	Purpose    Purpose
	After      *Use // the call's last traced request to this origin, whose address is avoided if it failed; may be nil
	Repeatable bool // it will be retried if it fails, so it may try out an address that was set aside
}

// A Use is one traced request's dealings with a Set, whose lock guards it.
type Use struct {
	set        *Set
	purpose    Purpose
	repeatable bool
	avoid      string       // an address
	declined   *conn        // the last that it, or the request that it replaces, declined
	id         httpx.ConnID // of declined
	mayDecline bool

	conn    *conn // that it got
	address string
	sentAt  mono.Time
	round   uint64        // the Set's, when it was sent
	struck  bool          // it failed, or was slow
	slow    bool          // it was hedged
	retires chan struct{} // that it must close, once it has tried to retire declined
	awaits  chan struct{} // that another request will close
}

// redialWait is how long a request waits for another to dial, before it dials too.
const redialWait = time.Second

type useKey struct{}

// Begin returns the Use of a new request, and the context that takes it to the [Dialer].
func (s *Set) Begin(ctx context.Context, now mono.Time, w Wish) (context.Context, *Use) {
	s.mu.Lock()
	defer s.mu.Unlock()
	u := &Use{set: s, purpose: w.Purpose, repeatable: w.Repeatable, sentAt: now, round: s.round}
	if last := w.After; last != nil && last.set == s {
		u.avoid, u.declined = last.avoid, last.declined
		if w.Purpose == Hedge && last.declined == nil && !last.slow && s.traceable {
			last.slow = true
			s.alert(now)
			s.strike(now, last, 1)
		}
		if last.struck { // a rate limit is not to be dodged
			u.avoid = cmp.Or(last.address, last.avoid)
		}
	}
	u.mayDecline = s.troubled(now)
	// HTTP/2 keeps to one connection, so that one can be judged before the request asks for it.
	if u.mayDecline && s.shared.Multiplexed {
		if c := s.find(now, s.shared); c != u.declined && (c.left || u.leaves(now, c, s.shared)) {
			u.decline(now, c, s.shared)
		}
	}
	return context.WithValue(ctx, useKey{}, u), u
}

// MayDecline is false if the request will take any connection.
func (u *Use) MayDecline() bool { return u.mayDecline }

// Address is where the request went, if that is known. u may be nil.
func (u *Use) Address() string {
	if u == nil {
		return ""
	}
	u.set.mu.Lock()
	defer u.set.mu.Unlock()
	return u.address
}

// Choose implements [httpx.Chooser].
func (u *Use) Choose(picked httpx.Conn, firm bool) bool { return u.choose(mono.Now(), picked, firm) }

func (u *Use) choose(now mono.Time, picked httpx.Conn, firm bool) bool {
	s := u.set
	s.mu.Lock()
	defer s.mu.Unlock()
	s.traceable = true
	s.Multiplexed.Store(picked.Multiplexed)
	u.endRedial()
	c := s.find(now, picked)
	// One that comes back after it was declined could not be retired.
	if !firm && picked.Reused && c != u.declined && (c.left || u.leaves(now, c, picked)) {
		u.decline(now, c, picked)
		return false
	}
	u.conn, u.address, u.declined, c.sentAt = c, picked.ID.Remote, nil, now
	if !c.left {
		s.shared = httpx.Conn{ID: picked.ID, Multiplexed: picked.Multiplexed, Reused: true}
	}
	return true
}

func (u *Use) decline(now mono.Time, c *conn, picked httpx.Conn) {
	if !c.left {
		c.left, u.set.leftAt = true, now
	}
	u.conn, u.address, u.declined, u.id, u.avoid = nil, "", c, picked.ID, picked.ID.Remote
	if picked.Multiplexed {
		if c.retiring == nil {
			c.retiring = make(chan struct{})
			u.retires = c.retiring
		}
		u.awaits = c.retiring
	}
}

// leaves decides whether to give up c, and pays for that.
func (u *Use) leaves(now mono.Time, c *conn, picked httpx.Conn) bool {
	s, strikes, address := u.set, c.strikes, picked.ID.Remote
	switch {
	case s.addresses.outdates(now, picked.ID):
		return true
	case s.addresses.isSetAside(now, address), u.purpose == Probe && strikes > 0:
		strikes = maxStrikes
	case strikes >= leaveStrikes:
	case strikes > 0 && !c.answered && (c.replacement || u.purpose == Hedge):
		strikes = leaveStrikes
	case u.purpose != First && (strikes > 0 || address == u.avoid) && s.addresses.hasOther(now, address):
		strikes = 1
	default:
		// Steady load dials nothing, so an address would never get its next chance.
		// Not on HTTP/2, where all calls would move to it at once.
		return u.purpose == First && u.repeatable && !picked.Multiplexed && s.addresses.takeTrial(now)
	}
	if !s.affords(now, strikes) {
		return false
	}
	s.spent.Add(now, leaveSpan, 1)
	return true
}

// Prepare is for a request that is about to be sent. It retires an HTTP/2 connection
// that the request has declined, and lets only one request dial the next: net/http
// would dial for each, and close all but one. retire reports whether it worked.
func (u *Use) Prepare(ctx context.Context, retire func(httpx.ConnID) bool) {
	u.retire(retire)
	s := u.set
	s.mu.Lock()
	redial := s.redial
	if redial != nil && s.redialer == nil {
		s.redialer, redial = u, nil
	}
	s.mu.Unlock()
	if redial != nil {
		select {
		case <-redial:
		case <-time.After(redialWait):
		case <-ctx.Done():
		}
	}
}

// Finish is for a request whose RoundTrip has returned. It may have declined a connection too.
func (u *Use) Finish(retire func(httpx.ConnID) bool) {
	u.set.mu.Lock()
	u.endRedial()
	u.set.mu.Unlock()
	u.retire(retire)
}

func (u *Use) endRedial() {
	if s := u.set; s.redialer == u {
		close(s.redial)
		s.redial, s.redialer = nil, nil
	}
}

// retire returns once the declined connection has been retired, by u or by another request.
func (u *Use) retire(try func(httpx.ConnID) bool) {
	s := u.set
	s.mu.Lock()
	c, id, retires, awaits := u.declined, u.id, u.retires, u.awaits
	u.retires, u.awaits = nil, nil
	s.mu.Unlock()
	if retires == nil {
		if awaits != nil {
			<-awaits
		}
		return
	}
	retired := false
	defer func() { // even if the base panics
		s.mu.Lock()
		defer s.mu.Unlock()
		switch {
		case retired && s.redial == nil:
			s.redial = make(chan struct{})
		case !retired && c != nil:
			c.left, c.retiring = false, nil
		}
		if s.shared.ID == id {
			s.shared = httpx.Conn{}
		}
		close(retires)
	}()
	retired = try(id)
}

// Ended notes a request that shows nothing of its connection, such as a cancelled one. u may be nil.
func (u *Use) Ended(now mono.Time) {
	if u == nil {
		return
	}
	u.set.mu.Lock()
	defer u.set.mu.Unlock()
	if u.conn != nil {
		u.conn.heardAt = now
	}
}

// dialing gives the Set the addresses that are dialled for it, unless they are a
// proxy's. It returns the one to avoid. u may be nil.
func (u *Use) dialing(a *Addresses, port string) (avoid string) {
	if u == nil {
		return ""
	}
	s := u.set
	s.mu.Lock()
	defer s.mu.Unlock()
	if httpx.CanonicalName(a.name) == s.origin.Name && port == s.origin.Port {
		s.addresses, s.traceable = a, true
	}
	return u.avoid
}

// dialed notes the address, in case the TLS handshake fails. u may be nil.
func (u *Use) dialed(address string) {
	if u == nil {
		return
	}
	u.set.mu.Lock()
	defer u.set.mu.Unlock()
	if u.conn == nil {
		u.address = address
	}
}
