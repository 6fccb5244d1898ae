package steady

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestLineWakesOnlyTheOldest(t *testing.T) {
	var l line
	third, first, fourth, second := l.join(3), l.join(1), l.join(4), l.join(2)
	l.leave(third)
	assert.Empty(t, first.wake, "the head has no news")
	l.leave(first)
	assert.Len(t, second.wake, 1)
	assert.Empty(t, fourth.wake)
	l.leave(second)
	assert.Len(t, fourth.wake, 1)
}

func TestFullLineRefusesAtOnce(t *testing.T) {
	var l line
	for order := range uint64(maxWaiting) {
		l.join(order)
	}
	c := call{ctx: context.Background(), req: &http.Request{}}
	assert.False(t, c.queue(&l, 0, ReasonLimit, time.Time{}, func(time.Time) (bool, time.Time) { return true, time.Time{} }))
	assert.Len(t, l, maxWaiting)
}

func TestLimiterLosesNoSlotsToLateTimers(t *testing.T) {
	var l limiter
	p, since := &Limit{Rate: 10_000, Burst: 1}, time.Unix(1e9, 0)
	taken := 0
	for now := since; !now.After(since.Add(time.Second)); now = now.Add(time.Millisecond) {
		for took, _ := l.take(now, since, p); took; took, _ = l.take(now, since, p) {
			taken++
		}
	}
	assert.Equal(t, 10_001, taken)
}
