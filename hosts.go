package steady

import (
	"cmp"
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
	leastSlots = 8
)

// hostKey has a URL's Scheme and Host.
type hostKey struct{ scheme, host, partition string }

// canonical drops what does not tell hosts apart: case, a trailing dot and a default port.
func (k hostKey) canonical() hostKey {
	k.host = strings.TrimSuffix(k.host, ":")
	if rest, ok := strings.CutSuffix(k.host, defaultPort(k.scheme)); ok && strings.HasSuffix(rest, ":") {
		k.host = rest[:len(rest)-1]
	}
	k.host = strings.Replace(canonicalName(k.host), ".:", ":", 1)
	return k
}

func (k hostKey) hash() uint64 {
	hash := maphash.String(hashSeed, k.host)
	if k.partition != "" {
		hash = hash*31 + maphash.String(hashSeed, k.partition)
	}
	return hash
}

// hostTable holds at most maxHosts, and finds one without a lock. A sync.Map
// would cost a healthy call as much as all the rest.
type hostTable struct {
	slots atomic.Pointer[slots]
	mu    sync.Mutex // for changes
	size  int
}

// slots is a hash table with linear probing, at most half full. Hosts are only
// ever added to it: to grow or to evict, the table makes a new one.
type slots []atomic.Pointer[host]

// find returns the slot that has key, or else the empty one where it belongs.
func (s slots) find(key hostKey) (*atomic.Pointer[host], *host) {
	var i uint64
	if len(s) > leastSlots { // comparing a few keys costs less than a hash
		i = key.hash()
	}
	for ; ; i++ {
		slot := &s[i&uint64(len(s)-1)]
		if h := slot.Load(); h == nil || h.key == key {
			return slot, h
		}
	}
}

func (t *hostTable) lookup(key hostKey) (h *host) {
	if s := t.slots.Load(); s != nil {
		_, h = s.find(key)
	}
	return h
}

func (t *hostTable) get(key hostKey, req *http.Request) *host {
	if h := t.lookup(key); h != nil { // most URLs are canonical as they are
		return h
	}
	key = key.canonical()
	if h := t.lookup(key); h != nil {
		return h
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if h := t.lookup(key); h != nil {
		return h
	}
	if s := t.slots.Load(); s == nil || 2*t.size == len(*s) || t.size == maxHosts {
		t.rebuild()
	}
	h := newHost(key, req)
	slot, _ := t.slots.Load().find(key)
	slot.Store(h)
	t.size++
	return h
}

func (t *hostTable) all() iter.Seq[*host] {
	return func(yield func(*host) bool) {
		s := t.slots.Load()
		for i := 0; s != nil && i < len(*s); i++ {
			if h := (*s)[i].Load(); h != nil && !yield(h) {
				return
			}
		}
	}
}

// rebuild makes room for more hosts.
func (t *hostTable) rebuild() {
	hosts := slices.AppendSeq(make([]*host, 0, t.size), t.all())
	if len(hosts) == maxHosts {
		sortByWorth(hosts)
		hosts = hosts[evictBatch:]
	}
	size := leastSlots
	for size <= 2*len(hosts) {
		size *= 2
	}
	s := make(slots, size)
	for _, h := range hosts {
		slot, _ := s.find(h.key)
		slot.Store(h)
	}
	t.slots.Store(&s)
	t.size = len(hosts)
}

// sortByWorth puts first the hosts whose state matters least: idle before busy,
// healthy before open, and then the longest unused.
func sortByWorth(hosts []*host) {
	type candidate struct {
		host  *host
		worth int
		idle  time.Duration
	}
	all, now := make([]candidate, len(hosts)), time.Now()
	for i, h := range hosts {
		h.mu.Lock()
		h.book(now)
		all[i] = candidate{h, 0, now.Sub(h.used)}
		if h.counts.Waiting > 0 || h.limiter.inFlight > 0 {
			all[i].worth = 2
		} else if h.breaker.state != BreakerClosed {
			all[i].worth = 1
		}
		h.mu.Unlock()
	}
	slices.SortFunc(all, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.worth, b.worth), cmp.Compare(b.idle, a.idle))
	})
	for i, c := range all {
		hosts[i] = c.host
	}
}
