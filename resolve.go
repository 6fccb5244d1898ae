package steady

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/steady/steady/internal/host"
	"github.com/steady/steady/internal/httpx"
)

// WithPolicy returns a context whose calls take the fields that p sets, ahead of
// any earlier WithPolicy and of all the [Config] but its Override. If p is invalid,
// those calls fail with an error that says why.
func WithPolicy(ctx context.Context, p Policy) context.Context {
	own := &callLayer{layer: layer{Policy: p.clone(), section: "WithPolicy"}}
	if err := p.validate(); err != nil {
		own.err = fmt.Errorf("WithPolicy: %w", err)
	}
	if outer := callLayerIn(ctx); outer != nil {
		own.Policy = own.over(outer.Policy)
		inherit(&own.err, outer.err)
	}
	return context.WithValue(ctx, callLayerKey{}, own)
}

type callLayerKey struct{}

type callLayer struct {
	layer
	err  error
	last atomic.Pointer[[2]*callPolicy] // the last use of apply: a context that is used again costs nothing
}

func callLayerIn(ctx context.Context) *callLayer {
	own, _ := ctx.Value(callLayerKey{}).(*callLayer)
	return own
}

// apply lays the call's own policy, if it has a valid one, over p.
func (own *callLayer) apply(p *callPolicy) *callPolicy {
	if own == nil || own.err != nil {
		return p
	}
	last := own.last.Load()
	if last == nil || last[0] != p {
		l := p.layers
		l.call = &own.layer
		last = &[2]*callPolicy{p, p.config.resolve(l)}
		own.last.Store(last)
	}
	return last[1]
}

// PolicyFor returns the policy that a call with req would have now, with the
// defaults filled in. A field that is still zero adapts, or sets no limit.
func (t *Transport) PolicyFor(req *http.Request) Policy { return t.policyFor(req).clone() }

func (t *Transport) policyFor(req *http.Request) *callPolicy {
	origin := httpx.OriginOf(req.URL)
	return callLayerIn(req.Context()).apply(t.currentConfig().policyFor(&origin, req))
}

// A Setting is one field of the policy in force, for people to read.
type Setting struct {
	Field string // such as "Retry.Attempts"
	Value string // such as "6", "200ms", "NoKey", "Off" or "unset"

	// Source is "Override", "WithPolicy", "Routes", "Hosts" or "Default", or "" for
	// the built-in default. Key is the entry of Routes or Hosts.
	Source, Key string
}

// Explain lists every field of [Transport.PolicyFor], with where its value came from.
func (t *Transport) Explain(req *http.Request) []Setting {
	p, all := t.policyFor(req), make([]Setting, len(policyFields))
	for i, f := range policyFields {
		all[i] = Setting{Field: f.name, Value: f.format(&p.Policy)}
		if from := p.layers.source(f); from != nil {
			all[i].Source, all[i].Key = from.section, from.key
		}
	}
	return all
}

// A layer is a policy as the user set it, and where.
type layer struct {
	Policy
	section, key string
}

// layers are those that apply to a call. Nil sets nothing.
type layers struct{ override, call, route, host, defaults *layer }

func (l layers) inOrder() [5]*layer {
	return [...]*layer{l.override, l.call, l.route, l.host, l.defaults}
}

// given takes each field from the first layer that sets it.
func (l layers) given() (p Policy) {
	for _, next := range l.inOrder() {
		if next != nil {
			p = p.over(next.Policy)
		}
	}
	return p
}

// limit is the Limit in force.
func (l layers) limit() (inForce Limit) {
	for _, next := range l.inOrder() {
		if next != nil {
			inForce = inForce.over(next.Limit)
		}
	}
	return inForce.over(builtIn.Limit)
}

// source is the layer that gives f its value, or nil.
func (l layers) source(f policyField) *layer {
	for _, next := range l.inOrder() {
		if next != nil && f.isSet(&next.Policy) {
			return next
		}
	}
	return nil
}

