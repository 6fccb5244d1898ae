package pacer

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestPausesKeepTheLatestReset(t *testing.T) {
	start := time.Now()
	at := func(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }
	for _, k := range []struct {
		name   string
		resets []int
		now    int
		want   time.Time
	}{
		{"none", nil, 0, time.Time{}},
		{"ahead", []int{5}, 4, at(5)},
		{"reached", []int{5}, 5, time.Time{}},
		{"extended", []int{5, 9}, 6, at(9)},
		{"not shortened by a late response", []int{9, 5}, 6, at(9)},
	} {
		var p Pauses
		for _, reset := range k.resets {
			p.Add(1, at(reset))
		}
		p.Sweep(at(k.now))
		assert.Equal(t, k.want, p.until[1], k.name)
	}
}

func TestPausesAreBounded(t *testing.T) {
	var p Pauses
	soon, later := time.Now(), time.Now().Add(time.Minute)
	for key := range uint64(2 * maxPauses) {
		p.Add(key, soon)
	}
	assert.Len(t, p.until, maxPauses)

	p.Add(1, later)
	p.Sweep(soon)
	p.Add(3*maxPauses, later)
	assert.Equal(t, map[uint64]time.Time{1: later, 3 * maxPauses: later}, p.until)
}
