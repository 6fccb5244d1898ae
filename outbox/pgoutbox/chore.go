package pgoutbox

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// A chore is work on a set of items, done a while after the first is added. It has a timer only
// while it has items, so an outbox that is idle runs nothing.
type chore[T comparable] struct {
	delay  time.Duration
	repeat bool // do it again and again, until the items are removed
	do     func(context.Context, []T)

	mu      sync.Mutex
	items   map[T]struct{}
	timer   *time.Timer
	cancel  context.CancelFunc
	stopped bool
	running sync.WaitGroup
}

func (c *chore[T]) add(item T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.items == nil {
		c.items = map[T]struct{}{}
	}
	c.items[item] = struct{}{}
	c.arm()
}

func (c *chore[T]) remove(item T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.items, item)
}

func (c *chore[T]) arm() {
	if c.timer == nil && !c.stopped && len(c.items) > 0 {
		c.timer = time.AfterFunc(c.delay, c.run)
	}
}

func (c *chore[T]) run() {
	ctx, cancel := context.WithTimeout(context.Background(), leaseTime/2)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	items := slices.Collect(maps.Keys(c.items))
	if !c.repeat {
		clear(c.items)
	}
	if len(items) > 0 && !c.stopped {
		c.cancel = cancel
		c.running.Add(1)
		c.mu.Unlock()
		c.do(ctx, items)
		c.running.Done()
		c.mu.Lock()
	}
	c.timer = nil
	c.arm()
}

// stop drops the work that is left, and waits for what has begun.
func (c *chore[T]) stop() {
	c.mu.Lock()
	c.stopped = true
	if c.timer != nil {
		c.timer.Stop()
	}
	if c.cancel != nil {
		c.cancel()
	}
	c.mu.Unlock()
	c.running.Wait()
}
