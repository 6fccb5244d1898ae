package host

import (
	"sync/atomic"
	"time"
	"unique"

	"github.com/steady/steady/internal/breaker"
)

// Settings are the part of a call's policy that a host applies. They never change.
type Settings struct {
	Route    string // the configured pattern that the call matched, if any
	Priority Priority

	Breaker      breaker.Settings
	BreakerScope unique.Handle[BreakerScope] // zero for the host's breaker

	Limits  []Limit       // narrowest scope first; at most MaxLimits
	MaxWait time.Duration // for any limit, set or learned; 0 is until the deadline
	Learn   bool          // slow down for the server's refusals, and pause for its quotas

	AttemptsAdapt bool          // the user has not set their number, so the laws may spend more or fewer
	MaxPause      time.Duration // the longest wait for a quota
	Budget        float64       // retries earned by a success; 0 is no budget
	BudgetAdapts  bool          // the user has not set it, so calls in progress earn in advance

	// Stale becomes true when the configuration is replaced. Then call [Table.Wake].
	Stale *atomic.Bool
}

// A Priority orders the calls in every queue.
type Priority int

// The priorities, in the order of service.
const (
	High Priority = iota
	Normal
	Low
)

// A BreakerScope says whose breaker applies, if it is not the host's.
type BreakerScope struct {
	Route string
	Call  breaker.Settings // calls that bring equal settings share a breaker
}

// MaxLimits is how many limits may apply at once: a call's, a route's and a host's.
const MaxLimits = 3

// A Limit is one that the user set. A zero figure is none.
type Limit struct {
	Scope LimitScope
	Bounds
}

// Bounds are the figures of a [Limit].
type Bounds struct {
	Rate, FleetRate float64
	Burst           int
	Concurrent      int
}

// A LimitScope says whose requests a limit counts. The zero value is the host's.
type LimitScope struct {
	Route string
	Call  Bounds // calls that bring equal bounds share them
}
