package download

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzContentRange(f *testing.F) {
	for _, seed := range []string{
		"bytes 0-0/1", "bytes 5-9/*", "bytes */10", "bytes 9-5/10", "bytes 0-10/10", "bytes -1-5/10", "bytes +1-5/10",
		"bytes 0-9223372036854775807/*", "bytes 0-5", "items 0-5/10", "",
	} {
		f.Add(seed, uint32(5), uint32(1))
	}
	grammar := regexp.MustCompile(`^bytes (\d+)-(\d+)/(\d+|\*)$`)
	f.Fuzz(func(t *testing.T, text string, skipped, more uint32) {
		if s, ok := parseContentRange(text); ok {
			match := grammar.FindStringSubmatch(text)
			require.NotNil(t, match)
			last, _ := strconv.ParseInt(match[2], 10, 64)
			require.Equal(t, last+1, s.end)
			require.True(t, 0 <= s.start && s.start < s.end && (s.size == -1 || s.end <= s.size), s)
		}

		want := span{int64(skipped), int64(skipped) + int64(more) + 1, 1 << 40}
		got, ok := parseContentRange(fmt.Sprintf("bytes %d-%d/%d", want.start, want.end-1, want.size))
		require.True(t, ok)
		require.Equal(t, want, got)
	})
}
