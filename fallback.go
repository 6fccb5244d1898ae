package steady

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/steady/steady/internal/secret"
)

var errDowngrade = fieldError{"Fallbacks", "go from https to http, which would send credentials in the clear: want https origins"}

func parseFallbacks(list []string) ([]origin, error) {
	var origins []origin
	for _, s := range list {
		u, err := url.Parse(s)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || !isHostName(canonicalName(u.Hostname())) ||
			u.Port() != "" && !isPort(u.Port()) || u.User != nil || u.Path != "" && u.Path != "/" || u.RawQuery != "" || u.Fragment != "" {
			return nil, fieldError{"Fallbacks", fmt.Sprintf(
				`entry is %q: want an origin with no user, path or query, such as "https://eu.example.com"`, secret.HideURL(s))}
		}
		if len(origins) > 0 && origins[len(origins)-1].scheme == "https" && u.Scheme == "http" {
			return nil, errDowngrade
		}
		origins = append(origins, originOf(u))
	}
	return origins, nil
}

func downgrades(scheme string, fallbacks []origin) bool {
	return scheme == "https" && slices.ContainsFunc(fallbacks, func(o origin) bool { return o.scheme == "http" })
}

// checkFallbacks fails a call that could be downgraded at once, so that the
// mistake does not wait for an outage to show.
func (c *call) checkFallbacks() error {
	// The context follows a redirect, but its fallbacks are not another origin's.
	if c.override != nil && redirectedAway(c.req) {
		c.fallbacks = c.host.planIn(c.config).fallbacks
	}
	if downgrades(c.req.URL.Scheme, c.fallbacks) {
		return fmt.Errorf("host %q: %w", c.host.key.host, errDowngrade)
	}
	return nil
}

// redirectedAway reports whether redirects have led req off the origin that the
// caller asked for.
func redirectedAway(req *http.Request) bool {
	for ; req.Response != nil; req = req.Response.Request {
		from := req.Response.Request
		to, err := url.Parse(first(req.Response.Header, "Location"))
		// A fallback may have answered, so a relative Location is judged by its form.
		if from == nil || err != nil || to.Host != "" && originOf(from.URL) != originOf(req.URL) {
			return true
		}
	}
	return false
}

// A detour is a call's way through its origins: its own, then the fallbacks.
type detour struct {
	stops []stop
	at    int // where the call is
	from  int // where it looks first for its next attempt
}

type stop struct {
	host      *host
	plan      *plan
	notBefore time.Time // zero until it has failed this call
	out       bool      // the call cannot use it again
	owed      float64   // to its budget, while the call is elsewhere
}

func (c *call) startDetour() *detour {
	if c.detour == nil {
		d := &detour{stops: []stop{{host: c.host, plan: c.plan}}}
		for _, o := range c.fallbacks {
			h := c.t.hosts.get(hostKey{o.scheme, o.host(), c.host.key.partition}, c.req)
			s := stop{host: h, plan: c.plan}
			if own := h.planIn(c.config); own != c.config.fallthru {
				s.plan = c.override.apply(own)
			}
			if !slices.ContainsFunc(d.stops, func(s stop) bool { return s.host == h }) {
				d.stops = append(d.stops, s)
			}
		}
		c.detour = d
	}
	return c.detour
}

// chooseOrigin moves the call to the first origin whose breaker admits it. If
// none does, it goes to the first that it may wait for.
func (c *call) chooseOrigin() {
	if len(c.fallbacks) == 0 {
		return
	}
	d, now := c.startDetour(), time.Now()
	waitAt, hopeful := -1, false
	for n := range d.stops {
		i := (d.from + n) % len(d.stops)
		if s := d.stops[i]; s.out || now.Before(s.notBefore) {
			continue
		}
		c.moveTo(i)
		c.host.mu.Lock()
		admitted := c.tryBreaker(now)
		c.host.unlock()
		if admitted {
			return
		}
		if held := !c.shutOut(now); waitAt < 0 || held && !hopeful {
			waitAt, hopeful = i, held
		}
	}
	c.moveTo(max(waitAt, 0))
}

func (c *call) moveTo(i int) {
	d := c.detour
	d.stops[d.at].owed = c.owed // one host's success does not repay another
	s := d.stops[i]
	d.at, c.host, c.local, c.owed, c.rerouted = i, s.host, s.plan, s.owed, i > 0
}

// failOver notes that the origin has failed, and rests it for wait if it gave a
// hint. It reports whether an untried one can take the call at once.
func (c *call) failOver(o *outcome, now time.Time, wait time.Duration) bool {
	if len(c.fallbacks) == 0 {
		return false
	}
	d := c.startDetour()
	if d.from = d.at; !o.health.failed() && !o.lost {
		return false // the origin works: a rate limit is not to be dodged
	}
	here := &d.stops[d.at]
	here.notBefore, here.out = now, o.lost || o.hint > c.plan.Retry.MaxRetryAfter
	if o.hint > 0 {
		here.notBefore = now.Add(wait)
	}
	d.from++
	return slices.ContainsFunc(d.stops, func(s stop) bool { return s.notBefore.IsZero() && c.open(s, now) })
}

// soonest follows a failOver that found no untried origin. One origin's hint, or
// its being of no use, does not bind the others: if one of them is ready sooner,
// soonest lifts both from o and returns the wait for that one.
func (c *call) soonest(o *outcome, now time.Time, wait time.Duration) time.Duration {
	d := c.detour
	if d == nil || d.from == d.at {
		return wait
	}
	backoff, out, least := wait-o.hint, d.stops[d.at].out, wait
	if out || c.shutOut(now) {
		least = 2 * forever
	}
	for i, s := range d.stops {
		rest := max(backoff, s.notBefore.Sub(now))
		if i != d.at && !s.out && rest < least && (out || c.open(s, now)) {
			wait, least, o.hint, o.stop = rest, rest, 0, ""
		}
	}
	return wait
}

// shutOut reports whether the breaker where the call is would neither admit nor hold it.
func (c *call) shutOut(now time.Time) bool {
	c.host.mu.Lock()
	defer c.host.mu.Unlock()
	_, holds := c.host.breaker.holdsUntil(now, &c.local.Breaker, c.lastStart(now))
	return !holds && c.blocked(c.host, c.local, now)
}

// openElsewhere reports whether another origin could take the call's next attempt.
func (c *call) openElsewhere(now time.Time) bool {
	return c.detour != nil && slices.ContainsFunc(c.detour.stops, func(s stop) bool {
		return s.host != c.host && !s.out && c.open(s, now)
	})
}

func (c *call) open(s stop, now time.Time) bool {
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	return !c.blocked(s.host, s.plan, now)
}

// redirect points a copy of a request at another origin.
func redirect(req *http.Request, to origin) {
	u := *req.URL
	u.Scheme, u.Host = to.scheme, to.host()
	req.URL, req.Host = &u, ""
}
