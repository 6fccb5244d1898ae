package hint

import (
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/internal/timeutil"
)

func hintHeaders() []string {
	names := []string{"Ratelimit"}
	for _, hint := range hints.waits {
		names = append(names, hint.header)
	}
	for _, hint := range hints.quotas {
		names = append(append(names, hint.remaining, hint.size), hint.resets...)
	}
	for _, hint := range hints.verdicts {
		names = append(names, hint.header)
	}
	return names
}

// A row under another spelling would never match.
func TestHintNamesAreCanonical(t *testing.T) {
	for _, name := range hintHeaders() {
		assert.Equal(t, http.CanonicalHeaderKey(name), name)
	}
}

func FuzzHints(f *testing.F) {
	for _, seed := range []string{
		"120", "2.0", "-1", "1e400", "9223372037", "1798225200.123", "1798225200000", "6m0s", "2562047h", "true",
		"Friday, 25-Dec-26 19:00:05 GMT", "Fri, 31 Dec 9999 23:59:59 GMT", "2026-12-25T19:01Z", `"a";r=0;t=30`,
	} {
		f.Add(seed, "Fri, 25 Dec 2026 19:00:00 GMT")
	}
	names := hintHeaders()
	f.Fuzz(func(t *testing.T, value, date string) {
		for _, name := range names {
			h := http.Header{"Date": {date}}
			for _, row := range hints.quotas {
				h[row.remaining] = []string{"0"}
			}
			h[name] = []string{value}
			wait, _ := RetryAfter(h)
			var all quota.Readings
			Quotas(h, &all)
			reset, _ := all.Spent()
			require.True(t, reset >= 0 && reset <= timeutil.Forever, "%s gave a reset of %v", name, reset)
			require.True(t, wait >= 0 && wait <= timeutil.Forever, "%s gave %v", name, wait)
			if n, err := strconv.ParseUint(value, 10, 20); err == nil && n > 0 && name == "Retry-After" {
				require.Equal(t, time.Duration(n)*time.Second, wait)
			}
		}
	})
}

func rateLimitWait(field string) time.Duration {
	var all quota.Readings
	readRateLimit(field, &all)
	wait, _ := all.Spent()
	return wait
}

func FuzzRateLimit(f *testing.F) {
	for _, seed := range []string{"limit=100, remaining=0, reset=5", `"a,b";r=0;t=30, c;r=1`, "default;a=0;w=30", `"\`, ";r=0;t=9"} {
		f.Add(seed, uint16(30))
	}
	f.Fuzz(func(t *testing.T, text string, reset uint16) {
		wait := rateLimitWait(text)
		require.True(t, wait >= 0 && wait <= timeutil.Forever, wait)

		// No policy's name changes what its parameters say.
		require.Zero(t, rateLimitWait(fmt.Sprintf("%q;r=1;t=%d", text, reset)))
		require.Equal(t, time.Duration(reset)*time.Second, rateLimitWait(fmt.Sprintf("%q;r=0;t=%d", text, reset)))
	})
}
