//go:build unix

package pgoutbox_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/internal/pgtest"
	"github.com/steady/steady/outbox"
	"github.com/steady/steady/outbox/internal/conformance"
	"github.com/steady/steady/outbox/pgoutbox"
)

var (
	cluster *pgtest.Cluster
	pool    *pgxpool.Pool // the tests' own, on cluster
	schemas atomic.Int32
)

func TestMain(m *testing.M) {
	conformance.BeWorker(engine)
	var err error
	if cluster, err = pgtest.Start(); err != nil {
		log.Fatal(err)
	}
	if pool, err = pgxpool.New(context.Background(), cluster.URL); err != nil {
		log.Fatal(err)
	}
	m.Run()
	pool.Close()
	if err := cluster.Stop(); err != nil {
		log.Fatal(err)
	}
}

// A place is a schema, a space, and a database's URL.
var engine = conformance.Engine{
	NewPlace: func(*testing.T) string { return place(newSchema()) },
	Open: func(place string, cfg outbox.Config) (conformance.Outbox, error) {
		schema, url, _ := strings.Cut(place, " ")
		pool, err := pgxpool.New(context.Background(), url)
		if err != nil {
			return conformance.Outbox{}, err
		}
		box, err := pgoutbox.Open(context.Background(), pool, pgoutbox.Config{Config: cfg, Schema: schema})
		if err != nil {
			pool.Close()
			return conformance.Outbox{}, err
		}
		return conformance.Outbox{Outbox: box.Outbox, Release: pool.Close}, nil
	},
	Dump: func(t *testing.T, place string) []byte {
		schema, _, _ := strings.Cut(place, " ")
		return query[[]byte](t, schema, `SELECT string_agg(convert_to(e::text, 'UTF8') || request || coalesce(body, '') ||
			decode(coalesce(history->0->>'excerpt', ''), 'base64'), '' ORDER BY id) FROM %s.outbox_entries e`)
	},
	Lapse: func(t *testing.T, place string) {
		schema, _, _ := strings.Cut(place, " ")
		exec(t, schema, `UPDATE %s.outbox_entries SET next_attempt_at = now() WHERE status = 'processing'`)
	},
}

func newSchema() string { return fmt.Sprint("outbox_", schemas.Add(1)) }

func place(schema string) string { return schema + " " + cluster.URL }

// exec and query put the schema for each %s.
func exec(t *testing.T, schema, sql string) {
	t.Helper()
	_, err := pool.Exec(t.Context(), strings.ReplaceAll(sql, "%s", schema))
	require.NoError(t, err)
}

func query[T any](t *testing.T, schema, sql string) T {
	t.Helper()
	rows, _ := pool.Query(t.Context(), strings.ReplaceAll(sql, "%s", schema))
	v, err := pgx.CollectExactlyOneRow(rows, pgx.RowTo[T])
	require.NoError(t, err)
	return v
}

func TestConformance(t *testing.T) {
	t.Parallel()
	conformance.Run(t, engine)
}

func TestConformanceThroughPgBouncer(t *testing.T) {
	t.Parallel()
	bouncer, err := cluster.StartBouncer()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, bouncer.Stop()) })
	pooled := engine
	pooled.NewPlace = func(*testing.T) string { return newSchema() + " " + bouncer.URL }
	conformance.Run(t, pooled)
	assert.Zero(t, query[int](t, "", `SELECT count(*) FROM pg_locks l JOIN pg_stat_activity a USING (pid)
		WHERE l.locktype = 'advisory' AND a.state = 'idle' AND a.state_change < now() - interval '1 s'`), "a lock has outlived its transaction")
}

// TestKill ends by waiting for the dead workers' leases to lapse in earnest.
func TestKill(t *testing.T) {
	t.Parallel()
	own, err := pgtest.Start()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, own.Stop()) })
	conformance.Kill(t, engine, "killed "+own.URL, 3, func() { require.NoError(t, own.Crash()) })
}
