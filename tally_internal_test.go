package steady

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTallyIsRenewedOnlyWhileNothingNeedsJudging(t *testing.T) {
	for name, k := range map[string]struct {
		quickAgo     time.Duration
		closed, want bool
	}{
		"healthy":             {0, false, true},
		"closed by a failure": {0, true, false},
		"not timed lately":    {tempoRefresh, false, false},
	} {
		var h host
		h.breaker.tempo.quickAt = time.Now().Add(-k.quickAgo)
		if h.tally.grant(1); k.closed {
			h.book(time.Now())
		}
		h.renewTally(1)
		assert.Equal(t, k.want, h.tally.open(), name)
	}
}
