package stat_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/stat"
)

// watch has ten calls a second arrive for 10 s, to the number of callers that the function gives.
func watch(callers func(call int) int) (*stat.Demand, mono.Time) {
	d, now := new(stat.Demand), mono.Now()
	d.Watch(now, callers(0))
	for call := range 100 {
		now = now.Add(100 * time.Millisecond)
		d.Arrive(now, callers(call))
	}
	return d, now
}

func TestDemandTellsAServiceFromAPool(t *testing.T) {
	for name, k := range map[string]struct {
		callers func(int) int
		growing bool
	}{
		"a service":                        {func(n int) int { return n }, true},
		"a pool":                           {func(int) int { return 50 }, false},
		"a pool that is still starting":    {func(n int) int { return min(n, 30) }, false},
		"a pool, and one late caller":      {func(n int) int { return min(n, 10) + n/90 }, false},
		"a large pool, and a few visitors": {func(n int) int { return 100 + n/15 }, false},
	} {
		d, _ := watch(k.callers)
		assert.Equal(t, k.growing, d.Growing(5*time.Second), name)
	}
}

func TestPoolThatIsTurnedAwayGivesItselfAway(t *testing.T) {
	for gap, service := range map[time.Duration]bool{100 * time.Millisecond: true, time.Millisecond: false} {
		d, now := watch(func(n int) int { return n })
		d.Shed(now)
		for range 50 {
			now = now.Add(gap)
			d.Arrive(now, 1)
		}
		assert.Equal(t, service, d.Shedding())
		assert.Equal(t, service, d.Growing(5*time.Second))
	}
}
