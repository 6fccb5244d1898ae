package replay

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/internal/memory"
)

func request(t *testing.T, body io.Reader) *http.Request {
	req, err := http.NewRequest(http.MethodPut, "/", body)
	require.NoError(t, err)
	return req
}

// send reads up to n bytes as an attempt would, and closes the body.
func send(t *testing.T, b *Body, n int) []byte {
	require.NoError(t, b.Rewind())
	body, _ := b.Take()
	defer body.Close()
	sent, err := io.ReadAll(io.LimitReader(body, int64(n)))
	require.NoError(t, err)
	return sent
}

type seeker struct{ *bytes.Reader }

func (seeker) Close() error { return nil }

func TestEveryAttemptGetsTheWholeBody(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	data := make([]byte, 3*chunk+17)
	for i := range data {
		data[i] = byte(random.Int())
	}
	oneShot := func() io.Reader { return iotest.HalfReader(bytes.NewReader(data)) }
	for name, tc := range map[string]struct {
		body   io.Reader
		limits Limits
		held   int64 // by other calls
	}{
		"in memory":          {body: bytes.NewReader(data)},
		"seeks":              {body: seeker{bytes.NewReader(data)}},
		"buffered":           {body: oneShot(), limits: Limits{Memory: int64(len(data))}},
		"spooled":            {body: oneShot(), limits: Limits{Memory: 1000, Spool: 1 << 20}},
		"spooled for budget": {oneShot(), Limits{Memory: 1 << 20, Spool: 1 << 20}, memory.Limit - 2*chunk},
	} {
		t.Run(name, func(t *testing.T) {
			tc.limits.Budget = new(memory.Budget)
			require.True(t, tc.limits.Budget.Take(tc.held, 0))
			b := New(request(t, tc.body), tc.limits)
			for range 5 {
				n := random.IntN(len(data))
				assert.Equal(t, data[:n], send(t, &b, n))
			}
			assert.Equal(t, data, send(t, &b, len(data)+1))
			assert.Equal(t, data, send(t, &b, len(data)+1))
			b.Release()
			assert.Equal(t, tc.held, tc.limits.Budget.Held())
		})
	}
}

func TestPastALimitTheBodyIsSentOnceAndNotHeld(t *testing.T) {
	text := strings.Repeat("x", 4*chunk)
	for limits, held := range map[Limits]int64{{Memory: chunk}: 0, {Memory: 1 << 20}: memory.Limit - 2*chunk, {Memory: 1 << 20, Once: true}: 0} {
		limits.Budget = new(memory.Budget)
		require.True(t, limits.Budget.Take(held, 0))
		b := New(request(t, io.MultiReader(strings.NewReader(text))), limits)
		assert.Equal(t, text, string(send(t, &b, 1<<20)))
		assert.False(t, b.Replayable())
		assert.Error(t, b.Rewind())
		assert.Equal(t, held, limits.Budget.Held())
	}
}

func TestShortBodyCannotPassForTheWhole(t *testing.T) {
	req := request(t, io.MultiReader(strings.NewReader("order")))
	req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader("or")), nil }
	b := New(req, Limits{})
	send(t, &b, 100)
	require.NoError(t, b.Rewind())
	body, reader := b.Take()
	_, err := io.ReadAll(body)
	assert.ErrorContains(t, err, "gave 2 bytes")
	assert.Equal(t, err, b.Fault(reader))
}

func TestUsageTellsSigningFromResending(t *testing.T) {
	var u Usage
	assert.False(t, u.Untouched(), "nothing is known")
	req := request(t, strings.NewReader("order"))
	u.Watch(req)
	assert.True(t, u.Untouched())
	_, _ = req.GetBody()
	assert.False(t, u.Untouched() || u.Resent())
	_, _ = io.ReadAll(req.Body)
	_, _ = req.GetBody()
	assert.True(t, u.Resent())
}