// own is the Breaker and the Limit that a route's or a call's layer sets, less
// what the Override takes out of its hands.
func (l layers) own(of *layer) (p Policy) {
	if of == nil {
		return p
	}
	p.Breaker, p.Limit = of.Breaker, of.Limit
	yieldTo(&p.Breaker.Failures, l.override.Breaker.Failures)
	yieldTo(&p.Breaker.Cooldown, l.override.Breaker.Cooldown)
	yieldTo(&p.Breaker.MaxCooldown, l.override.Breaker.MaxCooldown)
	yieldTo(&p.Limit.Rate, l.override.Limit.Rate)
	yieldTo(&p.Limit.Burst, l.override.Limit.Burst)
	yieldTo(&p.Limit.Concurrent, l.override.Limit.Concurrent)
	yieldTo(&p.Limit.FleetRate, l.override.Limit.FleetRate)
	return p
}

func yieldTo[T number](field *T, override T) {
	if override != 0 {
		*field = 0
	}
}

// A callPolicy is a policy that is ready to run. It never changes.
type callPolicy struct {
	Policy           // with every default filled in
	given     Policy // as the user set it
	layers    layers
	config    *config
	fallbacks []httpx.Origin
	settings  host.Settings
}

var priorities = [...]host.Priority{LowPriority: host.Low, NormalPriority: host.Normal, HighPriority: host.High}

func (c *config) resolve(l layers) *callPolicy {
	given := l.given()
	p := &callPolicy{Policy: given.withDefaults(), given: given, layers: l, config: c}
	p.fallbacks, _ = parseFallbacks(p.Fallbacks) // validated
	p.settings = host.Settings{
		Priority:      priorities[p.Priority],
		Breaker:       p.Breaker.settings(p.given.Breaker),
		Limits:        l.limits(),
		MaxWait:       max(p.Limit.MaxWait, 0),
		Learn:         p.Limit.Rate != Off,
		AttemptsAdapt: p.given.Retry.Attempts == 0,
		MaxPause:      p.Retry.MaxRetryAfter,
		Budget:        max(p.Retry.Budget, 0),
		BudgetAdapts:  p.given.Retry.Budget == 0,
		Stale:         &c.stale,
	}
	p.settings.BreakerScope = l.breakerScope(p.settings.Breaker)
	if l.route != nil {
		p.settings.Route = l.route.key
	}
	return p
}

// limits lists the limits that a call counts against, narrowest first.
func (l layers) limits() []host.Limit {
	atRoute := l
	atRoute.call = nil
	atHost := atRoute
	atHost.route = nil
	all := []host.Limit{{Bounds: atHost.limit().bounds()}}
	if l.route != nil {
		own := l.own(l.route).Limit.part(atRoute.limit())
		all = slices.Insert(all, 0, host.Limit{Scope: host.LimitScope{Route: l.route.key}, Bounds: own.bounds()})
	}
	if l.call != nil {
		own := l.own(l.call).Limit.part(l.limit())
		for i := range all {
			all[i].Bounds = own.lift(all[i].Bounds)
		}
		all = slices.Insert(all, 0, host.Limit{Scope: host.LimitScope{Call: own.bounds()}, Bounds: own.bounds()})
	}
	return slices.DeleteFunc(all, func(b host.Limit) bool { return b.Rate == 0 && b.Concurrent == 0 && b.FleetRate == 0 })
}

// part completes a layer's own limit from the one in force: Rate and Burst go together.
func (l Limit) part(inForce Limit) Limit {
	if l.Burst != 0 {
		l.Rate = inForce.Rate
	}
	l.Burst = inForce.Burst
	return l
}

// lift loosens b wherever a call's own limit l is looser, which is how WithPolicy
// raises one. A higher rate replaces b's: one bucket cannot refill at two rates.
func (l Limit) lift(b host.Bounds) host.Bounds {
	switch {
	case l.Rate == Off || l.Rate > b.Rate:
		b.Rate = 0
	case l.Rate == b.Rate:
		b.Burst = max(b.Burst, l.Burst)
	}
	if b.Concurrent > 0 && (l.Concurrent == Off || l.Concurrent > b.Concurrent) {
		b.Concurrent = max(l.Concurrent, 0)
	}
	if l.FleetRate == Off {
		b.FleetRate = 0
	}
	return b
}

func (l Limit) bounds() host.Bounds {
	return host.Bounds{Rate: max(l.Rate, 0), FleetRate: max(l.FleetRate, 0), Burst: l.Burst, Concurrent: max(l.Concurrent, 0)}
}
