//go:build unix

package main

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/steady/steady/internal/pgtest"
	"github.com/steady/steady/outbox/pgoutbox"
)

// Bare River gets as many connections to the server as pgoutbox has by default, eight workers for each,
// and a fetch cooldown far below its own default of 100 ms, which would cap its rate.
const (
	riverWorkers  = 64
	fetchCooldown = 5 * time.Millisecond
	connections   = 8
)

type webhook struct {
	URL    string
	Header http.Header
	Body   []byte
}

func (webhook) Kind() string { return "webhook" }

// A subject is a queue on PostgreSQL.
type subject struct {
	pool    *pgxpool.Pool
	table   string
	left    string // the condition of a row that is not done
	enqueue func()
	run     func(context.Context)
}

func withPostgres(f func(*pgxpool.Pool)) {
	cluster := must(pgtest.Start())
	defer func() { check(cluster.Stop()) }()
	pool := must(pgxpool.New(context.Background(), cluster.URL+"&pool_max_conns=16"))
	defer pool.Close()
	f(pool)
}

func measureRiver(pool *pgxpool.Pool, url string) {
	box := must(pgoutbox.Open(context.Background(), pool, pgoutbox.Config{Schema: "ours"}))
	defer box.Close()
	ours := subject{
		pool, "ours.outbox_entries", "true",
		func() { must(box.Enqueue(post(url))) }, func(ctx context.Context) { check(box.Run(ctx)) },
	}
	bare := bareRiver(pool, url)
	compare(ours.enqueueRate, bare.enqueueRate).atLeast("pgoutbox enqueueing, against bare River", 0.9)
	compare(ours.deliveryRate, bare.deliveryRate).atLeast("pgoutbox delivering, against bare River", 1)
}

func bareRiver(pool *pgxpool.Pool, url string) subject {
	ctx, silent := context.Background(), slog.New(slog.DiscardHandler)
	must(pool.Exec(ctx, `CREATE SCHEMA bare`))
	migrator := must(rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Schema: "bare", Logger: silent}))
	must(migrator.Migrate(ctx, rivermigrate.DirectionUp, nil))

	httpClient := &http.Client{Transport: &http.Transport{MaxConnsPerHost: connections, MaxIdleConnsPerHost: connections}}
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[webhook]) error {
		req := must(http.NewRequestWithContext(ctx, http.MethodPost, job.Args.URL, bytes.NewReader(job.Args.Body)))
		req.Header = job.Args.Header
		return must(httpClient.Do(req)).Body.Close()
	}))
	client := must(river.NewClient(riverpgxv5.New(pool), &river.Config{
		Schema: "bare", Logger: silent, Workers: workers, FetchCooldown: fetchCooldown,
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: riverWorkers}},
	}))
	enqueue := func() {
		req := post(url)
		must(client.Insert(ctx, webhook{req.URL.String(), req.Header, body}, nil))
	}
	return subject{pool, "bare.river_job", "state <> 'completed'", enqueue, func(ctx context.Context) {
		check(client.Start(ctx))
		<-client.Stopped()
	}}
}

func (s subject) fill(n int) float64 {
	must(s.pool.Exec(context.Background(), `TRUNCATE `+s.table))
	return rate(n, func() { repeat(n, connections, s.enqueue) })
}

func (s subject) enqueueRate() float64 { return s.fill(*count) }

// deliveryRate stops the clock when the database shows every job done. Its rounds are longer,
// so that River's wait to record the last few, up to 250 ms, weighs little.
func (s subject) deliveryRate() float64 {
	n := 5 * *count
	s.fill(n)
	ctx, stop := context.WithCancel(context.Background())
	must(s.pool.Exec(ctx, `ANALYZE `+s.table))
	stopped := make(chan struct{})
	defer func() {
		stop()
		<-stopped
	}()
	return rate(n, func() {
		go func() {
			defer close(stopped)
			s.run(ctx)
		}()
		unfinished := fmt.Sprintf(`SELECT EXISTS (SELECT FROM %s WHERE %s)`, s.table, s.left)
		for left, ticks := true, time.Tick(25*time.Millisecond); left; {
			<-ticks
			check(s.pool.QueryRow(ctx, unfinished).Scan(&left))
		}
	})
}
