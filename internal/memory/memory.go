// Package memory bounds the copies of bodies that all of a Transport's calls hold.
package memory

import "sync/atomic"

// Limit is the bound, in bytes. The garbage collector lets the heap grow to about twice what is held.
const Limit = 64 << 20

// A Budget counts what is held. The zero value holds nothing, and nil has no bound.
type Budget struct{ held atomic.Int64 }

// Take reports whether n more bytes may be held, for a copy that may grow to own
// bytes. A user who allows one copy more than [Limit] has raised the bound to that.
func (b *Budget) Take(n, own int64) bool {
	for b != nil {
		held := b.held.Load()
		if held+n > max(Limit, own) {
			return false
		}
		if b.held.CompareAndSwap(held, held+n) {
			break
		}
	}
	return true
}

// Give returns n bytes that were taken.
func (b *Budget) Give(n int64) {
	if b != nil {
		b.held.Add(-n)
	}
}

// Held is the number of bytes that have been taken and not given back.
func (b *Budget) Held() int64 { return b.held.Load() }
