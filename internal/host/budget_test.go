package host

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/steady/steady/internal/mono"
)

func TestBudgetBalance(t *testing.T) {
	for name, k := range map[string]struct {
		earned float64
		spend  bool
		later  time.Duration
		want   int
	}{
		"new":                 {want: budgetFloor},
		"earned":              {earned: 30, want: budgetFloor + 30},
		"earnings fade":       {earned: 30, later: budgetSpan, want: budgetFloor + int(math.Floor(30/math.E))},
		"spent":               {spend: true, want: 0},
		"refills when unused": {spend: true, later: time.Second, want: 1},
		"refills fully":       {spend: true, later: time.Hour, want: budgetFloor},
	} {
		var b budget
		now := mono.Now()
		takeAll := func() (n int) {
			for b.take(now, 0) {
				n++
			}
			return n
		}
		b.earn(now, k.earned)
		if k.spend {
			takeAll()
		}
		now = now.Add(k.later)
		assert.Equal(t, k.want, takeAll(), name)
	}
}
