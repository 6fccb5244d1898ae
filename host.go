package steady

import (
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unique"

	"github.com/steady/steady/internal/secret"
)

// host is the state of one origin and partition.
type host struct {
	key  hostKey
	plan atomic.Pointer[plan]

	// calm is the breaker's generation plus one while a call has nothing to
	// wait for, and otherwise 0. It lets a healthy call in without the lock.
	calm atomic.Uint64

	// These also keep the cache line above, which calls only read, from the writes below.
	origin      origin
	name, label string // the origin and the partition, as they may be shown

	tally   tally
	mu      sync.Mutex
	used    time.Time
	budget  budget
	pacer   pacer
	pauses  pauses
	breaker breaker
	counts  HostStats
	limiter limiter
	hedger  *hedger
}

func newHost(key hostKey, req *http.Request) *host {
	// The key's strings may be slices of a long URL.
	key = hostKey{unique.Make(key.scheme).Value(), strings.Clone(key.host), strings.Clone(key.partition)}
	h := &host{key: key, origin: originOf(&url.URL{Scheme: key.scheme, Host: key.host}), used: time.Now()}
	h.name, h.label = h.origin.String(), secret.Label(key.partition, req)
	h.calm.Store(1)
	return h
}

func (h *host) planIn(c *config) *plan {
	p := h.plan.Load()
	if p == nil || p.config != c {
		p = c.planFor(h.origin)
		h.plan.Store(p)
		if p.Breaker.Failures == Off { // nothing else would close it now
			h.mu.Lock()
			h.breaker.close()
			h.unlock()
		}
	}
	return p
}

func (h *host) isCalm() bool {
	return h.breaker.state == BreakerClosed && len(h.pacer.gates) == 0 && len(h.pauses.until) == 0
}

// unlock releases mu after a change that may have ended or begun the calm.
func (h *host) unlock() {
	var calm uint64
	if h.isCalm() {
		calm = h.breaker.generation + 1
	}
	if h.calm.Load() != calm {
		h.calm.Store(calm)
	}
	h.mu.Unlock()
}
