package delivery

import (
	"context"
	"iter"
)

// Pages makes one sequence of what read returns, so that no transaction is open while the caller's
// loop runs. read returns the page after an id, and the id to go on after: zero at the end.
func Pages[Entry any, ID int64 | uint64](ctx context.Context, c *Courier, read func(after ID) ([]Entry, ID, error)) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for after := ID(0); ; {
			var page []Entry
			err := c.Ready(ctx)
			if err == nil {
				page, after, err = read(after)
			}
			if err != nil {
				yield(*new(Entry), err)
				return
			}
			for _, e := range page {
				if !yield(e, nil) {
					return
				}
			}
			if after == 0 {
				return
			}
		}
	}
}
