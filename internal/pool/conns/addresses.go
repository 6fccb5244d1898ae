package conns

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/mono"
)

const (
	asideStrikes = 3
	firstAside   = 5 * time.Second // doubles each time that the address fails again
	maxAside     = 2 * time.Minute

	refreshEvery  = 25 * time.Second
	lookupTimeout = 10 * time.Second

	// After a change in DNS, connections are checked for longer than an idle one lives.
	changeSpan = 100 * time.Second
)

// Addresses are those of one name and port. Nil is a name whose addresses are not known.
type Addresses struct {
	name, port string

	mu        sync.Mutex
	all       []*address // in the resolver's order
	dials     uint64
	lookedAt  mono.Time
	changedAt mono.Time
	grownAt   mono.Time
	newer     map[string]bool // the local addresses of connections made since grownAt
}

type address struct {
	hostPort string
	lastDial uint64
	strikes  int
	failedAt mono.Time
	aside    time.Duration // the last time out; zero after a success
	until    mono.Time
	trial    bool // it has been set aside, and not yet been given its next chance
}

func (a *address) setAside(now mono.Time) bool { return now.Before(a.until) }

// suspect reports whether the last news of the address is a recent failure.
func (a *address) suspect(now mono.Time) bool {
	return a.setAside(now) || a.strikes > 0 && now.Sub(a.failedAt) < firstAside
}

func (a *address) ipv6() bool { return strings.HasPrefix(a.hostPort, "[") }

// An Address is a snapshot of one.
type Address struct {
	HostPort string
	Until    mono.Time // zero unless it is set aside
}

func (as *Addresses) list(now mono.Time) (list []Address) {
	if as == nil {
		return nil
	}
	as.mu.Lock()
	defer as.mu.Unlock()
	for _, a := range as.all {
		list = append(list, Address{HostPort: a.hostPort})
		if a.setAside(now) {
			list[len(list)-1].Until = a.until
		}
	}
	slices.SortFunc(list, func(a, b Address) int { return cmp.Compare(a.HostPort, b.HostPort) })
	return list
}

func (as *Addresses) find(hostPort string) *address {
	if i := slices.IndexFunc(as.all, func(a *address) bool { return a.hostPort == hostPort }); i >= 0 {
		return as.all[i]
	}
	return nil
}

// update takes the resolver's answer, which must not be empty.
func (as *Addresses) update(now mono.Time, ips []net.IPAddr) {
	as.mu.Lock()
	defer as.mu.Unlock()
	known := make(map[string]*address, len(as.all))
	for _, a := range as.all {
		known[a.hostPort] = a
	}
	all, seen, grown := make([]*address, 0, len(ips)), map[string]bool{}, false
	for _, ip := range ips {
		hostPort := net.JoinHostPort(ip.String(), as.port)
		if !seen[hostPort] {
			seen[hostPort], grown = true, grown || known[hostPort] == nil
			all = append(all, cmp.Or(known[hostPort], &address{hostPort: hostPort}))
		}
	}
	if len(as.all) > 0 && (grown || len(all) < len(as.all)) {
		as.changedAt = now
		// Some names give other addresses at each lookup. That must not keep every connection old.
		if grown && now.Sub(as.grownAt) >= refreshEvery {
			as.grownAt, as.newer = now, map[string]bool{}
		}
	}
	as.all, as.lookedAt = all, now
	as.keepOne(now, nil)
}

// refresh looks the name up again, in the background, if that is due. A failure changes nothing.
func (as *Addresses) refresh(now mono.Time) {
	if as == nil {
		return
	}
	as.mu.Lock()
	defer as.mu.Unlock()
	if now.Sub(as.lookedAt) < refreshEvery {
		return
	}
	as.lookedAt = now
	resolver := net.DefaultResolver
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
		defer cancel()
		if ips, _ := resolver.LookupIPAddr(ctx, as.name); len(ips) > 0 {
			as.update(mono.Now(), ips)
		}
	}()
}

