package steady

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/host"
	"github.com/steady/steady/internal/httpx"
)

// WithPolicy returns a context whose calls take the fields that p sets, ahead
// of any earlier WithPolicy and of the [Config]. If p is invalid, those calls
// fail with an error that says why.
func WithPolicy(ctx context.Context, p Policy) context.Context {
	o := &override{set: p.clone()}
	if err := p.validate(); err != nil {
		o.err = fmt.Errorf("WithPolicy: %w", err)
	}
	if outer := overrideIn(ctx); outer != nil {
		o.set = o.set.over(outer.set)
		inherit(&o.err, outer.err)
	}
	return context.WithValue(ctx, overrideKey{}, o)
}

type overrideKey struct{}

type override struct {
	set  Policy
	err  error
	last atomic.Pointer[[2]*callPolicy] // a policy and its result: a context that is used again costs nothing
}

func overrideIn(ctx context.Context) *override {
	o, _ := ctx.Value(overrideKey{}).(*override)
	return o
}

// apply lays the override, if there is one, over p.
func (o *override) apply(p *callPolicy) *callPolicy {
	if o == nil {
		return p
	}
	last := o.last.Load()
	if last == nil || last[0] != p {
		l := p.layers
		l.call = &o.set
		last = &[2]*callPolicy{p, p.config.resolve(l)}
		o.last.Store(last)
	}
	return last[1]
}

// layers are the policies that apply to a call, as the user set them. Nil sets nothing.
type layers struct {
	call *Policy // from WithPolicy
	host *Policy // its entry, over Config.Default
}

// merged takes each field from the first layer that sets it, or else from the defaults.
func (l layers) merged() (p Policy) {
	for _, layer := range [...]*Policy{l.call, l.host} {
		if layer != nil {
			p = p.over(*layer)
		}
	}
	return p.withDefaults()
}

// A callPolicy is a policy that is ready to run. It never changes.
type callPolicy struct {
	Policy    // with every default filled in
	layers    layers
	config    *config
	fallbacks []httpx.Origin
	settings  host.Settings
}

func (c *config) resolve(l layers) *callPolicy {
	p := &callPolicy{Policy: l.merged(), layers: l, config: c}
	p.fallbacks, _ = parseFallbacks(p.Fallbacks) // validated
	p.settings = host.Settings{
		Priority:    host.Normal,
		Breaker:     p.Breaker.settings(),
		Limits:      l.limits(p.Limit),
		Learn:       p.Limit.Rate != Off,
		MaxAttempts: p.Retry.Attempts,
		MaxPause:    p.Retry.MaxRetryAfter,
		Budget:      max(p.Retry.Budget, 0),
		Stale:       &c.stale,
	}
	p.settings.BreakerScope = l.breakerScope(p.settings.Breaker)
	return p
}

// limits lists the limits that a call counts against, narrowest first. inForce
// is the merged Limit.
func (l layers) limits(inForce Limit) []host.Limit {
	all := []host.Limit{{Bounds: layers{host: l.host}.merged().Limit.bounds()}}
	if l.call != nil {
		// A call's own limit replaces a stricter one: that is how WithPolicy lifts a limit.
		own := l.call.Limit.part(inForce)
		for i := range all {
			all[i].Bounds = own.lift(all[i].Bounds)
		}
		all = slices.Insert(all, 0, host.Limit{Scope: host.LimitScope{Call: own.bounds()}, Bounds: own.bounds()})
	}
	return slices.DeleteFunc(all, func(limit host.Limit) bool { return limit.Rate == 0 && limit.Concurrent == 0 })
}

// part returns the fields of inForce that l has a say in. Rate and Burst go together.
func (l Limit) part(inForce Limit) (part Limit) {
	if l.Rate != 0 || l.Burst != 0 {
		part.Rate, part.Burst = inForce.Rate, inForce.Burst
	}
	if l.Concurrent != 0 {
		part.Concurrent = inForce.Concurrent
	}
	return part
}

// lift removes from b whatever l is looser in.
func (l Limit) lift(b host.Bounds) host.Bounds {
	if l.Rate == Off || l.Rate > b.Rate || l.Rate == b.Rate && l.Burst > b.Burst {
		b.Rate = 0
	}
	if l.Concurrent == Off || l.Concurrent > b.Concurrent {
		b.Concurrent = 0
	}
	return b
}

func (l Limit) bounds() host.Bounds {
	return host.Bounds{Rate: max(l.Rate, 0), Burst: l.Burst, Concurrent: max(l.Concurrent, 0)}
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
