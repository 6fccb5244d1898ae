//go:build unix

package pgoutbox_test

import (
	"context"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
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

func enqueue(t *testing.T, box *pgoutbox.Outbox, url, body string, headers ...string) outbox.Entry {
	t.Helper()
	e, err := box.Enqueue(conformance.Post(url, body, headers...))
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
	assert.Zero(t, query[int](t, schema, `SELECT count(*) FROM %s.river_job`), "a delivered request does not linger")
}

func TestLockedEntryHoldsUpNoOther(t *testing.T) {
	s := conformance.NewServer(t)
	box := open(t, newSchema(), outbox.Config{})
	enqueue(t, box, s.URL, "locked", "Idempotency-Key", "k")
	enqueue(t, box, s.URL, "free")
	_, err := box.EnqueueTx(begin(t), conformance.Post(s.URL, "locked", "Idempotency-Key", "k"))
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

func migrateRiver(t *testing.T, schema string, version int) {
	exec(t, schema, `CREATE SCHEMA %s`)
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Schema: schema})
	require.NoError(t, err)
	_, err = migrator.Migrate(t.Context(), rivermigrate.DirectionUp, &rivermigrate.MigrateOpts{TargetVersion: version})
	require.NoError(t, err)
}

func TestOpenRefuses(t *testing.T) {
	foreign, newer := newSchema(), newSchema()
	migrateRiver(t, foreign, 0)
	open(t, newer, outbox.Config{})
	exec(t, newer, `UPDATE %s.outbox_format SET version = 2`)
	for schema, want := range map[string]string{
		foreign: "another program's River tables",
		newer:   "format 2, newer than the 1",
		"a'b":   "Schema",
	} {
		_, err := pgoutbox.Open(t.Context(), pool, pgoutbox.Config{Schema: schema})
		assert.ErrorContains(t, err, want)
	}
}

func TestFormat1(t *testing.T) {
	rows, err := os.ReadFile("testdata/format1.sql")
	require.NoError(t, err)
	schema := newSchema()
	migrateRiver(t, schema, 8) // River's version at the first release
	exec(t, schema, strings.ReplaceAll(string(rows), "steady_outbox.", "%s."))
	conformance.Format1(t, engine, place(schema))
}

func TestUnreadableJobs(t *testing.T) {
	schema, s := newSchema(), conformance.NewServer(t)
	outcomes := make(chan outbox.Outcome, 100)
	box := open(t, schema, outbox.Config{OnOutcome: func(_ context.Context, o outbox.Outcome) { outcomes <- o }})
	for range 5 {
		enqueue(t, box, s.URL, "x")
	}
	exec(t, schema, `UPDATE %s.river_job SET args = CASE id
		WHEN 1 THEN args || '{"request": "AAAA"}' WHEN 2 THEN args || '{"request": 7}' WHEN 3 THEN '"scalar"'
		WHEN 4 THEN args || '{"format": 2, "lane": "elsewhere"}' ELSE args END`)
	run(t, box)
	reasons := map[string]string{}
	for len(reasons) < 5 {
		e := conformance.Receive(t, outcomes).Entry
		reasons[e.ID] = e.Reason
	}
	assert.Len(t, s.Hits(), 1)
	failed := conformance.List(t, box, outbox.Failed)
	require.Len(t, failed, 3)
	for _, e := range failed {
		assert.Contains(t, e.Reason, "damaged")
	}
	assert.Contains(t, reasons["4"], "newer format")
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

	exec(t, schema, `UPDATE %s.river_job SET metadata = metadata || '{"claim": "another worker"}' WHERE id = `+lost.ID)
	first, err := box.Get(t.Context(), kept.ID)
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		e, err := box.Get(t.Context(), kept.ID)
		return err == nil && e.NextAttempt.After(first.NextAttempt)
	}, conformance.Patience, 100*time.Millisecond)

	close(release)
	require.NoError(t, conformance.Receive(t, drained))
	assert.Len(t, conformance.List(t, box, outbox.Failed), 1)
	require.Len(t, outcomes, 1)
	assert.Equal(t, kept.ID, (<-outcomes).Entry.ID)
}

func TestBacklogOfDeadHostIsLeftAlone(t *testing.T) {
	schema, dead, live := newSchema(), conformance.NewServer(t, conformance.Answer(503)), conformance.NewServer(t)
	box := open(t, schema, outbox.Config{Concurrency: 2})
	enqueue(t, box, dead.URL, "x")
	exec(t, schema, `INSERT INTO %s.river_job (args, kind, max_attempts, state)
		SELECT args, kind, max_attempts, state FROM %s.river_job, generate_series(1, 10000)`)
	enqueue(t, box, live.URL, "x")
	run(t, box)
	live.Await(t, 1)
	require.NoError(t, box.Close())
	assert.Greater(t, query[int](t, schema, `SELECT count(*) FROM %s.river_job WHERE state = 'available'`), 9000)
}
