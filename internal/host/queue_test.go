package host

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/internal/mono"
)

func joined(t *testing.T, q *queue, p Priority, sequence uint64) *waiter {
	t.Helper()
	w := &waiter{priority: p, sequence: sequence, wake: make(chan struct{}, 1)}
	require.True(t, q.join(w))
	return w
}

func TestQueueWakesOnlyItsHead(t *testing.T) {
	var q queue
	low, third, second, first := joined(t, &q, Low, 1), joined(t, &q, Normal, 3), joined(t, &q, Normal, 2), joined(t, &q, High, 4)
	q.leave(third)
	assert.Empty(t, first.wake)
	q.leave(first)
	assert.Len(t, second.wake, 1)
	assert.Empty(t, low.wake)
	q.leave(second)
	assert.Len(t, low.wake, 1)
}

func TestFullQueueShedsItsLowest(t *testing.T) {
	var q queue
	low := joined(t, &q, Low, 0)
	for sequence := range uint64(maxWaiting - 1) {
		joined(t, &q, Normal, sequence)
	}
	assert.False(t, q.join(&waiter{priority: Low}))
	joined(t, &q, Normal, maxWaiting)
	assert.True(t, low.shed)
	assert.Len(t, low.wake, 1)
	q.leave(low)
	assert.False(t, q.join(&waiter{priority: Normal}))
	assert.Equal(t, joined(t, &q, High, maxWaiting+1), q.head())
	assert.Equal(t, maxWaiting, q.len())
}

func TestLimiterLosesNoTokensToLateTimers(t *testing.T) {
	var l limiter
	b, since := &Bounds{Rate: 10_000, Burst: 1}, mono.Now()
	taken := 0
	for now := since; !now.After(since.Add(time.Second)); now = now.Add(time.Millisecond) {
		for ready, _ := l.ready(now, b); ready; ready, _ = l.ready(now, b) {
			l.takeToken(now, since, b)
			taken++
		}
	}
	assert.Equal(t, 10_001, taken)
}
