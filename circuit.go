package steady

import (
	"cmp"
	"errors"
	"unique"

	"github.com/steady/steady/internal/breaker"
	"github.com/steady/steady/internal/host"
	"github.com/steady/steady/internal/pool"
)

// ErrCircuitOpen is the cause of a call that a host's breaker stopped.
var ErrCircuitOpen = errors.New("circuit breaker is open")

// BreakerState is the position of a host's circuit breaker.
type BreakerState int

// The states.
const (
	BreakerClosed   = BreakerState(breaker.Closed)   // calls pass
	BreakerOpen     = BreakerState(breaker.Open)     // calls are held or refused
	BreakerHalfOpen = BreakerState(breaker.HalfOpen) // a probe is on its way
)

func (s BreakerState) String() string {
	switch s {
	case BreakerOpen:
		return "open"
	case BreakerHalfOpen:
		return "half-open"
	}
	return "closed"
}

// MarshalText gives the name, so that Stats read well as JSON.
func (s BreakerState) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// settings is for a Breaker whose defaults are filled in. given is as the user set it.
func (b Breaker) settings(given Breaker) breaker.Settings {
	return breaker.Settings{
		Disabled:    b.Failures == Off,
		Failures:    max(b.Failures, 0),
		Cooldown:    b.Cooldown,
		MaxCooldown: max(b.MaxCooldown, 0),
		Hold:        max(b.Hold, 0),
		HoldAdapts:  given.Hold == 0 && given.Failures == 0 && given.Cooldown == 0,
	}
}

// hasState reports whether b, as the user set it, asks for a breaker of its own.
// Hold only says how a call waits for one.
func (b Breaker) hasState() bool { return b.Failures != 0 || b.Cooldown != 0 || b.MaxCooldown != 0 }

// breakerScope says whose breaker applies, given the settings in force.
func (l layers) breakerScope(inForce breaker.Settings) (scope unique.Handle[host.BreakerScope]) {
	switch {
	case l.own(l.call).Breaker.hasState():
		inForce.Hold, inForce.HoldAdapts = 0, false
		return unique.Make(host.BreakerScope{Call: inForce})
	case l.own(l.route).Breaker.hasState():
		return unique.Make(host.BreakerScope{Route: l.route.key})
	}
	return scope
}

var denialReasons = [...]Reason{
	host.CircuitOpen: ReasonCircuitOpen, host.QuotaSpent: ReasonQuota, host.Paced: ReasonPacing,
	host.OverLimit: ReasonLimit, host.NoBudget: ReasonBudget, host.Canceled: ReasonCanceled,
}

// admit gets the permit for the next attempt, or says why there is none.
func (c *call) admit() Reason {
	for {
		if c.admission.Settings.Stale.Load() {
			c.reload()
			if c.spent() >= float64(c.policy.Retry.Attempts) {
				return ReasonAttempts
			}
			if c.mayHaveRun && !c.repeatable() {
				return ReasonUnsafe
			}
		}
		denied := c.askOrigins()
		c.report()
		if denied.Reason != host.Stale {
			return c.deny(denied)
		}
	}
}

// askOrigins asks the call's own origin, and its fallbacks once that has failed it.
func (c *call) askOrigins() host.Denial {
	if len(c.fallbacks) == 0 {
		return c.admission.Admit(host.Wait, &c.permit)
	}
	if c.origins == nil {
		if denied := c.admission.Admit(host.NoHold, &c.permit); denied.Reason != host.CircuitOpen {
			return denied
		}
	}
	return c.allOrigins().Admit(&c.admission, &c.permit)
}

func (c *call) deny(d host.Denial) Reason {
	c.retryAt = d.RetryAt
	return denialReasons[d.Reason]
}

func (c *call) allOrigins() *pool.Origins {
	if c.origins == nil {
		targets := []host.Target{c.admission.Target}
		for _, o := range c.fallbacks {
			h := c.t.hosts.Get(&host.Key{Scheme: o.Scheme, Host: o.Host(), Partition: c.home.Partition}, c.req)
			targets = append(targets, host.Target{Host: h, Settings: c.settingsAt(h)})
		}
		c.origins = pool.NewOrigins(targets)
	}
	return c.origins
}

// settingsAt is for the call at h, under the configuration in force. A fallback
// with a host entry of its own brings its Breaker, Limit and Retry.Budget.
func (c *call) settingsAt(h *host.Host) *host.Settings {
	config := c.t.currentConfig()
	p, entry := callLayerIn(c.req.Context()).apply(config.policyFor(&c.home.Origin, c.req)), config.hostPolicy(&h.Origin)
	if h == c.home || entry == config.unlisted {
		return &p.settings
	}
	l, own := p.layers, entry.layers.host
	mixed := *cmp.Or(l.host, l.defaults)
	mixed.Breaker, mixed.Limit, mixed.Retry.Budget = own.Breaker, own.Limit, own.Retry.Budget
	l.host = &mixed
	return &config.resolve(l).settings
}

// reload takes the terms of admission, and the Override, from the configuration that
// has replaced the call's. The rest of its policy stays, so that its attempts are alike.
func (c *call) reload() {
	config, l := c.t.currentConfig(), c.policy.layers
	l.override = config.unlisted.layers.override
	c.policy = config.resolve(l)
	if mode := c.policy.Idempotency.Mode; mode == NoKey || mode == CallerKey && c.key.ours {
		c.key = idempotencyKey{}
	}
	c.admission.Settings = c.settingsAt(c.admission.Host)
	if c.origins != nil {
		c.origins.Update(c.settingsAt)
	}
}
