package httpx

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/internal/memory"
)

func respond(length int64, body io.Reader) *http.Response {
	return &http.Response{StatusCode: http.StatusOK, ContentLength: length, Body: io.NopCloser(body)}
}

func newCaller() *Caller { return &Caller{Request: new(http.Request), Memory: new(memory.Budget)} }

func readAll(t *testing.T, r io.Reader) string {
	all, err := io.ReadAll(r)
	require.NoError(t, err)
	return string(all)
}

func TestReadingAheadLosesNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		size, length, held int64
		drains             bool
	}{
		"short":              {size: 10, length: -1, drains: true},
		"at the limit":       {size: maxUnsized, length: -1, drains: true},
		"past it":            {size: maxUnsized + 1, length: -1},
		"past it, but sized": {size: maxSized, length: maxSized, drains: true},
		"too long":           {size: maxSized + 1, length: maxSized + 1},
		"past the budget":    {size: 5000, length: -1, held: memory.Limit - 1000},
	} {
		synctest.Test(t, func(t *testing.T) {
			text, c := strings.Repeat("x", int(tc.size)), newCaller()
			require.True(t, c.Memory.Take(tc.held, 0))
			resp := respond(tc.length, strings.NewReader(text))
			_, whole := Peek(resp)
			assert.Equal(t, tc.size <= maxUnsized, whole, name)
			restore := Lend(resp, c)
			_, err := io.ReadFull(resp.Body, make([]byte, 5))
			assert.NoError(t, err, name)
			restore()
			assert.Equal(t, tc.drains, Drain(resp, c), name)
			HandOver(resp)
			assert.Equal(t, tc.held, c.Memory.Held(), name)
			assert.Equal(t, text, readAll(t, resp.Body), name)
		})
	}
}

func TestShortBodyIsLentWhenTheBudgetIsSpent(t *testing.T) {
	text, c := strings.Repeat("x", maxUnsized), newCaller()
	require.True(t, c.Memory.Take(memory.Limit, 0))
	resp := respond(-1, strings.NewReader(text))
	defer Lend(resp, c)()
	assert.Equal(t, text, readAll(t, resp.Body))
}

func TestDrainGivesUpOnASlowBodyAndCloseRefunds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := io.Pipe()
		resp, c, start := &http.Response{Body: r}, newCaller(), time.Now()
		assert.False(t, Drain(resp, c))
		assert.Equal(t, DrainWait, time.Since(start))
		assert.Positive(t, c.Memory.Held())
		resp.Body.Close()
		assert.Zero(t, c.Memory.Held())
	})
}

func TestReadAheadReportsOnlyABreakWithinItsLimit(t *testing.T) {
	broken := func() *http.Response {
		return respond(-1, io.MultiReader(strings.NewReader("12345"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	}
	assert.ErrorIs(t, ReadAhead(broken(), 5, newCaller()), io.ErrUnexpectedEOF)
	assert.NoError(t, ReadAhead(broken(), 4, newCaller()))
}

type held struct{ released atomic.Bool }

func (h *held) Release() { h.released.Store(true) }

func TestExchangeEndsWithItsBodyOrItsTimeout(t *testing.T) {
	for _, takes := range []time.Duration{time.Millisecond, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancelCause(t.Context())
			slot := new(held)
			e := &Exchange{Cancel: cancel, Timeout: time.Second, Expiry: ErrAttemptTimeout, Held: slot}
			resp, err := e.Send(BaseFunc(func(*http.Request) (*http.Response, error) {
				time.Sleep(takes)
				return respond(2, strings.NewReader("ok")), nil
			}), new(http.Request).WithContext(ctx))
			if takes > e.Timeout {
				assert.Equal(t, ErrAttemptTimeout, err)
				assert.False(t, slot.released.Load(), "the request may go again")
				return
			}
			time.Sleep(time.Hour)
			assert.False(t, slot.released.Load() || ctx.Err() != nil)
			assert.Equal(t, "ok", readAll(t, resp.Body))
			assert.True(t, slot.released.Load() && ctx.Err() != nil)
		})
	}
}
