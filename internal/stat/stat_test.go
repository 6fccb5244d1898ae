package stat_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/stat"
)

func TestSumDecaysAndReadingChangesNothing(t *testing.T) {
	var s stat.Sum
	start := mono.Now()
	s.Add(start, time.Second, 10)
	before := s
	assert.InDelta(t, 10/math.E, s.Value(start.Add(time.Second), time.Second), 1e-9)
	assert.Zero(t, s.Value(start.Add(time.Hour), time.Second))
	assert.Equal(t, before, s)
}
