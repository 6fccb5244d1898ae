package hint

import (
	"iter"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/timeutil"
)

// Each parser here gives a wait from zero to forever, or false.

// parseNumber takes digits with an optional fraction, and not the signs,
// exponents and words that strconv would.
func parseNumber(s string) (float64, bool) {
	s = strings.TrimSpace(s)
	if s == "" || s == "." || strings.Count(s, ".") > 1 ||
		strings.ContainsFunc(s, func(r rune) bool { return (r < '0' || r > '9') && r != '.' }) {
		return 0, false
	}
	n, _ := strconv.ParseFloat(s, 64) // too large is +Inf, which is the right answer
	return n, true
}

func parseCount(s string, unit time.Duration) (time.Duration, bool) {
	n, ok := parseNumber(s)
	return timeutil.Duration(n*float64(unit) + 0.5), ok
}

func parseMillis(s string, _ http.Header) (time.Duration, bool) {
	return parseCount(s, time.Millisecond)
}

// parseRetryAfter takes seconds or a date.
func parseRetryAfter(s string, h http.Header) (time.Duration, bool) {
	if d, ok := parseCount(s, time.Second); ok {
		return d, true
	}
	return parseDate(s, h)
}

// parseReset takes any unit in use, since the header's name does not tell. Both
// cut-offs fall in September 2001, or sooner under testing/synctest, whose clock
// starts in 2000.
func parseReset(s string, h http.Header) (time.Duration, bool) {
	epoch := min(1e9, 0.9*float64(time.Now().Unix()))
	switch n, ok := parseNumber(s); {
	case ok && n < epoch:
		return parseCount(s, time.Second)
	case ok && n < 1000*epoch:
		return until(time.UnixMicro(int64(n*1e6)), h), true
	case ok:
		return until(time.UnixMilli(int64(min(n, 1e15))), h), true
	}
	if s = strings.TrimSpace(s); strings.HasSuffix(s, "s") || strings.HasSuffix(s, "m") || strings.HasSuffix(s, "h") {
		d, err := time.ParseDuration(s)
		return min(max(d, 0), timeutil.Forever), err == nil && d >= 0
	}
	return parseDate(s, h)
}

var httpLayouts = []string{
	http.TimeFormat, time.RFC850, time.ANSIC, // HTTP's three
	"Mon, 02 Jan 2006 15:04:05 UTC", time.RFC1123Z, // its near misses
}

const (
	isoMinutes  = "2006-01-02T15:04Z07:00"
	longestDate = 64 // keeps the work linear where many lines are measured against one Date
)

// parseTime tries the likeliest layout first: a failure allocates, and healthy responses have dates too.
func parseTime(s string) (time.Time, bool) {
	layouts := httpLayouts
	switch s = strings.TrimSpace(s[:min(len(s), longestDate)]); {
	case len(s) < len("2006-01-02T15:04Z"):
		return time.Time{}, false
	case s[4] == '-' && s[16] == ':':
		layouts = []string{time.RFC3339}
	case s[4] == '-':
		layouts = []string{isoMinutes}
	}
	for _, layout := range layouts {
		if t, err := time.Parse(layout, s); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

func parseDate(s string, h http.Header) (time.Duration, bool) {
	t, ok := parseTime(s)
	if !ok {
		return 0, false
	}
	return until(t, h), true
}

// until measures by the server's clock, where the response shows it.
func until(t time.Time, h http.Header) time.Duration {
	now, ok := parseTime(httpx.First(h, "Date"))
	if !ok || httpx.First(h, "Age") != "" {
		now = time.Now()
	}
	return min(max(t.Sub(now), 0), timeutil.Forever)
}

// param is the value of key in a list of key=value, without parameters of its own.
func param(list string, sep byte, key string) (value string) {
	for part := range splitUnquoted(list, sep) {
		if k, v, _ := strings.Cut(part, "="); strings.TrimSpace(k) == key {
			value, _, _ = strings.Cut(v, ";")
		}
	}
	return value
}

func splitUnquoted(s string, sep byte) iter.Seq[string] {
	return func(yield func(string) bool) {
		start, quoted := 0, false
		for i := 0; i < len(s); i++ {
			switch {
			case quoted && s[i] == '\\':
				i++
			case s[i] == '"':
				quoted = !quoted
			case s[i] == sep && !quoted:
				if !yield(s[start:i]) {
					return
				}
				start = i + 1
			}
		}
		yield(s[start:])
	}
}
