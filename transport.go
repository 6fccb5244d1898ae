package steady

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-cleanhttp"
)

// Transport is a resilient [http.RoundTripper]. The zero value is ready to use.
// Set its fields before the first call, and share it: what it learns of each
// host protects all its callers. It runs nothing in the background.
type Transport struct {
	// Base sends each attempt. If nil, the Transport makes a pooled one of its own.
	Base http.RoundTripper

	// Logger gets a record of each [Event]. If nil, nothing is logged.
	Logger *slog.Logger

	// Observe gets each [Event], on the goroutine of the call and under no lock.
	Observe func(context.Context, Event)

	config  atomic.Pointer[config]
	hosts   hostTable
	order   atomic.Uint64 // numbers the calls that have to wait
	ownOnce sync.Once
	own     *http.Transport
}

// NewClient returns a client on a new [Transport] with the default policy.
func NewClient() *http.Client { return &http.Client{Transport: &Transport{}} }

// RoundTrip makes a call: one attempt or several. When they end it returns the
// server's last response, whatever its status, or an [*Error] if there is none.
// It never changes req, and always closes its body.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if h, p, generation := t.clearFor(req); h != nil {
		return t.express(req, h, p, generation)
	}
	return t.call(req, nil)
}

func (t *Transport) call(req *http.Request, sent *headStart) (*http.Response, error) {
	c := call{t: t, req: req, ctx: req.Context(), headStart: sent}
	defer c.release()
	if c.err = c.prepare(); c.err != nil {
		return c.finish(ReasonPermanent)
	}
	resp, err := c.run()
	if err == nil && len(resp.Header) > 0 {
		c.makeResumable(resp)
	}
	return resp, err
}

// run is the life of a call: admit, send, classify, record, decide, wait.
func (c *call) run() (*http.Response, error) {
	for {
		if why := c.admit(); why != "" {
			return c.finish(why)
		}
		if !c.rewind() {
			return c.finish(ReasonBody)
		}
		var o outcome
		c.attempts++
		if c.hedges() {
			c.race(&o)
		} else {
			if c.send(&o); c.routine(&o) {
				return o.resp, nil
			}
			c.classify(&o)
			c.record(&o)
		}
		wait, why := c.decide(&o)
		if why != "" {
			return c.finish(why)
		}
		c.wait(&o, wait)
	}
}

// call is the state of one RoundTrip. It must stay on the stack: nothing that
// outlives a step may point to it.
type call struct {
	t        *Transport
	req      *http.Request
	ctx      context.Context
	config   *config
	override *override
	plan     *plan
	total    time.Time // when Timeout.Total ends
	key      idempotencyKey
	resuming bool // it fetches the rest of a download, which no SDK would retry
	body     upload

	// Where the next attempt goes, and its leave to go.
	host      *host
	local     *plan    // for that host's Breaker and Limit
	fallbacks []origin // where else it may go
	detour    *detour  // nil until the call's own origin is in trouble
	rerouted  bool     // host is not the origin in req
	ticket    ticket
	admitted  bool // the breaker awaits a result for ticket
	seated    bool // it has a place under Limit.Concurrent
	news      news

	// What has happened so far.
	headStart      *headStart
	attempts, sent int // sent counts hedges too
	maybeSent      bool
	mayHaveRun     bool
	refused        bool
	owed           float64 // retries taken from host's budget
	backoff        backoff
	resp           *http.Response // the last, until it is the caller's
	err            error          // of the last attempt
	retryAt        time.Time
	stopped        Reason

	order uint64   // see age
	quota routeKey // see quotaKey
}

// prepare sets the call up, from its head start if it had one.
func (c *call) prepare() error {
	if s := c.headStart; s != nil {
		c.host, c.plan, c.local, c.key = s.host, s.plan, s.plan, s.key
	} else if err := c.resolve(); err != nil {
		return err
	}
	if c.body.known = true; c.req.Body != nil {
		c.body.inspect(c.req, &c.plan.Retry)
	}
	if c.fallbacks = c.plan.fallbacks; len(c.fallbacks) > 0 {
		return c.checkFallbacks()
	}
	return nil
}

// resolve finds the call's host, policy and key.
func (c *call) resolve() error {
	if c.req.URL == nil {
		return errors.New("the request has no URL")
	}
	if c.override = overrideIn(c.ctx); c.override != nil && c.override.err != nil {
		return c.override.err
	}
	c.config = c.t.currentConfig()
	key := hostKey{scheme: c.req.URL.Scheme, host: c.req.URL.Host}
	if c.config.partition != nil {
		key.partition = c.config.partition(c.req)
	}
	c.host = c.t.hosts.get(key, c.req)
	c.plan = c.override.apply(c.host.planIn(c.config))
	c.local = c.plan
	if c.plan.Timeout.Total > 0 {
		c.total = time.Now().Add(c.plan.Timeout.Total)
	}
	if !idempotent(c.req.Method) {
		c.key = keyFor(c.req, &c.plan.Idempotency)
	}
	return nil
}

// age is the call's place in a line. It is taken when the call first meets
// trouble, so that retries go before newer calls.
func (c *call) age() uint64 {
	if c.order == 0 {
		c.order = c.t.order.Add(1)
	}
	return c.order
}

func (c *call) quotaKey() routeKey {
	if c.quota == 0 {
		c.quota = quotaKeyOf(c.req)
	}
	return c.quota
}

// release gives back all that the call still holds, even if a callback panics.
func (c *call) release() {
	c.body.release(c.req)
	c.dropResponse()
	if c.seated {
		c.host.vacate()
	}
	if c.admitted && c.ticket.probe() {
		c.host.mu.Lock()
		defer c.host.unlock()
		c.host.breaker.record(time.Now(), &c.local.Breaker, c.ticket, unknown, 0)
	}
}

// CloseIdleConnections closes those of Base, if it has such a method.
func (t *Transport) CloseIdleConnections() {
	if base, ok := t.base().(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

func (t *Transport) base() http.RoundTripper {
	if t.Base != nil {
		return t.Base
	}
	t.ownOnce.Do(func() { t.own = DefaultBase() })
	return t.own
}

// DefaultBase returns a new copy of what a nil [Transport.Base] gets, to be
// changed or wrapped: a pooled transport that takes proxies from the environment.
func DefaultBase() *http.Transport {
	base := cleanhttp.DefaultPooledTransport()
	// With fewer idle connections than callers, most requests would dial.
	base.MaxIdleConns, base.MaxIdleConnsPerHost = 1024, 256
	// A dead HTTP/2 connection stays in the pool until a ping fails.
	base.HTTP2 = &http.HTTP2Config{SendPingTimeout: 15 * time.Second, PingTimeout: 10 * time.Second}
	return base
}
