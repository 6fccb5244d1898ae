package conns

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/mono"
)

// A bench drives a Set by hand. Its clock moves a millisecond at each step.
type bench struct {
	Set
	now mono.Time
}

func newBench() *bench {
	b := &bench{now: mono.Now()}
	b.Init(httpx.Origin{Scheme: "https", Name: "api.test", Port: "443"})
	return b
}

func (b *bench) tick() mono.Time {
	b.now = b.now.Add(time.Millisecond)
	return b.now
}

func reused(name string) httpx.Conn {
	return httpx.Conn{ID: httpx.ConnID{Local: name, Remote: "192.0.2.1:443"}, Reused: true}
}

// offer begins a request, and returns it if it takes c.
func (b *bench) offer(c httpx.Conn) *Use {
	if _, u := b.Begin(context.Background(), b.tick(), Wish{}); u.choose(b.now, c, false) {
		return u
	}
	return nil
}

func (b *bench) fail(u *Use) Verdict {
	return b.Failed(b.tick(), u, Failure{SentAt: u.sentAt, Answered: true})
}

func TestHostIsWatchedUntilItAnswersAndAfterTrouble(t *testing.T) {
	b := newBench()
	assert.True(t, b.Watching(b.tick()))
	b.Succeeded(b.tick(), b.offer(reused("a")))
	assert.False(t, b.Watching(b.tick()))

	b.Failed(b.tick(), nil, Failure{SentAt: b.now})
	b.Succeeded(b.tick(), nil)
	assert.True(t, b.Watching(b.tick()))
	b.now = b.now.Add(time.Hour)
	assert.True(t, b.Watching(b.tick()), "only a success ends it")
	b.Succeeded(b.tick(), nil)
	assert.False(t, b.Watching(b.tick()))
}

func TestBaseWithNoHooksIsLeftAlone(t *testing.T) {
	b := newBench()
	b.Succeeded(b.tick(), nil)
	sentAt := b.tick()
	for range 10 {
		assert.Zero(t, b.Failed(b.tick(), nil, Failure{SentAt: sentAt}))
	}
	assert.False(t, b.Watching(b.tick()))
}

func TestOnlyFailuresInARowLeaveAConnection(t *testing.T) {
	b := newBench()
	for range 5 {
		b.fail(b.offer(reused("a")))
		b.Succeeded(b.tick(), b.offer(reused("a")))
	}
	b.fail(b.offer(reused("a")))
	b.fail(b.offer(reused("a")))
	assert.Nil(t, b.offer(reused("a")))
	assert.NotNil(t, b.offer(reused("b")))
}

// leaveAll fails on one connection after another, and returns how many were left.
func (b *bench) leaveAll(attempts int) (left int) {
	for range attempts {
		if u := b.offer(reused(fmt.Sprint(left))); u != nil {
			b.fail(u)
		} else {
			left++
		}
	}
	return left
}

func TestLeavingHasABudgetThatGrowsWithThePool(t *testing.T) {
	b := newBench()
	assert.InDelta(t, leavesPerStrike*maxStrikes, b.leaveAll(500), 1)

	b = newBench()
	for i := range 40 {
		b.Succeeded(b.tick(), b.offer(reused(fmt.Sprint("good", i))))
	}
	assert.InDelta(t, 40+leavesPerStrike*maxStrikes, b.leaveAll(500), 5)
}

func TestFailuresOnASharedConnectionCountOnceAtFirst(t *testing.T) {
	for multiplexed, want := range map[bool][]int{true: {1, 1, 10, 10}, false: {10, 10, 10, 10}} {
		b := newBench()
		var counted []int
		for round := range 4 {
			c := reused(fmt.Sprint(round))
			c.Multiplexed = multiplexed
			var uses []*Use
			for range 10 {
				uses = append(uses, b.offer(c))
			}
			counted = append(counted, 0)
			for _, u := range uses {
				if !b.fail(u).Local {
					counted[round]++
				}
			}
		}
		assert.Equal(t, want, counted)
	}
}

func TestFailureIsLocalWhileAnOlderRequestIsAtWorkElsewhere(t *testing.T) {
	b := newBench()
	older := b.offer(reused("good"))
	assert.True(t, b.fail(b.offer(reused("a"))).Local)
	older.Ended(b.tick())
	assert.False(t, b.fail(b.offer(reused("b"))).Local)
}

func TestOneRequestRetiresAndOneRedials(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, shared := newBench(), reused("a")
		shared.Multiplexed = true
		b.fail(b.offer(shared))
		b.fail(b.offer(shared))

		retired, ready := make(chan httpx.ConnID, 5), make(chan *Use, 5)
		for range 5 {
			ctx, u := b.Begin(t.Context(), b.tick(), Wish{})
			go func() {
				u.Prepare(ctx, func(id httpx.ConnID) bool {
					retired <- id
					return true
				})
				ready <- u
			}()
		}
		synctest.Wait()
		require.Len(t, retired, 1)
		assert.Equal(t, shared.ID, <-retired)
		require.Len(t, ready, 1)

		assert.True(t, (<-ready).Choose(httpx.Conn{ID: reused("b").ID, Multiplexed: true}, false))
		synctest.Wait()
		assert.Len(t, ready, 4)
	})
}