// order returns the addresses in the order in which to dial them: the healthy ones of
// the resolver's first family take turns, and the other family is the first fallback.
func (as *Addresses) order(now mono.Time, avoid string) []string {
	as.mu.Lock()
	defer as.mu.Unlock()
	rank := func(a *address) int {
		switch {
		case a.setAside(now):
			return 4
		case a.hostPort == avoid:
			return 3
		case a.suspect(now):
			return 2
		case a.ipv6() != as.all[0].ipv6():
			return 1
		}
		return 0
	}
	sorted := slices.SortedStableFunc(slices.Values(as.all), func(a, b *address) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.lastDial, b.lastDial))
	})
	if i := slices.IndexFunc(sorted, func(a *address) bool { return rank(a) == 1 }); i > 1 {
		other := sorted[i]
		sorted = slices.Insert(slices.Delete(sorted, i, i+1), 1, other)
	}
	as.dials++
	sorted[0].lastDial = as.dials
	order := make([]string, len(sorted))
	for i, a := range sorted {
		order[i] = a.hostPort
	}
	return order
}

// connected notes a new connection.
func (as *Addresses) connected(now mono.Time, hostPort, local string) {
	as.mu.Lock()
	defer as.mu.Unlock()
	if a := as.find(hostPort); a != nil && a.lastDial < as.dials {
		as.dials++
		a.lastDial = as.dials
	}
	if now.Sub(as.grownAt) >= changeSpan || len(as.newer) >= maxConns {
		as.newer = nil
	} else if as.newer != nil {
		as.newer[local] = true
	}
}

func (as *Addresses) succeeded(hostPort string) {
	if as == nil {
		return
	}
	as.mu.Lock()
	defer as.mu.Unlock()
	if a := as.find(hostPort); a != nil {
		*a = address{hostPort: hostPort, lastDial: a.lastDial}
	}
}

// failed adds strikes, and returns for how long that has set the address aside, if it has.
func (as *Addresses) failed(now mono.Time, hostPort string, strikes int) time.Duration {
	if as == nil {
		return 0
	}
	as.mu.Lock()
	defer as.mu.Unlock()
	a := as.find(hostPort)
	if a == nil || a.setAside(now) {
		return 0
	}
	a.strikes, a.failedAt = min(a.strikes+strikes, asideStrikes), now
	if a.strikes < asideStrikes || len(as.all) == 1 {
		return 0
	}
	// It doubles only if it ran its course, and not each time that keepOne cuts it short.
	if a.aside == 0 || !a.until.IsZero() {
		a.aside = min(max(2*a.aside, firstAside), maxAside)
	}
	a.until, a.trial = now.Add(a.aside), true
	as.keepOne(now, a)
	return a.aside
}

// keepOne brings back the address that is next due, other than except, if all are set aside.
func (as *Addresses) keepOne(now mono.Time, except *address) {
	var next *address
	for _, a := range as.all {
		if !a.setAside(now) {
			return
		}
		if a != except && (next == nil || a.until.Before(next.until)) {
			next = a
		}
	}
	next.until, next.trial = 0, false
}

// has reports whether an address passes the test.
func (as *Addresses) has(test func(*address) bool) bool {
	if as == nil {
		return false
	}
	as.mu.Lock()
	defer as.mu.Unlock()
	return slices.ContainsFunc(as.all, test)
}

func (as *Addresses) isSetAside(now mono.Time, hostPort string) bool {
	return as.has(func(a *address) bool { return a.hostPort == hostPort && a.setAside(now) })
}

// hasOther reports whether there is an address, besides this one, with nothing against it.
func (as *Addresses) hasOther(now mono.Time, hostPort string) bool {
	return as.has(func(a *address) bool { return a.hostPort != hostPort && !a.suspect(now) })
}

// takeTrial reports, once, that an address's time out is over.
func (as *Addresses) takeTrial(now mono.Time) bool {
	return as.has(func(a *address) bool {
		due := a.trial && !a.setAside(now)
		if due {
			a.trial, a.lastDial = false, 0
		}
		return due
	})
}

// unsettled reports whether connections may need to move: DNS has changed, or an
// address is set aside or has just come back.
func (as *Addresses) unsettled(now mono.Time) bool {
	return as.has(func(a *address) bool {
		return now.Sub(as.changedAt) < changeSpan || a.trial && now.Sub(a.until) < watchSpan
	})
}

// outdates reports whether a connection goes to an address that the name has lost,
// or was made before it gained one, which would otherwise get none of the load.
func (as *Addresses) outdates(now mono.Time, id httpx.ConnID) bool {
	if as == nil {
		return false
	}
	as.mu.Lock()
	defer as.mu.Unlock()
	if now.Sub(as.changedAt) >= changeSpan || as.newer[id.Local] {
		return false
	}
	return as.find(id.Remote) == nil || as.newer != nil && now.Sub(as.grownAt) < changeSpan
}
