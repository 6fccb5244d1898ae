package payoff_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/payoff"
)

var start = mono.Now()

// call retries up to five times, and succeeds at retry winsAt, if it gets there.
func call(l *payoff.Ledger, now mono.Time, kind uint64, winsAt int) (retries int) {
	for retries < 5 {
		stake, ok := l.Retry(now, kind, retries+1)
		if !ok {
			break
		}
		if retries++; retries == winsAt {
			stake.Won(now)
			break
		}
		stake.Lost(now)
	}
	return retries
}

func poison(l *payoff.Ledger, kind uint64, calls int) (retries int) {
	for range calls {
		retries += call(l, start, kind, 0)
	}
	return retries
}

func TestRetriesThatNeverPayStop(t *testing.T) {
	var l payoff.Ledger
	assert.Equal(t, 5, call(&l, start, 1, 0), "the first call gets them all")
	assert.InDelta(t, 10000/16, poison(&l, 1, 10000), 200, "a few go on, to notice a change")
	assert.Equal(t, 5, call(&l, start, 2, 0), "another kind has its own account")
	assert.Equal(t, 3, call(&l, start.Add(15*time.Minute), 1, 3), "and losses fade")
}

func TestRetriesThatPayStay(t *testing.T) {
	var l payoff.Ledger
	for range 100 {
		assert.Equal(t, 1, call(&l, start, 1, 1))
		assert.GreaterOrEqual(t, poison(&l, 1, 20), 20, "one first retry in 21 succeeds")
		assert.Equal(t, 3, call(&l, start, 2, 3), "those that lead to a success pay too")
	}
}

func TestRetriesUnderWayCountForTheirKind(t *testing.T) {
	var l payoff.Ledger
	for range 100 {
		_, slow := l.Retry(start, 1, 1)
		quick, ok := l.Retry(start, 1, 1)
		quick.Lost(start)
		assert.True(t, slow && ok)
	}
}

func TestLateSuccessRepaysEarlierRetries(t *testing.T) {
	var l payoff.Ledger
	for range 100 {
		stake, ok := l.Retry(start, 1, 1)
		assert.True(t, ok)
		stake.Lost(start)
		stake.Won(start) // after a retry that was not counted
	}
}

func TestKindsPastTheBoundShareAnAccount(t *testing.T) {
	var l payoff.Ledger
	retries := 0
	for kind := range uint64(10000) {
		retries += poison(&l, 1+kind, 1)
	}
	assert.Less(t, retries, 2000)
}
