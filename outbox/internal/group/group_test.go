package group

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEachItemIsCommittedOnceBeforeDoReturns(t *testing.T) {
	var commits int // the race detector checks that commits do not overlap
	c := Committer[*int]{Commit: func(items []*int) {
		commits++
		for _, n := range items {
			*n++
		}
	}}
	var wg sync.WaitGroup
	for range 32 {
		wg.Go(func() {
			var n int
			for i := range 100 {
				c.Do(&n)
				assert.Equal(t, i+1, n)
			}
		})
	}
	wg.Wait()
	assert.LessOrEqual(t, commits, 3200)
}
