package steady

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/match"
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

// Configure validates cfg and puts it in force. Calls that are under way take its
// Breaker and Limit at once, and keep the rest of their policy.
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
		for _, w := range c.warnings {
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
	partition func(*http.Request) string
	warnings  []error
	stale     atomic.Bool // another has replaced it
}

func compile(cfg Config) (*config, error) {
	if err := cmp.Or(cfg.Default.validate(), noFallbacks(cfg.Default)); err != nil {
		return nil, configError("Default", "", err)
	}
	c := &config{partition: cfg.Partition}
	defaults := cfg.Default.clone()
	c.unlisted = c.resolve(layers{host: &defaults})

	written := map[match.Host]string{}
	for _, key := range slices.Sorted(maps.Keys(cfg.Hosts)) {
		pattern, err := match.ParseHost(key)
		if other, ok := written[pattern]; ok {
			err = fmt.Errorf("the same host as %q: keep one", other)
		}
		if err = cmp.Or(err, cfg.Hosts[key].validate()); err != nil {
			return nil, configError("Hosts", key, err)
		}
		set := cfg.Hosts[key].clone().over(defaults)
		p := c.resolve(layers{host: &set})
		if pattern.Port == httpx.DefaultPort("https") && downgrades("https", p.fallbacks) {
			return nil, configError("Hosts", key, errDowngrade)
		}
		written[pattern] = key
		c.hosts.Set(pattern, p)
		c.warn("Hosts", key, cappedDelay(&p.Retry))
	}
	return c, nil
}

// noFallbacks is for a policy that applies to every host.
func noFallbacks(p Policy) error {
	if len(p.Fallbacks) > 0 {
		return fieldError{"Fallbacks", "would get the credentials of every host: set them in a host's entry"}
	}
	return nil
}

func (c *config) warn(section, key string, err error) {
	if err != nil {
		c.warnings = append(c.warnings, configError(section, key, err))
	}
}

// cappedDelay finds two delays that are valid apart, and clash by inheritance.
func cappedDelay(r *Retry) error {
	if r.MaxDelay > 0 && r.BaseDelay > r.MaxDelay {
		return fieldError{"Retry.BaseDelay", fmt.Sprintf("is %v, but Retry.MaxDelay caps every wait at %v", r.BaseDelay, r.MaxDelay)}
	}
	return nil
}

// hostPolicy is the policy of the most specific entry for o.
func (c *config) hostPolicy(o httpx.Origin) *callPolicy {
	for p := range c.hosts.Matches(o) {
		return p
	}
	return c.unlisted
}

func (c *config) policyFor(o httpx.Origin, _ *http.Request) *callPolicy { return c.hostPolicy(o) }
