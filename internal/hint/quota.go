package hint

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/quota"
)

// Quotas fills in what h says of the server's quotas.
func Quotas(h http.Header, all *quota.Readings) {
	for _, field := range h["Ratelimit"] {
		readRateLimit(field, all)
	}
	rows := hints.quotas
	for i := range rows { // past a dozen headers, a lookup for each row costs less than a pass over h
		if remaining := h[rows[i].remaining]; len(remaining) > 0 {
			rows[i].read(remaining[0], h, all)
		}
	}
	if all[0].Name == "" {
		return
	}
	if age, _ := parseNumber(httpx.First(h, "Age")); age > 0 { // from a cache: no news of our quota
		*all = quota.Readings{}
	}
}

func (row *quotaHint) read(remaining string, h http.Header, all *quota.Readings) {
	left, ok := parseNumber(remaining)
	if !ok {
		return
	}
	r := quota.Reading{Name: row.remaining, Left: left, Refills: row.refills}
	r.Size, _ = parseNumber(httpx.First(h, row.size))
	for _, name := range row.resets {
		if d, ok := parseReset(httpx.First(h, name), h); ok {
			r.Reset = d
			break
		}
	}
	add(all, r)
}

// mostCount keeps a server's counts finite.
const mostCount = 1e15

// add puts r in the first free place. With none free, a spent quota takes that of
// the one that asks for the shortest wait.
func add(all *quota.Readings, r quota.Reading) {
	r.Left, r.Size = min(r.Left, mostCount), min(r.Size, mostCount)
	least := 0
	for i := range all {
		if all[i].Name == "" {
			all[i] = r
			return
		}
		if all[i].Wait() < all[least].Wait() {
			least = i
		}
	}
	if r.Wait() > all[least].Wait() {
		all[least] = r
	}
}

// mentionsQuota reports whether h shows what is left of a quota.
func mentionsQuota(h http.Header) bool {
	var all quota.Readings
	Quotas(h, &all)
	return all[0].Name != ""
}

// readRateLimit reads one line of the IETF's RateLimit field, which its drafts
// spell in three ways:
//
//	limit=100, remaining=0, reset=5
//	"default";r=0;t=30
//	default;a=0;w=30
func readRateLimit(field string, all *quota.Readings) {
	read := func(name, s string, sep byte, leftKey, resetKey string) {
		if left, ok := parseNumber(param(s, sep, leftKey)); ok {
			r := quota.Reading{Name: cmp.Or(name, "Ratelimit"), Left: left}
			r.Size, _ = parseNumber(param(s, sep, "limit"))
			r.Reset, _ = parseCount(param(s, sep, resetKey), time.Second)
			add(all, r)
		}
	}
	for item := range splitUnquoted(field, ',') {
		policy, _, _ := strings.Cut(item, ";")
		read(policy, item, ';', "r", "t")
		read(policy, item, ';', "a", "w")
	}
	read("", field, ',', "remaining", "reset")
}
