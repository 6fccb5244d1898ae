package steady

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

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
}

// Validate returns the error that [Transport.Configure] would. It wraps a [*ConfigError].
func (c Config) Validate() error { return new(Transport).Configure(c) }

// ConfigError says where a [Config] is invalid.
type ConfigError struct {
	Section string // the field of Config, such as "Default" or "Hosts"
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
	if e.Section == "Hosts" {
		return fmt.Sprintf("host %q: %v", secret.HideURL(e.Key), e.Err)
	}
	return fmt.Sprintf("%s: %v", e.Section, e.Err)
}

// Unwrap returns the fault without its place.
func (e *ConfigError) Unwrap() error { return e.Err }

// Configure validates cfg and puts it in force for calls that start from now
// on. It is safe under load, and keeps what is known of each host. After an
// error the old configuration stays.
func (t *Transport) Configure(cfg Config) error {
	c, err := compile(cfg)
	if err != nil {
		return fmt.Errorf("steady: %w", err)
	}
	t.config.Store(c)
	return nil
}

func (t *Transport) currentConfig() *config { return cmp.Or(t.config.Load(), unconfigured) }

// config is a Config that is valid and resolved. It never changes.
type config struct {
	fallthru  *plan
	hosts     map[pattern]*plan
	partition func(*http.Request) string
}

// A plan is a policy ready to run.
type plan struct {
	Policy             // every default filled in
	set       Policy   // only what the user set, for WithPolicy to inherit
	fallbacks []origin // Fallbacks, parsed
	config    *config  // that it is part of, if any
	express   bool
}

func newPlan(set Policy) *plan {
	fallbacks, _ := parseFallbacks(set.Fallbacks) // validated
	p := set.withDefaults()
	return &plan{Policy: p, set: set, fallbacks: fallbacks, express: p.express()}
}

var unconfigured, _ = compile(Config{})

func compile(cfg Config) (*config, error) {
	if err := cfg.Default.validate(); err != nil {
		return nil, configError("Default", "", err)
	}
	if len(cfg.Default.Fallbacks) > 0 {
		return nil, configError("Default", "", fieldError{"Fallbacks", "would get the credentials of every host: set them in a host's entry"})
	}
	c := &config{newPlan(cfg.Default.clone()), map[pattern]*plan{}, cfg.Partition}
	c.fallthru.config = c
	written := map[pattern]string{}
	for _, name := range slices.Sorted(maps.Keys(cfg.Hosts)) {
		pat, err := parsePattern(name)
		if err == nil {
			err = cfg.Hosts[name].validate()
		}
		if err != nil {
			return nil, configError("Hosts", name, err)
		}
		if other, ok := written[pat]; ok {
			return nil, configError("Hosts", name, fmt.Errorf("the same host as %q: keep one", other))
		}
		p := newPlan(cfg.Hosts[name].clone().over(c.fallthru.set))
		if pat.port == defaultPort("https") && downgrades("https", p.fallbacks) {
			return nil, configError("Hosts", name, errDowngrade)
		}
		written[pat], c.hosts[pat], p.config = name, p, c
	}
	return c, nil
}

func (c *config) planFor(o origin) *plan {
	for name := o.name; len(c.hosts) > 0; {
		for _, port := range [...]string{o.port, ""} {
			if p, ok := c.hosts[pattern{name, port}]; ok {
				return p
			}
		}
		_, parent, ok := strings.Cut(strings.TrimPrefix(name, "*."), ".")
		if !ok {
			break
		}
		name = "*." + parent
	}
	return c.fallthru
}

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
	last atomic.Pointer[[2]*plan] // a plan and its result: a context that is used again costs nothing
}

func overrideIn(ctx context.Context) *override {
	o, _ := ctx.Value(overrideKey{}).(*override)
	return o
}

// apply lays the override, if there is one, over p.
func (o *override) apply(p *plan) *plan {
	if o == nil {
		return p
	}
	last := o.last.Load()
	if last == nil || last[0] != p {
		last = &[2]*plan{p, newPlan(o.set.over(p.set))}
		o.last.Store(last)
	}
	return last[1]
}
