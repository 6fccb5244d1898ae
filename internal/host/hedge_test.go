package host

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestHedgerDelay(t *testing.T) {
	type run struct {
		n       int
		latency time.Duration
	}
	for _, k := range []struct {
		name string
		runs []run
		want time.Duration
	}{
		{"too few samples", []run{{31, 10}}, 0},
		{"enough", []run{{32, 10}}, 10},
		{"kept between estimates", []run{{32, 10}, {31, 900}}, 10},
		{"a tail under 4%", []run{{20, 900}, {492, 10}}, 10},
		{"a tail over 4%", []run{{21, 900}, {491, 10}}, 900},
		{"old samples are forgotten", []run{{512, 900}, {512, 10}}, 10},
	} {
		var h hedger
		for _, r := range k.runs {
			for range r.n {
				h.observe(r.latency)
			}
		}
		assert.Equal(t, k.want, h.delay, k.name)
	}
}

func TestHedgerBudget(t *testing.T) {
	for _, k := range []struct {
		name           string
		spent          float64
		attempts, want int
	}{
		{"at the start", 0, 0, 10},
		{"no more than the reserve", 0, 1000, 10},
		{"not yet earned", 10, 19, 0},
		{"one in twenty", 10, 101, 5},
	} {
		h, hedges := hedger{spent: k.spent}, 0
		for range k.attempts {
			h.earn()
		}
		for ; h.affords(); h.spent++ {
			hedges++
		}
		assert.Equal(t, k.want, hedges, k.name)
	}
}
