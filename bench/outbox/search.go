//go:build unix

package main

import (
	"context"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/steady/steady/outbox"
)

// A store for searching has entries of 100 hosts and 500 labels, and one in seven has failed.
const (
	hosts, labels = 100, 500
	pattern       = 7 * labels // entries, after which the mixture repeats
)

func fillMixture(box *outbox.Outbox, n int) {
	var made atomic.Int64
	repeat(n, 4000, func() { // many to a commit, since each commit touches a page for every host and label
		i := made.Add(1)
		opts := outbox.Options{Label: fmt.Sprint("tenant-", i%labels), NotBefore: time.Now().AddDate(1, 0, 0)}
		if i%7 == 0 {
			opts.NotBefore, opts.Expires = time.Time{}, time.Now().Add(-time.Hour)
		}
		must(box.EnqueueWith(post(fmt.Sprintf("http://%d.test", i%hosts)), opts))
	})
	check(box.Drain(context.Background())) // sends nothing, and fails those that have expired
}

// fillByCopying stores the mixture once, and repeats it in SQL.
func fillByCopying(pool *pgxpool.Pool, box *outbox.Outbox, schema string, n int) {
	const same = `status, host, label, method, url, reason, next_attempt_at, failed_at, expires_at, idempotency_key, unique_key, seal, request`
	fillMixture(box, pattern)
	must(pool.Exec(context.Background(), fmt.Sprintf(`INSERT INTO %[1]s.outbox_entries (created_at, %[2]s) SELECT clock_timestamp(), %[2]s
		FROM generate_series(1, %[3]d), %[1]s.outbox_entries LIMIT %[4]d`, schema, same, n/pattern, n-pattern)))
	must(pool.Exec(context.Background(), `VACUUM ANALYZE `+schema+`.outbox_entries`))
}

func measureSearch(dir string, pool *pgxpool.Pool) {
	file, postgres := engines(dir, pool)
	for _, e := range chosen(file, postgres) {
		compareSearches(e, func(box *outbox.Outbox, name string, n int) {
			if e.name == file.name {
				fillMixture(box, n)
			} else {
				fillByCopying(pool, box, name, n)
			}
		})
	}
}

func compareSearches(e engine, fill func(box *outbox.Outbox, name string, n int)) {
	ctx := context.Background()
	var counts, pages [2]func() float64
	for i, n := range []int{*backlog / 10, *backlog} {
		name := fmt.Sprint("search_", n)
		box := e.open(name)
		defer box.Close()
		start := time.Now()
		fill(box, name, n)
		stats := must(box.Stats(ctx))
		if stats.Pending+stats.Failed != n {
			log.Panicf("%d entries were stored, and Stats says %+v", n, stats)
		}
		filters := []outbox.Filter{
			{Status: outbox.Failed}, {Host: "7.test"}, {Status: outbox.Failed, Host: "7.test"}, {Label: "tenant-7"},
			{Label: "nobody"}, {Status: outbox.Processing}, {CreatedAfter: start.Add(time.Since(start) / 4)},
		}
		counts[i] = func() float64 { return rate(500, func() { repeat(500, 1, func() { must(box.Stats(ctx)) }) }) }
		pages[i] = func() float64 {
			return rate(20*len(filters), func() {
				for _, f := range filters {
					repeat(20, 1, func() { must(box.Find(ctx, f, "", 100)) })
				}
			})
		}
	}
	compare(counts[0], counts[1]).costAtMost(e.name+", cost of the counts", 2)
	compare(pages[0], pages[1]).costAtMost(e.name+", cost of a page of a search", 2)
}
