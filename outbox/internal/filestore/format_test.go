package filestore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/outbox/driver"
	"github.com/steady/steady/outbox/internal/record"
)

func TestLaneName(t *testing.T) {
	for name, lane := range map[string]driver.Lane{
		"a.test\x021a2b":                {Host: "a.test", Partition: "1a2b"},
		"a.test 0f\x01a \x02b":          {Host: "a.test", Seal: "0f", Label: "a \x02b"},
		"a.test 0f\x021a2b\x01a\x01b c": {Host: "a.test", Seal: "0f", Partition: "1a2b", Label: "a\x01b c"},
	} {
		assert.Equal(t, name, laneName(lane))
		assert.Equal(t, lane, parseLane(name))
	}
}

// In both, the sum is made right, so that the input reaches the parser.

func FuzzState(f *testing.F) {
	line := driver.Attempt{At: time.UnixMicro(7), Duration: 1, StatusCode: 503, Reason: "r", Excerpt: []byte{0}, Seal: "ab"}
	for _, s := range []state{{}, {blocked: true, expires: 9, Progress: driver.Progress{Attempts: 2, History: []driver.Attempt{line, line}}}} {
		b := s.encode()
		decoded, err := decodeState(b)
		require.NoError(f, err)
		require.Equal(f, s, decoded)
		f.Add(b[:len(b)-4])
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		s, err := decodeState(record.AppendSum(b))
		if err != nil {
			require.ErrorIs(t, err, driver.ErrDamaged)
			return
		}
		again, err := decodeState(s.encode())
		require.NoError(t, err)
		assert.Equal(t, s.encode(), again.encode())
	})
}

func FuzzHead(f *testing.F) {
	f.Add(record.AppendField(record.AppendField(nil, "a.test 0f\x01a b\x01c"), "key"))
	f.Add(appendInts(record.AppendField(record.AppendField(record.AppendField(nil, "a.test"), "key"), "group"), 40_000))
	f.Fuzz(func(t *testing.T, b []byte) {
		h, request, err := decodeRequest(record.AppendField(record.AppendField(nil, record.AppendSum(b)), "request"))
		if err != nil {
			require.ErrorIs(t, err, driver.ErrDamaged)
			return
		}
		again, request, err := decodeRequest(encodeRequest(h, request))
		require.NoError(t, err)
		assert.Equal(t, []any{h, "request"}, []any{again, string(request)})
	})
}
