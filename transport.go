package steady

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-cleanhttp"

	"github.com/steady/steady/internal/host"
	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/memory"
	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/pool"
	"github.com/steady/steady/internal/pool/conns"
	"github.com/steady/steady/internal/replay"
)

// Transport is a resilient [http.RoundTripper]. The zero value is ready to use.
// Set its fields before the first call, and share it: what it learns of each
// host protects all its callers. While idle it runs nothing, so it needs no closing.
type Transport struct {
	// Base sends each attempt. If nil, the Transport makes a pooled one of its own.
	Base http.RoundTripper

	// Logger gets a record of each [Event]. If nil, nothing is logged.
	Logger *slog.Logger

	// Observe gets each [Event], on the goroutine of the call and under no lock.
	Observe func(context.Context, Event)

	// BeforeAttempt may change the headers and the URL's query of each attempt, to
	// sign or authorise it. It gets its own copy, after every wait, with the key and
	// the origin set, also for hedges and resumed downloads. It must not read Body,
	// but may use GetBody. The copy's context ends when the attempt would.
	//
	// An error ends the call, and is not the host's fault. With BeforeAttempt set, a
	// 401 is tried once more, whatever the method and the key mode, if
	// [Retry.Attempts] allows.
	//
	// It also runs after a redirect to another host: check the URL before you add a credential.
	BeforeAttempt func(*http.Request, Attempt) error

	// Limiter shares [Limit.FleetRate] among processes. If nil, FleetRate has no effect.
	Limiter Limiter

	fleet   host.FleetHealth
	config  atomic.Pointer[config]
	hosts   host.Table
	memory  memory.Budget
	ownOnce sync.Once
	own     *http.Transport
}

// A Limiter keeps token buckets that several processes share. Package redislimit
// has one. A key names an origin, and holds no credential.
//
// Each method must return when ctx ends, which is after 250 ms. After an error,
// calls go on under learned pacing, and the Limiter is asked again each second.
type Limiter interface {
	// Reserve takes n tokens from the bucket for key, which holds burst and refills
	// at rate a second. It returns the wait until they may be used. If that is
	// longer than maxWait, it takes none.
	Reserve(ctx context.Context, key string, rate float64, burst, n int, maxWait time.Duration) (wait time.Duration, err error)

	// Pause makes later reservations for key wait until d from now, at least.
	Pause(ctx context.Context, key string, d time.Duration) error
}

// NewClient returns a client on a new [Transport] with the default policy.
func NewClient() *http.Client { return &http.Client{Transport: &Transport{}} }

// RoundTrip makes a call: one attempt or several. When they end it returns the
// server's last response, whatever its status, or an [*Error] if there is none.
// It never changes req, and always closes its body.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	c := call{t: t, req: req}
	defer c.release()
	if c.err = c.prepare(); c.err != nil {
		return c.finish(ReasonPermanent)
	}
	resp, err := c.run()
	if err == nil {
		c.makeResumable(resp)
	}
	return resp, err
}

// call is the state of one RoundTrip. It must stay on the stack: nothing that
// outlives a step may point to it.
type call struct {
	t        *Transport
	req      *http.Request
	policy   *callPolicy
	key      idempotencyKey
	body     replay.Body
	prepared bool // body has taken over the request's
	resuming bool // it fetches the rest of a download, which no SDK would retry

	// Where the next attempt goes, and its leave to go.
	home      *host.Host     // of the request's own origin
	fallbacks []httpx.Origin // where else it may go
	origins   *pool.Origins  // nil until home is in trouble
	admission host.Call
	permit    host.Permit
	lastUse   *conns.Use // of the last traced request, whose address the next avoids
	unsent    *attempt   // that the next request repeats, as it is

	// What has happened so far.
	sent         int // requests, hedges too
	resent       int // requests that were not processed, and do not count as sent
	maybeSent    bool
	mayHaveRun   bool
	reauthorized bool // a 401 has had its second try
	lastStatus   int
	local        bool   // the last attempt's failure may be that of one connection or address alone
	address      string // of the last attempt, if it is known
	failure      failure
	backoff      backoff
	resp         *http.Response // the last, until it is the caller's
	err          error          // of the last attempt
	retryAt      mono.Time
	stopped      Reason
}

