package mono_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/timeutil"
)

func TestNowFollowsTheClockOfSynctest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := mono.Now()
		<-time.After(time.Hour)
		assert.Equal(t, time.Hour, mono.Now().Sub(start))
		assert.Equal(t, start, mono.From(time.Now().Add(-time.Hour)))
		assert.Equal(t, time.Now().Add(-time.Hour), start.Wall())
	})
}

func TestConversionsLoseNothing(t *testing.T) {
	at := time.Now().Add(time.Minute)
	assert.True(t, at.Equal(mono.From(at).Wall()))
	assert.Equal(t, time.Second, mono.From(at.Add(time.Second)).Sub(mono.From(at)))
	assert.Zero(t, mono.From(time.Time{}))
	assert.Zero(t, mono.Time(0).Wall())
}

func TestFarTimesKeepTheirOrder(t *testing.T) {
	check := func(t *testing.T) {
		now := mono.Now()
		assert.Greater(t, now.Sub(0), timeutil.Forever, "zero is longer ago than any wait")
		assert.Equal(t, timeutil.Forever, now.Add(timeutil.Forever).Sub(now))

		past, future := mono.From(time.Date(2, 1, 1, 0, 0, 0, 0, time.UTC)), mono.From(time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC))
		assert.False(t, past.IsZero(), "it would mean no deadline")
		assert.Less(t, past.Sub(now), -timeutil.Forever)
		assert.Greater(t, future.Sub(past), 2*timeutil.Forever)
		assert.Equal(t, future, now.Add(math.MaxInt64).Add(math.MaxInt64))
		assert.Negative(t, now.Add(math.MinInt64).Sub(future))
	}
	check(t)
	synctest.Test(t, check)
}

func TestEarliestTakesZeroForNever(t *testing.T) {
	for _, k := range [][3]mono.Time{{1, 2, 1}, {2, 1, 1}, {0, 2, 2}, {2, 0, 2}, {0, 0, 0}} {
		assert.Equal(t, k[2], mono.Earliest(k[0], k[1]))
	}
}
