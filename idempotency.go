package steady

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/mono"
)

// An idempotencyKey makes a request safe to send again. The zero value is none.
type idempotencyKey struct {
	header, value string
	ours          bool // the caller's header lacks it
	blank         bool // the caller's header has an empty one, which ours replaces
}

// keyFor finds the caller's key, or makes one for the whole call.
func keyFor(req *http.Request, p *Idempotency) (k idempotencyKey) {
	if p.Mode == NoKey {
		return k
	}
	k.header = p.Header
	k.value, k.blank = keyIn(req.Header, p.Header)
	if k.value != "" || p.Mode == CallerKey {
		return k
	}
	// After a 307 or 308 the client starts again from the caller's headers.
	if from := req.Response; from != nil && from.Request != nil {
		k.value, _ = keyIn(from.Request.Header, p.Header)
	}
	if k.value == "" {
		k.value = p.NewKey(req)
	}
	k.ours = k.value != ""
	return k
}

// keyIn also finds a key that was put into the map under another spelling. A
// blank one is no key, but is reported.
func keyIn(h http.Header, name string) (key string, blank bool) {
	for k, v := range h {
		if len(k) == len(name) && strings.EqualFold(k, name) {
			if len(v) > 0 && strings.TrimSpace(v[0]) != "" {
				return v[0], false
			}
			blank = true
		}
	}
	return "", blank
}

// addKey puts a key of ours into a copy of the caller's header.
func (a *attempt) addKey(key idempotencyKey) {
	if !key.ours {
		return
	}
	h := maps.Clone(a.req.Header)
	if h == nil {
		h = http.Header{}
	}
	if key.blank {
		maps.DeleteFunc(h, func(k string, _ []string) bool { return strings.EqualFold(k, key.header) })
	}
	a.key[0] = key.value
	h[key.header] = a.key[:]
	a.req.Header = h
}

// idempotent reports whether the request may be sent any number of times, with no key.
func (c *call) idempotent() bool {
	return httpx.Idempotent(c.req.Method) || c.policy.Idempotency.Mode == ReadOnly
}

// repeatable reports whether the request may be sent again after it may have run.
func (c *call) repeatable() bool { return c.key.value != "" || c.idempotent() }

// mayHaveRun reports whether the server may have acted on the request.
func (o *outcome) mayHaveRun() bool {
	return o.repeated() || !o.unsent && !o.unauthorized && (!notRun(o.status()) && !o.limited || connectError(o.resp))
}

// connectError reports whether resp is an error from a Connect RPC's handler, with no
// wait asked for. Its resource_exhausted is a 429, also for a reply that was too large to send.
func connectError(resp *http.Response) bool {
	return httpx.First(resp.Request.Header, "Connect-Protocol-Version") != "" &&
		strings.HasPrefix(httpx.First(resp.Header, "Content-Type"), "application/json") && httpx.First(resp.Header, "Retry-After") == ""
}

// repeated reports whether the base sent the request again after it may have run.
func (o *outcome) repeated() bool { return o.attempt != nil && o.attempt.fate(nil).Replayed }

// inProgress reports whether o may be the server's way to say that it is still
// running an earlier request of this call, under the same key.
func (c *call) inProgress(o *outcome) bool {
	if o.status() != http.StatusConflict || !c.mayHaveRun && !o.repeated() {
		return false
	}
	p := &c.policy.Idempotency
	own, _ := keyIn(c.req.Header, p.Header)
	return c.key.value != "" || p.Mode != NoKey && own != ""
}

// onceOnly reports whether net/http's own replays would break the policy.
func (c *call) onceOnly() bool { return c.policy.Retry.Attempts == 1 || !c.repeatable() }

// noTransportRetry reports whether net/http is kept from replaying a keyed request, which it would
// do once for each idle connection. Any other base may need GetBody, as to sign.
func (c *call) noTransportRetry() bool {
	if c.key.value == "" || c.req.GetBody == nil || !httpx.HasBody(c.req) {
		return false
	}
	_, direct := c.t.base().(*http.Transport)
	return direct
}

// notRun reports whether a status says that the server did not run the request.
// A 408 does not: timeout middleware sends it while the handler runs on.
func notRun(status int) bool {
	return status == http.StatusTooEarly || status == http.StatusTooManyRequests
}

// A call resends at most maxResends requests for free: the first quickResends at once,
// and the others after waits that double, up to a second.
const quickResends, maxResends = 6, 16

// resends reports whether a request that failed should go again under the same permit,
// and readies that. It does if it declined its connection, or the connection turned it
// away unprocessed. That is routine, so it is no attempt, and says nothing of the host.
func (c *call) resends(o *outcome) bool {
	a := o.attempt
	if a == nil || errors.As(o.err, new(httpx.TimeoutError)) {
		return false
	}
	fate := a.fate(o.err)
	if fate.Dropped && c.sent == 1 && c.noTransportRetry() && !c.onceOnly() && c.body.Fault(a.upload) == nil {
		// Most likely the server closed an idle connection, but nothing proves that.
		// So this counts toward Retry.Attempts, and costs nothing else.
		if c.caller().Err() != nil || c.body.Rewind() != nil {
			return false
		}
		c.maybeSent, c.mayHaveRun, c.unsent = true, true, a
		c.admission.Attempts++
		return true
	}
	if !fate.Routine || c.resent >= maxResends && !fate.Declined || !c.body.Replayable() || c.body.Fault(a.upload) != nil {
		return false
	}
	if a.trace != nil && a.trace.SparesGetBody() {
		c.admission.Host.Conns.HidesGetBody.Store(true)
	}
	if n := c.resent - quickResends; n >= 0 && !fate.Declined {
		until := mono.Now().Add(min(10*time.Millisecond<<n, time.Second))
		if !c.caller().InTime(until) {
			return false
		}
		c.caller().Sleep(until, nil)
	}
	if c.caller().Err() != nil || c.body.Rewind() != nil {
		return false
	}
	c.sent, c.resent, c.unsent, c.lastUse = c.sent-1, c.resent+1, a, cmp.Or(a.use, c.lastUse)
	return true
}

// fate is what is known of a's way through net/http, which ended in err.
func (a *attempt) fate(err error) httpx.Fate {
	if a.trace != nil {
		return a.trace.Fate(err)
	}
	routine := err != nil && a.req.GetBody == nil && httpx.HasBody(&a.req) && httpx.Unprocessed(err)
	return httpx.Fate{
		Routine: routine, Unsent: routine, Dropped: errors.Is(err, httpx.ErrReplayStopped),
		Replayed: a.usage.Resent() || a.replays.Load() > 0,
	}
}

func newUUID(*http.Request) string {
	var b [16]byte
	rand.Read(b[:])
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80 // version 4, RFC 9562 variant
	s := [36]byte{8: '-', 13: '-', 18: '-', 23: '-'}
	hex.Encode(s[0:], b[0:4])
	hex.Encode(s[9:], b[4:6])
	hex.Encode(s[14:], b[6:8])
	hex.Encode(s[19:], b[8:10])
	hex.Encode(s[24:], b[10:])
	return string(s[:])
}
