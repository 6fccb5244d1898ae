//go:build unix

package main

import (
	"context"
	"fmt"
	"log"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/steady/steady/outbox"
	"github.com/steady/steady/outbox/pgoutbox"
)

const groups = 1000

// An engine opens the outbox of a given name.
type engine struct {
	name string
	open func(name string) *outbox.Outbox
}

func engines(dir string, pool *pgxpool.Pool) (file, postgres engine) {
	file = engine{"File", func(name string) *outbox.Outbox {
		return must(outbox.Open(filepath.Join(dir, name+".db"), outbox.Config{}))
	}}
	postgres = engine{"pgoutbox", func(name string) *outbox.Outbox {
		return must(pgoutbox.Open(context.Background(), pool, pgoutbox.Config{Schema: name})).Outbox
	}}
	return file, postgres
}

// chosen returns those of the engines that -store asks for.
func chosen(all ...engine) []engine {
	return slices.DeleteFunc(all, func(e engine) bool { return *store != "" && !strings.EqualFold(e.name, *store) })
}

func measureGroups(dir string, pool *pgxpool.Pool, url string) {
	file, postgres := engines(dir, pool)
	for _, e := range chosen(file, postgres) {
		var (
			made     int
			enqueues [2][]float64 // of each round: with groups, and without
		)
		round := func(side int) func() float64 {
			return func() float64 {
				made++
				box := e.open(fmt.Sprint("groups_", made))
				defer box.Close()
				enqueued, delivered := fillAndDrain(box, url, side == 0)
				enqueues[side] = append(enqueues[side], enqueued)
				return delivered
			}
		}
		delivering := compare(round(0), round(1))
		summarize(enqueues[0][1:], enqueues[1][1:]).atLeast(fmt.Sprintf("%s, enqueueing in %d groups, against none", e.name, groups), 0.7)
		delivering.atLeast(fmt.Sprintf("%s, delivering in %d groups, against none", e.name, groups), 0.7)
	}
}

// fillAndDrain returns the rates at which a backlog is enqueued and then delivered.
func fillAndDrain(box *outbox.Outbox, url string, grouped bool) (enqueued, delivered float64) {
	var i atomic.Int64
	n := 5 * *count
	enqueued = rate(n, func() {
		repeat(n, connections, func() {
			var opts outbox.Options
			if grouped {
				opts.Group = fmt.Sprint("order-", i.Add(1)%groups)
			}
			must(box.EnqueueWith(post(url), opts))
		})
	})
	delivered = rate(n, func() { check(box.Drain(context.Background())) })
	if left := must(box.Count(context.Background(), outbox.Filter{})); left > 0 {
		log.Panic(left, " entries were not delivered")
	}
	return enqueued, delivered
}
