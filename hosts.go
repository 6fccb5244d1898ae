package steady

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"iter"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxHosts   = 10_000
	evictBatch = maxHosts / 16 // so that a crawler pays for a scan only now and then
)

type hostKey struct {
	origin
	partition string
}

// host is the state of one origin and partition.
type host struct {
	key         hostKey
	name, label string // the origin and the partition, as they may be shown

	binding atomic.Pointer[binding]

	// calm is the breaker's generation plus one while a call has nothing to
	// wait for, and otherwise 0. It lets a healthy call in without the lock.
	calm atomic.Uint64

	mu      sync.Mutex
	used    time.Time
	counts  HostStats
	breaker breaker
	budget  budget
	pacer   pacer
	pauses  pauses
	limiter limiter
	hedger  *hedger
}

// A binding remembers a host's plan under one config.
type binding struct {
	config *config
	plan   *plan
}

func (h *host) planIn(c *config) *plan {
	b := h.binding.Load()
	if b == nil || b.config != c {
		b = &binding{c, c.planFor(h.key.origin)}
		h.binding.Store(b)
		if b.plan.Breaker.Failures == Off { // nothing else would close it now
			h.mu.Lock()
			h.breaker.close()
			h.unlock()
		}
	}
	return b.plan
}

// unlock releases mu after a change that may have ended or begun the calm.
func (h *host) unlock() {
	var calm uint64
	if h.breaker.state == BreakerClosed && len(h.pacer.gates) == 0 && len(h.pauses.until) == 0 {
		calm = h.breaker.generation + 1
	}
	if h.calm.Load() != calm {
		h.calm.Store(calm)
	}
	h.mu.Unlock()
}

// hostTable finds a host without a lock, and holds at most maxHosts.
type hostTable struct {
	hosts sync.Map // hostKey to *host
	mu    sync.Mutex
	size  int
}

func (t *hostTable) get(key hostKey, req *http.Request) *host {
	if h, ok := t.hosts.Load(key); ok {
		return h.(*host)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if h, ok := t.hosts.Load(key); ok {
		return h.(*host)
	}
	if t.size == maxHosts {
		t.evict()
	}
	// The key's strings may be slices of a long URL.
	o := origin{strings.Clone(key.scheme), strings.Clone(key.name), strings.Clone(key.port)}
	h := &host{key: hostKey{o, strings.Clone(key.partition)}, name: o.String(), used: time.Now()}
	h.label = partitionLabel(h.key.partition, req)
	h.calm.Store(1)
	t.hosts.Store(h.key, h)
	t.size++
	return h
}

func (t *hostTable) all() iter.Seq[*host] {
	return func(yield func(*host) bool) {
		t.hosts.Range(func(_, h any) bool { return yield(h.(*host)) })
	}
}

// evict drops the hosts whose state matters least: idle before busy, healthy
// before open, and then the longest unused.
func (t *hostTable) evict() {
	type candidate struct {
		host  *host
		worth int
		used  time.Time
	}
	all := make([]candidate, 0, t.size)
	for h := range t.all() {
		h.mu.Lock()
		c := candidate{h, 0, h.used}
		if h.counts.Waiting > 0 || h.limiter.inFlight > 0 {
			c.worth = 2
		} else if h.breaker.state != BreakerClosed {
			c.worth = 1
		}
		h.mu.Unlock()
		all = append(all, c)
	}
	slices.SortFunc(all, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.worth, b.worth), a.used.Compare(b.used))
	})
	for _, c := range all[:evictBatch] {
		t.hosts.Delete(c.host.key)
	}
	t.size -= evictBatch
}

// partitionLabel hides a partition that is a secret, as when the user splits a
// host by API key.
func partitionLabel(partition string, req *http.Request) string {
	if partition == "" {
		return ""
	}
	overlaps := func(s string) bool {
		return s != "" && (strings.Contains(s, partition) || len(s) >= 8 && strings.Contains(partition, s))
	}
	secrets := slices.Collect(credentials(req))
	for _, values := range req.URL.Query() {
		secrets = append(secrets, values...)
	}
	if overlaps(req.URL.RawQuery) || slices.ContainsFunc(secrets, overlaps) {
		return fmt.Sprintf("#%08x", uint32(maphash.String(hashSeed, partition)))
	}
	return partition
}
