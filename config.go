package steady

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/match"
	"github.com/steady/steady/internal/partition"
	"github.com/steady/steady/internal/secret"
)

// Config holds the policies of a [Transport].
type Config struct {
	Default Policy

	// Hosts has keys such as "api.example.com" (any port), "api.example.com:8443"
	// and "*.example.com" (subdomains at any depth). Case and a trailing dot are
	// ignored. Only the most specific entry applies: the longest name, and then
	// the one with a port.
	Hosts map[string]Policy

	// Partition splits a host's breaker, budget and limits by the name that it
	// returns: a tenant, a route or a model.
	Partition func(*http.Request) string

	// Routes has patterns of [http.ServeMux] as keys, such as
	// "POST api.example.com/charges/{id}". The host is optional, and is written as
	// in Hosts. Only the most specific entry applies, over the policy of the host.
	// There may be 4,000.
	Routes map[string]Policy

	// Override is the operator's last word: a field that it sets outranks all
	// others, [WithPolicy] too.
	Override Policy
}

// Validate returns the error that [Transport.Configure] would. It wraps a [*ConfigError].
func (c Config) Validate() error { return new(Transport).Configure(c) }

// ConfigError says where a [Config] is invalid.
type ConfigError struct {
	Section string // the field of Config: "Default", "Hosts", "Routes" or "Override"
	Key     string // the entry, if Section is a map
	Field   string // of the Policy, such as "Retry.MaxDelay"; "" if Key itself is at fault
	Err     error
}

func configError(section, key string, err error) error {
	var bad fieldError
	errors.As(err, &bad)
	return &ConfigError{Section: section, Key: key, Field: bad.field, Err: err}
}

func (e *ConfigError) Error() string {
	switch e.Section {
	case "Hosts":
		return fmt.Sprintf("host %q: %v", secret.HideURL(e.Key), e.Err)
	case "Routes":
		return fmt.Sprintf("route %q: %v", secret.HideURL(e.Key), e.Err)
	}
	return fmt.Sprintf("%s: %v", e.Section, e.Err)
}

// Unwrap returns the fault without its place.
func (e *ConfigError) Unwrap() error { return e.Err }

// Configure validates cfg and puts it in force. Calls that are under way take its
// Breaker and Limit at once, and its Override from their next attempt. They keep
// the rest of their policy.
//
// It is safe under load, and keeps what is known of each host. After an error the
// old configuration stays. Settings that are valid but look mistaken are logged.
func (t *Transport) Configure(cfg Config) error {
	c, err := compile(cfg)
	if err != nil {
		return fmt.Errorf("steady: %w", err)
	}
	if old := t.config.Swap(c); old != nil {
		old.stale.Store(true)
		t.hosts.Wake()
	}
	if t.Logger != nil {
		for _, w := range c.warnings(t.Limiter != nil) {
			t.Logger.Warn("steady: configuration", "warning", w.Error())
		}
	}
	return nil
}

func (t *Transport) currentConfig() *config {
	if t.config.Load() == nil {
		defaults, _ := compile(Config{})
		t.config.CompareAndSwap(nil, defaults)
	}
	return t.config.Load()
}

// config is a Config that is valid and resolved.
type config struct {
	unlisted  *callPolicy // for hosts with no entry
	hosts     match.Hosts[*callPolicy]
	routes    match.Routes[*route]
	partition func(*http.Request) string
	stale     atomic.Bool // another has replaced it

	// In the order of their keys.
	hostList  []*callPolicy
	routeList []*route
}

type route struct {
	layer
	pattern  match.Route
	resolved sync.Map // from a host's *callPolicy to that with this route
}

// maxRoutes bounds the check for overlaps, which may compare every pair.
const maxRoutes = 4000

