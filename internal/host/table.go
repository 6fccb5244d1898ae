package host

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/steady/steady/internal/breaker"
	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/secret"
)

const (
	maxHosts   = 10_000
	evictBatch = maxHosts / 16 // so that a crawler pays for a scan only now and then
	maxKeyPart = 300           // bytes; longer than any DNS name with a port

	limitMemory   = time.Minute // for which a limit counts as in use after a request
	breakerMemory = time.Hour   // for which an open breaker is worth more than a closed one
)

// A Key has a URL's Scheme and Host, and the name of a partition.
type Key struct{ Scheme, Host, Partition string }

// canonical drops what does not tell hosts apart: case, a trailing dot and a default port.
func (k Key) canonical() Key {
	k.Host = strings.TrimSuffix(k.Host, ":")
	if rest, ok := strings.CutSuffix(k.Host, httpx.DefaultPort(k.Scheme)); ok && strings.HasSuffix(rest, ":") {
		k.Host = rest[:len(rest)-1]
	}
	k.Host = strings.Replace(httpx.CanonicalName(k.Host), ".:", ":", 1)
	return Key{bounded(k.Scheme), bounded(k.Host), bounded(k.Partition)}
}

// bounded replaces the start of a long string with a digest. A redirect chooses
// the host's name, and the end of it is what patterns match.
func bounded(s string) string {
	if len(s) <= maxKeyPart {
		return s
	}
	digest := sha256.Sum256([]byte(s))
	return fmt.Sprintf("%x%s", digest[:16], s[len(s)-maxKeyPart+32:])
}

// A Table holds up to maxHosts hosts. The zero value is empty.
type Table struct {
	mu    sync.RWMutex
	hosts map[Key]*Host
}

// Get returns the host for a key, adding it if need be. req shows whether the
// partition is a secret.
func (t *Table) Get(given *Key, req *http.Request) *Host {
	if h := t.lookup(given); h != nil { // most URLs are canonical as they are
		return h
	}
	key := given.canonical()
	if h := t.lookup(&key); h != nil {
		return h
	}
	// The strings may be slices of a long URL.
	key = Key{strings.Clone(key.Scheme), strings.Clone(key.Host), strings.Clone(key.Partition)}
	origin := httpx.OriginOf(&url.URL{Scheme: key.Scheme, Host: key.Host})
	label := strings.Clone(bounded(secret.Label(given.Partition, req)))

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.hosts == nil {
		t.hosts = map[Key]*Host{}
	}
	if t.hosts[key] == nil {
		if len(t.hosts) == maxHosts {
			t.evict()
		}
		h := &Host{Origin: origin, Partition: key.Partition, Name: origin.String(), Label: label, used: mono.Now()}
		h.Conns.Init(origin)
		t.hosts[key] = h
	}
	return t.hosts[key]
}

func (t *Table) lookup(key *Key) *Host {
	t.mu.RLock()
	h := t.hosts[*key]
	t.mu.RUnlock()
	return h
}

func (t *Table) all() []*Host {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Values(t.hosts))
}

// Wake has every waiting call check whether its settings are stale.
func (t *Table) Wake() {
	for _, h := range t.all() {
		h.mu.Lock()
		for wake := range h.waiting {
			signal(wake)
		}
		h.mu.Unlock()
	}
}

// evict forgets the hosts whose state matters least, and of those the longest unused.
func (t *Table) evict() {
	type candidate struct {
		key   Key
		worth int
		used  mono.Time
	}
	all, now := make([]candidate, 0, len(t.hosts)), mono.Now()
	for key, h := range t.hosts {
		h.mu.Lock()
		all = append(all, candidate{key, h.worth(now), h.used})
		h.mu.Unlock()
	}
	slices.SortFunc(all, func(a, b candidate) int { return cmp.Or(cmp.Compare(a.worth, b.worth), cmp.Compare(a.used, b.used)) })
	for _, c := range all[:evictBatch] {
		delete(t.hosts, c.key)
	}
}

// worth is 2 for a host that has calls or a limit in use, 1 for one that was
// lately seen to be down, and 0 for the rest.
func (h *Host) worth(now mono.Time) int {
	idle := now.Sub(h.used)
	if h.calls > 0 || idle < limitMemory && h.throttles() {
		return 2
	}
	for _, l := range h.limiters.all {
		if l.busy() || now.Sub(l.fullAt) < limitMemory {
			return 2
		}
	}
	for _, b := range h.circuits.all {
		if b.State() != breaker.Closed && idle < breakerMemory {
			return 1
		}
	}
	return 0
}
