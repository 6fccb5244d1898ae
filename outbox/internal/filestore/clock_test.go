package filestore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A device with no battery for its clock starts in 1970 at every boot, and then learns the time.
func TestClockOutlastsManyBoots(t *testing.T) {
	var c clock
	today := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()
	for range 100_000 {
		for _, wall := range []int64{0, today} {
			before := c.last
			c.advance(wall)
			require.GreaterOrEqual(t, c.last, before)
			require.Equal(t, wall, c.last-c.skew)
		}
	}
}
