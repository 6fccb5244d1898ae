package steady

import (
	"crypto/rand"
	"encoding/hex"
	"maps"
	"net/http"
	"strings"
)

// readOnly reports whether the method is safe, in the sense of RFC 9110 §9.2.1.
func readOnly(method string) bool {
	switch method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY":
		return true
	}
	return false
}

func idempotent(method string) bool {
	return readOnly(method) || method == http.MethodPut || method == http.MethodDelete
}

// An idempotencyKey makes a request safe to send again. The zero value is none.
type idempotencyKey struct {
	value string
	ours  bool // the caller's header lacks it
	blank bool // the caller's header has an empty one, which ours replaces
}

// keyFor finds the caller's key, or makes one for the whole call.
func keyFor(req *http.Request, p *Idempotency) (k idempotencyKey) {
	if p.Mode == NoKey {
		return k
	}
	if k.value, k.blank = keyIn(req.Header, p.Header); k.value != "" || p.Mode == CallerKey {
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
func (o *outgoing) addKey(key idempotencyKey, name string) {
	if !key.ours {
		return
	}
	h := maps.Clone(o.req.Header)
	if h == nil {
		h = http.Header{}
	}
	if key.blank {
		maps.DeleteFunc(h, func(k string, _ []string) bool { return strings.EqualFold(k, name) })
	}
	o.key[0] = key.value
	h[name] = o.key[:]
	o.req.Header = h
}

// repeatable reports whether the request may be sent again after it may have run.
func (c *call) repeatable() bool { return c.key.value != "" || idempotent(c.req.Method) }

// inProgress reports whether o may be the server's way to say that it is still
// running an earlier request of this call, under the same key.
func (c *call) inProgress(o *outcome) bool {
	if o.status() != http.StatusConflict || !c.mayHaveRun && !o.repeated() {
		return false
	}
	p := &c.plan.Idempotency
	own, _ := keyIn(c.req.Header, p.Header)
	return c.key.value != "" || p.Mode != NoKey && own != ""
}

// onceOnly reports whether net/http's own replays would break the policy.
func (c *call) onceOnly() bool { return c.plan.Retry.Attempts == 1 || !c.repeatable() }

// notRun reports whether a status says that the server did not run the request.
func notRun(status int) bool {
	return status == http.StatusRequestTimeout || status == http.StatusTooEarly || status == http.StatusTooManyRequests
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
