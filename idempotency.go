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

// chooseKey finds the caller's key, or makes one for the whole call.
func (c *call) chooseKey() {
	p := &c.plan.Idempotency
	if p.Mode == NoKey {
		return
	}
	if c.key, c.blankKey = keyIn(c.req.Header, p.Header); c.key != "" || p.Mode == CallerKey {
		return
	}
	// After a 307 or 308 the client starts again from the caller's headers.
	if from := c.req.Response; from != nil && from.Request != nil {
		c.key, _ = keyIn(from.Request.Header, p.Header)
	}
	if c.key == "" {
		c.key = p.NewKey(c.req)
	}
	c.addKey = c.key != ""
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

// withKey copies the caller's header and adds the key, whose value it keeps in store.
func (c *call) withKey(store *[1]string) http.Header {
	h, name := maps.Clone(c.req.Header), c.plan.Idempotency.Header
	if h == nil {
		h = http.Header{}
	}
	if c.blankKey {
		maps.DeleteFunc(h, func(k string, _ []string) bool { return strings.EqualFold(k, name) })
	}
	store[0] = c.key
	h[name] = store[:]
	return h
}

// repeatable reports whether the request may be sent again after it may have run.
func (c *call) repeatable() bool { return c.key != "" || idempotent(c.req.Method) }

// inProgress reports whether o may be the server's way to say that it is still
// running an earlier request of this call, under the same key.
func (c *call) inProgress(o *outcome) bool {
	if o.status() != http.StatusConflict || !c.mayHaveRun && !o.repeated() {
		return false
	}
	p := &c.plan.Idempotency
	own, _ := keyIn(c.req.Header, p.Header)
	return c.key != "" || p.Mode != NoKey && own != ""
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