func compile(cfg Config) (*config, error) {
	if err := cmp.Or(cfg.Default.validate(), noFallbacks(cfg.Default)); err != nil {
		return nil, configError("Default", "", err)
	}
	if err := cmp.Or(cfg.Override.validate(), noFallbacks(cfg.Override)); err != nil {
		return nil, configError("Override", "", err)
	}
	c := &config{partition: cfg.Partition}
	c.unlisted = c.resolve(layers{
		override: &layer{Policy: cfg.Override.clone(), section: "Override"},
		defaults: &layer{Policy: cfg.Default.clone(), section: "Default"},
	})
	for _, key := range slices.Sorted(maps.Keys(cfg.Hosts)) {
		if err := c.addHost(key, cfg.Hosts[key]); err != nil {
			return nil, configError("Hosts", key, err)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(cfg.Routes)) {
		if err := c.addRoute(key, cfg.Routes[key]); err != nil {
			return nil, configError("Routes", key, err)
		}
	}
	return c, nil
}

func (c *config) addHost(key string, p Policy) error {
	pattern, err := match.ParseHost(key)
	if err = cmp.Or(err, p.validate(), noDowngrade(pattern, p)); err != nil {
		return err
	}
	if other, ok := c.hosts.Get(pattern); ok {
		return fmt.Errorf("the same host as %q: keep one", other.layers.host.key)
	}
	l := c.unlisted.layers
	l.host = &layer{p.clone(), "Hosts", key}
	resolved := c.resolve(l)
	c.hosts.Set(pattern, resolved)
	c.hostList = append(c.hostList, resolved)
	return nil
}

func (c *config) addRoute(key string, p Policy) error {
	if len(c.routeList) == maxRoutes {
		return fmt.Errorf("there are more than %d routes", maxRoutes)
	}
	pattern, err := match.ParseRoute(key)
	if err == nil && pattern.Host == (match.Host{}) {
		err = noFallbacks(p)
	}
	if err = cmp.Or(err, p.validate(), noDowngrade(pattern.Host, p)); err != nil {
		return err
	}
	r := &route{layer: layer{p.clone(), "Routes", key}, pattern: pattern}
	c.routeList = append(c.routeList, r)
	return c.routes.Add(pattern, r)
}

// noFallbacks is for a policy that applies to every host.
func noFallbacks(p Policy) error {
	if len(p.Fallbacks) > 0 {
		return fieldError{"Fallbacks", "would get the credentials of every host: set them in a host's entry"}
	}
	return nil
}

func noDowngrade(pattern match.Host, p Policy) error {
	if fallbacks, _ := parseFallbacks(p.Fallbacks); pattern.Port == httpx.DefaultPort("https") && downgrades("https", fallbacks) {
		return errDowngrade
	}
	return nil
}

// hostPolicy is the policy of the most specific entry for o.
func (c *config) hostPolicy(o *httpx.Origin) *callPolicy {
	if p, ok := c.hosts.Best(o); ok {
		return p
	}
	return c.unlisted
}

// policyFor is the policy of req, whose origin is o, before WithPolicy.
func (c *config) policyFor(o *httpx.Origin, req *http.Request) *callPolicy {
	p := c.hostPolicy(o)
	if len(c.routeList) > 0 {
		for r := range c.routes.Matches(*o, httpx.Method(req), req.URL.EscapedPath()) {
			return r.over(p)
		}
	}
	return p
}

func (r *route) over(p *callPolicy) *callPolicy {
	resolved, ok := r.resolved.Load(p)
	if !ok {
		l := p.layers
		l.route = &r.layer
		resolved, _ = r.resolved.LoadOrStore(p, p.config.resolve(l))
	}
	return resolved.(*callPolicy)
}

// warnings lists what is valid in c, but is likely to surprise.
func (c *config) warnings(hasLimiter bool) (all []error) {
	check := func(own, shadowed *layer, inForce *callPolicy) {
		for _, w := range [...]error{cappedDelay(own, inForce), unsharedRate(own, hasLimiter), dropped(shadowed, inForce)} {
			if w != nil {
				all = append(all, configError(own.section, own.key, w))
			}
		}
	}
	check(c.unlisted.layers.override, nil, c.unlisted)
	check(c.unlisted.layers.defaults, nil, c.unlisted)
	for _, p := range c.hostList {
		check(p.layers.host, c.shadowedHost(p), p)
	}
	for _, r := range c.routeList {
		example := r.pattern.Host.Example()
		ofHost := c.hostPolicy(&example)
		check(&r.layer, c.shadowedRoute(r), r.over(ofHost))
		if own, limit := r.Limit, ofHost.Limit; limit.Rate > 0 && (own.Rate == Off || own.Rate > limit.Rate) {
			all = append(all, configError(r.section, r.key, fieldError{"Limit.Rate", fmt.Sprintf("cannot raise its host's, which is %g", limit.Rate)}))
		}
	}
	return all
}

// shadowedHost is the entry that would apply to p's hosts if p were not there.
func (c *config) shadowedHost(p *callPolicy) *layer {
	pattern, _ := match.ParseHost(p.layers.host.key) // validated
	for other := range c.hosts.Matches(pattern.Example()) {
		if other != p {
			return other.layers.host
		}
	}
	return nil
}

func (c *config) shadowedRoute(r *route) *layer {
	past, method := false, cmp.Or(r.pattern.Method, http.MethodPost) // where a dropped setting does most harm
	for other := range c.routes.Matches(r.pattern.Host.Example(), method, r.pattern.ExamplePath()) {
		if past && other != r {
			return &other.layer
		}
		past = past || other == r
	}
	return nil
}

// cappedDelay finds two delays that are valid apart, and clash by inheritance.
func cappedDelay(own *layer, inForce *callPolicy) error {
	if r := &inForce.Retry; (own.Retry.BaseDelay > 0 || own.Retry.MaxDelay > 0) && r.MaxDelay > 0 && r.BaseDelay > r.MaxDelay {
		return fieldError{"Retry.BaseDelay", fmt.Sprintf("is %v, but Retry.MaxDelay caps every wait at %v", r.BaseDelay, r.MaxDelay)}
	}
	return nil
}

func unsharedRate(own *layer, hasLimiter bool) error {
	if own.Limit.FleetRate > 0 && !hasLimiter {
		return fieldError{"Limit.FleetRate", "has no effect, since Transport.Limiter is nil"}
	}
	return nil
}

// dropped names the settings of a less specific entry that are lost, since entries
// do not inherit from each other.
func dropped(shadowed *layer, inForce *callPolicy) error {
	if shadowed == nil {
		return nil
	}
	var lost []string
	for _, f := range policyFields {
		from := inForce.layers.source(f)
		chosen := from != nil && (from.section == shadowed.section || from.section == "Override")
		if f.isSet(&shadowed.Policy) && !chosen && f.format(&shadowed.Policy) != f.format(&inForce.Policy) {
			lost = append(lost, fmt.Sprintf("%s (%s)", f.name, f.format(&shadowed.Policy)))
		}
	}
	if len(lost) == 0 {
		return nil
	}
	return fmt.Errorf("does not inherit %s from %q: repeat what it should keep", strings.Join(lost, ", "), shadowed.key)
}

// The outbox keeps tenants apart by the partition, which has no public accessor.
func init() {
	partition.Of = func(rt http.RoundTripper) func(*http.Request) string {
		if t, ok := rt.(*Transport); ok {
			return t.currentConfig().partition
		}
		return nil
	}
}
