//go:build unix

package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"net/http/httputil"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"

	"github.com/steady/steady/outbox"
)

func measureEnqueue(dir, url string) {
	db := must(bbolt.Open(filepath.Join(dir, "bare.db"), 0o600, nil))
	defer db.Close()
	value := must(httputil.DumpRequest(post(url), true))
	bare := func() float64 {
		return rate(*count, func() {
			repeat(*count, 1, func() {
				check(db.Update(func(tx *bbolt.Tx) error {
					b := must(tx.CreateBucketIfNotExists([]byte("queue")))
					return b.Put(binary.BigEndian.AppendUint64(nil, must(b.NextSequence())), value)
				}))
			})
		})
	}
	enqueuers := func(box *outbox.Outbox, n int) func() float64 {
		return func() float64 {
			return rate(*count, func() { repeat(*count, n, func() { must(box.Enqueue(post(url))) }) })
		}
	}
	box := must(outbox.Open(filepath.Join(dir, "enqueue.db"), outbox.Config{}))
	defer box.Close()
	compare(enqueuers(box, 1), bare).atLeast("One enqueuer, against bare bbolt", 0.7)
	compare(enqueuers(box, 32), enqueuers(box, 1)).atLeast("32 enqueuers, against one", 4)
}

// A queue has a backlog that is all due, and that keeps its length: as many are enqueued as delivered.
type queue struct {
	box  *outbox.Outbox
	url  string
	left atomic.Int64
	stop context.CancelFunc
}

func newQueue(dir, url string, size int) *queue {
	q, path := &queue{url: url}, filepath.Join(dir, fmt.Sprint(size, ".db"))
	box := must(outbox.Open(path, outbox.Config{}))
	repeat(size, 512, func() { must(box.Enqueue(post(url))) })
	check(box.Close())
	q.box = must(outbox.Open(path, outbox.Config{OnOutcome: func(_ context.Context, o outbox.Outcome) {
		if !o.Delivered {
			log.Panic("not delivered: ", o.Entry.Reason)
		}
		if q.left.Add(-1) == 0 {
			q.stop()
		}
	}}))
	return q
}

func (q *queue) round() float64 {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	q.stop = stop
	q.left.Store(int64(*count))
	return rate(*count, func() {
		repeat(*count, 8, func() { must(q.box.Enqueue(post(q.url))) })
		check(q.box.Run(ctx))
	})
}

func measureBacklog(dir, url string) {
	small, large := newQueue(dir, url, *backlog/10), newQueue(dir, url, *backlog)
	defer small.box.Close()
	defer large.box.Close()
	var c comparison
	heap := peakHeap(func() { c = compare(small.round, large.round) })
	c.costAtMost("Cost to enqueue and deliver", 2)
	row("Peak heap meanwhile", "", fmt.Sprintf("%.1f MiB", heap), "under 64 MiB", heap < 64)
}

// peakHeap samples the heap, garbage included, while f runs. The result is in MiB.
func peakHeap(f func()) (peak float64) {
	runtime.GC()
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	for ticks := time.Tick(5 * time.Millisecond); ; {
		select {
		case <-done:
			return peak
		case <-ticks:
			metrics.Read(sample)
			peak = max(peak, float64(sample[0].Value.Uint64())/(1<<20))
		}
	}
}