// prepare finds the call's host, policy and key, and takes over the request body.
func (c *call) prepare() error {
	if c.req.URL == nil {
		return errors.New("the request has no URL")
	}
	config, own := c.t.currentConfig(), callLayerIn(c.req.Context())
	if own != nil && own.err != nil {
		return own.err
	}
	key := host.Key{Scheme: c.req.URL.Scheme, Host: c.req.URL.Host}
	if config.partition != nil {
		key.Partition = config.partition(c.req)
	}
	c.home = c.t.hosts.Get(&key, c.req)
	configured := config.policyFor(&c.home.Origin, c.req)
	c.policy = own.apply(configured)
	c.begin(host.Target{Host: c.home, Settings: &c.policy.settings})

	// A context follows a redirect, but its fallbacks are not another origin's.
	c.fallbacks = c.policy.fallbacks
	if len(c.fallbacks) > 0 && httpx.RedirectedAway(c.req) {
		c.fallbacks = configured.fallbacks
	}
	if downgrades(c.req.URL.Scheme, c.fallbacks) { // the mistake must not wait for an outage to show
		return fmt.Errorf("host %q: %w", c.home.Origin.Host(), errDowngrade)
	}
	if !c.idempotent() {
		c.key = keyFor(c.req, &c.policy.Idempotency)
	}
	c.takeBody()
	c.prepared = true
	return nil
}

// begin aims the call at its first target, and starts Timeout.Total.
func (c *call) begin(to host.Target) {
	c.admission.Target, c.admission.Caller.Request = to, c.req
	c.admission.Caller.Memory = &c.t.memory
	c.admission.Fleet = host.Fleet{Limiter: c.t.Limiter, Health: &c.t.fleet}
	if total := c.policy.Timeout.Total; total > 0 {
		c.admission.Caller.Total = mono.Now().Add(total)
	}
}

// run makes attempts until one is answered, or there is a reason to stop.
func (c *call) run() (*http.Response, error) {
	for {
		if stop := c.admit(); stop != "" { // waits for the breaker, the pace and the limits
			return c.finish(stop)
		}
		if !c.rewind() {
			return c.finish(ReasonBody)
		}
		var o outcome
		c.attempt(&o) // sends, classifies, and ends the permit
		wait, stop := c.decide(&o)
		if stop != "" {
			return c.finish(stop)
		}
		c.wait(&o, wait)
	}
}

// finish gives the caller the last response, or else an error.
func (c *call) finish(why Reason) (*http.Response, error) {
	if why == ReasonBody && c.caller().Err() != nil { // that cuts a rewind short
		why = ReasonCanceled
	}
	c.stopped = why
	if why == ReasonCanceled {
		c.dropResponse()
	}
	c.tellTier(why)
	resp := c.resp
	if resp == nil {
		c.body.Abandon()
		err := c.fail(why)
		c.emitEnd(0)
		return nil, err
	}
	if (resp.StatusCode >= 400 || why != answered) && c.final(why) {
		markFinal(resp, c.req)
	}
	c.emitEnd(resp.StatusCode)
	httpx.HandOver(resp)
	c.resp = nil
	return resp, nil
}

// release gives back all that the call still holds, even if a callback panics.
func (c *call) release() {
	if !c.prepared && c.req.Body != nil {
		c.req.Body.Close()
	}
	c.body.Release()
	c.dropResponse()
	c.admission.Return(&c.permit)
	c.admission.End()
}

func (c *call) dropResponse() {
	if c.resp != nil {
		c.resp.Body.Close()
		c.resp = nil
	}
}

func (c *call) caller() *httpx.Caller { return &c.admission.Caller }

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
// Its DialContext spreads connections over a name's addresses.
func DefaultBase() *http.Transport {
	base := cleanhttp.DefaultPooledTransport()
	base.DialContext, base.OnProxyConnectResponse = new(conns.Dialer).DialContext, httpx.CheckConnect
	if runtime.GOOS == "js" { // with a dialer, net/http would not use the browser's fetch
		base.DialContext = nil
	}
	// With fewer idle connections than callers, most requests would dial.
	base.MaxIdleConns, base.MaxIdleConnsPerHost = 1024, 256
	// A dead HTTP/2 connection stays in the pool until a ping fails.
	base.HTTP2 = &http.HTTP2Config{SendPingTimeout: 15 * time.Second, PingTimeout: 10 * time.Second}
	return base
}
