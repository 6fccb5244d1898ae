// Package payoff stops the retries that do not pay: those of a record that crashes
// its handler, or of a route that is broken, on a host that serves the rest.
//
// For each route, kind of failure and depth of retry it keeps a sum that decays
// over 5 minutes. A retry that succeeds earns 30, and one that fails costs 1. A call
// stops at the depth where the losses so far pass 6. So the deepest retries go
// first, and a first retry stays for as long as one in thirty succeeds. One call
// in 16 goes on anyway, to notice a change.
package payoff

import (
	"maps"
	"math/rand/v2"
	"time"

	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/stat"
)

const (
	earning   = 30
	advance   = 3 // of the earning, paid on sending, since failures overtake slow successes
	mostLoss  = 6
	memory    = 5 * time.Minute
	depths    = 5
	tryAnyway = 16

	maxAccounts = 64
	shared      = 0 // the key of all kinds past maxAccounts
)

// A Ledger has the accounts of one host. The zero value is empty.
type Ledger struct {
	accounts map[uint64]*account
	swept    mono.Time
}

type account struct {
	sums [depths]stat.Sum
	used mono.Time
}

// A Stake is a call's last retry that was counted. The zero value is none.
type Stake struct {
	sums []stat.Sum // of its depth, last, and those before
	open bool       // its result is still to come
}

// Retry reports whether retry n of a call, counted from 1, is worth making. kind
// identifies its route and how its last attempt failed, and is not 0.
func (l *Ledger) Retry(now mono.Time, kind uint64, n int) (Stake, bool) {
	sums, loss := l.account(now, kind).sums[:min(n, depths)], 0.0
	for i := range sums {
		loss -= min(0, sums[i].Value(now, memory))
	}
	if loss > mostLoss && rand.N(tryAnyway) > 0 {
		return Stake{}, false
	}
	sums[len(sums)-1].Add(now, memory, advance)
	return Stake{sums, true}, true
}

func (l *Ledger) account(now mono.Time, kind uint64) *account {
	if len(l.accounts) >= maxAccounts && now.Sub(l.swept) >= time.Second {
		l.swept = now
		maps.DeleteFunc(l.accounts, func(_ uint64, a *account) bool { return now.Sub(a.used) > memory })
	}
	if l.accounts[kind] == nil && len(l.accounts) >= maxAccounts {
		kind = shared
	}
	if l.accounts == nil {
		l.accounts = map[uint64]*account{}
	}
	if l.accounts[kind] == nil {
		l.accounts[kind] = new(account)
	}
	l.accounts[kind].used = now
	return l.accounts[kind]
}

// Won notes that the call succeeded, so all its retries have paid. That holds too if
// the last was not counted, as when a breaker held the call through a blip.
func (s *Stake) Won(now mono.Time) {
	for i := range s.sums {
		s.sums[i].Add(now, memory, earning)
	}
	s.end(now, 0)
	s.sums = nil
}

// Lost ends a stake whose retry failed while the host served others.
func (s *Stake) Lost(now mono.Time) { s.end(now, -1) }

// Void ends a stake whose retry says nothing of its request.
func (s *Stake) Void(now mono.Time) { s.end(now, 0) }

func (s *Stake) end(now mono.Time, result float64) {
	if s.open {
		sum := &s.sums[len(s.sums)-1]
		sum.Set(now, max(sum.Value(now, memory)+result-advance, -2*mostLoss))
		s.open = false
	}
}
