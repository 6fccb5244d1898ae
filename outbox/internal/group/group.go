// Package group lets concurrent callers share one commit.
package group

import (
	"runtime"
	"sync"
)

// A Committer commits together the items that arrived during the commit before.
// It has no timer, so a lone caller never waits for company.
type Committer[T any] struct {
	Commit func([]T) // never called twice at once

	turn sync.Mutex // held for the length of a commit
	mu   sync.Mutex
	open *batch[T]
	last int // size of the last batch; guarded by turn
}

type batch[T any] struct {
	items []T
	done  chan struct{}
}

// Do returns once Commit has been called with item, and has returned.
func (c *Committer[T]) Do(item T) {
	c.mu.Lock()
	b := c.open
	if b != nil {
		b.items = append(b.items, item)
		c.mu.Unlock()
		<-b.done
		return
	}
	b = &batch[T]{items: []T{item}, done: make(chan struct{})}
	c.open = b
	c.mu.Unlock()

	c.turn.Lock()
	defer c.turn.Unlock()
	defer close(b.done)
	if c.last > 1 {
		runtime.Gosched() // those just released may be on their way back
	}
	c.mu.Lock()
	c.open = nil
	c.mu.Unlock()
	c.last = len(b.items)
	c.Commit(b.items)
}
