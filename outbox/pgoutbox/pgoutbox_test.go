//go:build unix

package pgoutbox_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/outbox"
	"github.com/steady/steady/outbox/internal/conformance"
	"github.com/steady/steady/outbox/pgoutbox"
)

func open(t *testing.T, schema string, cfg outbox.Config) *pgoutbox.Outbox {
	t.Helper()
	box, err := pgoutbox.Open(t.Context(), pool, pgoutbox.Config{Config: cfg, Schema: schema})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, box.Close()) })
	return box
}

func enqueue(t *testing.T, box *pgoutbox.Outbox, url, body string) outbox.Entry {
	t.Helper()
	e, err := box.Enqueue(conformance.Post(url, body))
	require.NoError(t, err)
	return e
}

func run(t *testing.T, box *pgoutbox.Outbox) {
	go func() { _ = box.Run(t.Context()) }() // Close waits for it
}

func begin(t *testing.T) pgx.Tx {
	tx, err := pool.Begin(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

func TestEnqueueTx(t *testing.T) {
	schema, s, ctx := newSchema(), conformance.NewServer(t), t.Context()
	box := open(t, schema, outbox.Config{})
	exec(t, schema, `CREATE TABLE %s.orders (name text)`)
	for _, name := range []string{"rolled back", "committed"} {
		tx := begin(t)
		e, err := box.EnqueueTx(tx, conformance.Post(s.URL, name, "Idempotency-Key", "k"))
		require.NoError(t, err)
		_, err = box.EnqueueTx(tx, conformance.Post(s.URL, "other", "Idempotency-Key", "k"))
		require.ErrorIs(t, err, outbox.ErrKeyConflict)
		_, err = tx.Exec(ctx, `INSERT INTO `+schema+`.orders VALUES ($1)`, name)
		require.NoError(t, err, "the refusal has not spoilt the transaction")

		require.NoError(t, box.Drain(ctx))
		_, err = box.Get(ctx, e.ID)
		assert.ErrorIs(t, err, outbox.ErrNotFound)
		assert.Empty(t, s.Hits())
		if name == "committed" {
			require.NoError(t, tx.Commit(ctx))
		} else {
			require.NoError(t, tx.Rollback(ctx))
		}
	}
	require.NoError(t, box.Drain(ctx))
	require.Len(t, s.Hits(), 1)
	assert.Equal(t, query[string](t, schema, `SELECT name FROM %s.orders`), s.Hits()[0].Body)
	assert.Zero(t, query[int](t, schema, `SELECT count(*) FROM %s.outbox_entries`), "a delivered request does not linger")
}

func TestLockedEntryHoldsUpNoOther(t *testing.T) {
	schema, s := newSchema(), conformance.NewServer(t)
	box := open(t, schema, outbox.Config{})
	enqueue(t, box, s.URL, "locked")
	enqueue(t, box, s.URL, "free")
	_, err := begin(t).Exec(t.Context(), `SELECT FROM `+schema+`.outbox_entries WHERE id = 1 FOR UPDATE`)
	require.NoError(t, err)
	require.NoError(t, box.Drain(t.Context()))
	require.Len(t, s.Hits(), 1)
	assert.Equal(t, "free", s.Hits()[0].Body)
}

func TestOpenAtOnceOnOneConnection(t *testing.T) {
	small, err := pgxpool.New(t.Context(), cluster.URL+"&pool_max_conns=1")
	require.NoError(t, err)
	defer small.Close()
	var wg sync.WaitGroup
	for range 5 {
		wg.Go(func() {
			_, err := pgoutbox.Open(t.Context(), small, pgoutbox.Config{Schema: "Mixed_Case"})
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	s, box := conformance.NewServer(t), open(t, "Mixed_Case", outbox.Config{})
	enqueue(t, box, s.URL, "x")
	run(t, box)
	s.Await(t, 1)
}

func TestOpenNeedsNoDDLOnceMigrated(t *testing.T) {
	schema := newSchema()
	open(t, schema, outbox.Config{})
	exec(t, schema, `CREATE ROLE %s LOGIN; GRANT USAGE ON SCHEMA %s TO %s;
		GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA %s TO %s; GRANT USAGE ON ALL SEQUENCES IN SCHEMA %s TO %s`)
	box, err := engine.Open(place(schema)+"&user="+schema, outbox.Config{})
	require.NoError(t, err)
	defer box.Close()
	_, err = box.Enqueue(conformance.Post(conformance.NewServer(t).URL, "x"))
	require.NoError(t, err)
	require.NoError(t, box.Drain(t.Context()))
}

func TestOpenRefuses(t *testing.T) {
	foreign, newer := newSchema(), newSchema()
	load(t, foreign, "format1-schema.sql")
	open(t, newer, outbox.Config{})
	exec(t, newer, `UPDATE %s.outbox_format SET version = 3`)
	for schema, want := range map[string]string{
		foreign: "another program's River tables",
		newer:   "format 3, newer than the 2",
		"a'b":   "Schema",
	} {
		_, err := pgoutbox.Open(t.Context(), pool, pgoutbox.Config{Schema: schema})
		assert.ErrorContains(t, err, want)
	}
}

func TestTableCanBeReadAndChangedInSQL(t *testing.T) {
	schema, s, ctx := newSchema(), conformance.NewServer(t, conformance.Answer(410)), t.Context()
	box := open(t, schema, outbox.Config{})
	for range 3 {
		_, err := box.EnqueueWith(conformance.Post(s.URL+"/hook?token=secret", "x"), outbox.Options{Label: "acme"})
		require.NoError(t, err)
	}
	require.NoError(t, box.Drain(ctx))
	assert.Equal(t, "failed acme POST "+s.URL+"/hook HTTP 410 Gone 410", query[string](t, schema,
		`SELECT concat_ws(' ', status, label, method, url, reason, history->0->>'status_code') FROM %s.outbox_entries WHERE id = 1`))
	for _, c := range []struct {
		change string
		want   []int
	}{
		{`DELETE FROM %s.outbox_entries WHERE id = 1`, []int{0, 2}},
		{`UPDATE %s.outbox_entries SET status = 'pending' WHERE id = 2`, []int{1, 1}},
		{`TRUNCATE %s.outbox_entries`, []int{0, 0}},
	} {
		exec(t, schema, c.change)
		stats, err := box.Stats(ctx)
		require.NoError(t, err)
		assert.Equal(t, c.want, []int{stats.Pending, stats.Failed}, c.change)
	}
}

func TestCountsAreFoldedWithNoWorker(t *testing.T) {
	schema := newSchema()
	box := open(t, schema, outbox.Config{})
	for range 50 {
		enqueue(t, box, "http://api.test", "x")
	}
	require.Eventually(t, func() bool {
		return query[int](t, schema, `SELECT count(*) FROM %s.outbox_counts`) == 1
	}, conformance.Patience, 50*time.Millisecond)
	count, err := box.Count(t.Context(), outbox.Filter{})
	require.NoError(t, err)
	assert.Equal(t, 50, count)
}

func TestEnqueueNotifies(t *testing.T) {
	schema, ctx := newSchema(), t.Context()
	conn, err := pgx.Connect(ctx, cluster.URL)
	require.NoError(t, err)
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, `LISTEN `+schema)
	require.NoError(t, err)
	enqueue(t, open(t, schema, outbox.Config{}), "http://api.test", "x")
	waitCtx, cancel := context.WithTimeout(ctx, conformance.Patience)
	defer cancel()
	n, err := conn.WaitForNotification(waitCtx)
	require.NoError(t, err)
	assert.Contains(t, n.Payload, "api.test")

	run(t, open(t, schema, outbox.Config{Online: func(context.Context) bool { return false }}))
	require.Eventually(t, func() bool {
		return query[bool](t, schema, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE query = 'LISTEN "%s"')`)
	}, conformance.Patience, 20*time.Millisecond)
}

// Several outboxes stand in for as many machines. Each group is enqueued in every way there is.
func TestGroupsAcrossWorkersAndTransactions(t *testing.T) {
	const groups, each = 8, 60
	var (
		mu   sync.Mutex
		next [groups]int
	)
	schema, ctx := newSchema(), t.Context()
	s := conformance.NewServer(t, func(_ http.ResponseWriter, req *http.Request) {
		var group, position int
		_, _ = fmt.Fscan(req.Body, &group, &position)
		mu.Lock()
		defer mu.Unlock()
		assert.Equal(t, next[group], position)
		next[group]++
	})
	var boxes []*pgoutbox.Outbox
	for range 3 {
		boxes = append(boxes, open(t, schema, outbox.Config{}))
		run(t, boxes[len(boxes)-1])
	}
	var wg sync.WaitGroup
	for group := range groups {
		wg.Go(func() {
			box, opts := boxes[group%3], outbox.Options{Group: fmt.Sprint(group)}
			for i := 0; i < each; i += 4 {
				request := func(j int) *http.Request { return conformance.Post(s.URL, fmt.Sprint(group, i+j)) }
				assert.NoError(t, pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
					_, err0 := box.EnqueueTxWith(tx, request(0), opts)
					_, err1 := box.EnqueueTxWith(tx, request(1), opts)
					return errors.Join(err0, err1)
				}))
				_, err := box.EnqueueWith(request(2), opts)
				assert.NoError(t, err)
				if resp, _, err := box.Send(request(3), opts); err == nil {
					resp.Body.Close()
				} else {
					assert.ErrorIs(t, err, outbox.ErrQueued)
				}
			}
		})
	}
	wg.Wait()
	s.Await(t, groups*each)
}

func TestOpenTransactionHoldsUpNoGroup(t *testing.T) {
	schema, s, ctx, opts := newSchema(), conformance.NewServer(t), t.Context(), outbox.Options{Group: "g"}
	box := open(t, schema, outbox.Config{})
	_, err := box.EnqueueWith(conformance.Post(s.URL, "0"), opts)
	require.NoError(t, err)
	tx, want := begin(t), []string{"0"}
	for i := 1; i < 50; i++ {
		_, err = box.EnqueueTxWith(tx, conformance.Post(s.URL, fmt.Sprint(i)), opts)
		require.NoError(t, err)
		want = append(want, fmt.Sprint(i))
	}
	require.NoError(t, box.Drain(ctx))
	assert.Equal(t, want[:1], s.Bodies())
	require.NoError(t, tx.Commit(ctx))
	require.NoError(t, box.Drain(ctx))
	assert.Equal(t, want, s.Bodies())
}

func TestReplayFreesAGroupAfterADeleteInSQL(t *testing.T) {
	schema, s, ctx := newSchema(), conformance.NewServer(t), t.Context()
	box := open(t, schema, outbox.Config{})
	for _, body := range []string{"1", "2", "3"} {
		_, err := box.EnqueueWith(conformance.Post(s.URL, body), outbox.Options{Group: "g"})
		require.NoError(t, err)
	}
	exec(t, schema, `DELETE FROM %s.outbox_entries WHERE id = 1`)
	_, err := box.ReplayAll(ctx, outbox.Filter{})
	require.NoError(t, err)
	require.NoError(t, box.Drain(ctx))
	assert.Equal(t, []string{"2", "3"}, s.Bodies())
}

func TestDamagedEntries(t *testing.T) {
	schema, s := newSchema(), conformance.NewServer(t)
	box := open(t, schema, outbox.Config{})
	for _, body := range []string{"x", strings.Repeat("x", 100_000), "sound"} {
		enqueue(t, box, s.URL, body)
	}
	exec(t, schema, `UPDATE %s.outbox_entries SET request = 'junk', history = '7' WHERE id = 1;
		UPDATE %s.outbox_entries SET body = set_byte(body, 0, 0) WHERE id = 2`)
	require.NoError(t, box.Drain(t.Context()))
	assert.Contains(t, s.Bodies(), "sound")
	failed := conformance.List(t, box.Outbox, outbox.Failed)
	require.Len(t, failed, 2)
	for _, e := range failed {
		assert.Contains(t, e.Reason, "damaged")
	}
}

func TestLeaseIsRenewedAndFenced(t *testing.T) {
	schema, release := newSchema(), make(chan struct{})
	s := conformance.NewServer(t, conformance.AnswerWhen(release, 400))
	outcomes := make(chan outbox.Outcome, 2)
	box := open(t, schema, outbox.Config{Timeout: time.Hour, OnOutcome: func(_ context.Context, o outbox.Outcome) { outcomes <- o }})
	kept, lost := enqueue(t, box, s.URL, "kept"), enqueue(t, box, s.URL, "lost")
	drained := make(chan error)
	go func() { drained <- box.Drain(t.Context()) }()
	s.Await(t, 2)

	exec(t, schema, `UPDATE %s.outbox_entries SET lease = 1 WHERE id = `+lost.ID)
	first, err := box.Get(t.Context(), kept.ID)
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		e, err := box.Get(t.Context(), kept.ID)
		return err == nil && e.NextAttempt.After(first.NextAttempt)
	}, conformance.Patience, 100*time.Millisecond)

	close(release)
	require.NoError(t, conformance.Receive(t, drained))
	assert.Len(t, conformance.List(t, box.Outbox, outbox.Failed), 1)
	require.Len(t, outcomes, 1)
	assert.Equal(t, kept.ID, (<-outcomes).Entry.ID)
}

func TestBacklogOfDeadHostIsLeftAlone(t *testing.T) {
	schema, dead, live := newSchema(), conformance.NewServer(t, conformance.Answer(503)), conformance.NewServer(t)
	box := open(t, schema, outbox.Config{Concurrency: 2})
	enqueue(t, box, dead.URL, "x")
	exec(t, schema, `INSERT INTO %s.outbox_entries (status, host, created_at, next_attempt_at, idempotency_key, unique_key, seal, request)
		SELECT status, host, created_at, next_attempt_at, idempotency_key, false, seal, request FROM %s.outbox_entries, generate_series(1, 10000)`)
	enqueue(t, box, live.URL, "x")
	run(t, box)
	live.Await(t, 1)
	require.NoError(t, box.Close())
	assert.Greater(t, query[int](t, schema, `SELECT count(*) FROM %s.outbox_entries WHERE reason = ''`), 9000)
}
