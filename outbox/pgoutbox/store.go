package pgoutbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/steady/steady/outbox/driver"
)

// These bound the queries that no caller can cancel.
const (
	queryTime    = 20 * time.Second
	transferTime = 2 * time.Minute // of one that may carry a large body
)

// A store is a [driver.Store] on the tables of schema.sql.
type store struct {
	pool   *pgxpool.Pool
	schema string
	logger *slog.Logger
	wake   func(driver.Due)

	large      chan struct{} // lets one large body at a time be inserted, since pgx makes several copies of it
	statements sync.Map      // see sql
	clock      atomic.Pointer[reading]
	leases     *chore[lease]
	news       *chore[driver.Lane]
	untidy     *chore[struct{}]
	notifiedAt atomic.Int64 // when a caller's transaction last carried a notification
}

func newStore(pool *pgxpool.Pool, schema string, logger *slog.Logger) *store {
	s := &store{pool: pool, schema: schema, logger: logger, large: make(chan struct{}, 1)}
	s.leases = &chore[lease]{delay: renewal, repeat: true, do: s.renew}
	s.news = &chore[driver.Lane]{delay: notifyGap, do: s.notify}
	s.untidy = &chore[struct{}]{delay: pollTime, do: func(ctx context.Context, _ []struct{}) { s.log(s.tidy(ctx)) }}
	return s
}

// OnDue implements driver.Store.
func (s *store) OnDue(wake func(driver.Due)) { s.wake = wake }

// Outlive implements driver.Store. A database that is down comes back.
func (s *store) Outlive(err error) bool {
	s.log(err)
	return true
}

// Close implements driver.Store.
func (s *store) Close() error {
	s.leases.stop()
	s.news.stop()
	s.untidy.stop()
	return nil
}

func (s *store) log(err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		s.logger.Error("pgoutbox: database error", "error", err)
	}
}

// sql puts the schema into a statement.
func (s *store) sql(statement string) string {
	if done, ok := s.statements.Load(statement); ok {
		return done.(string)
	}
	done := strings.ReplaceAll(statement, "{schema}", pgx.Identifier{s.schema}.Sanitize())
	s.statements.Store(statement, done)
	return done
}

// A querier is the pool or a transaction.
type querier interface {
	Query(context.Context, string, ...any) (pgx.Rows, error)
	QueryRow(context.Context, string, ...any) pgx.Row
}

// db is the caller's transaction, if there is one.
func (s *store) db(ctx context.Context) querier {
	if tx := callersTx(ctx); tx != nil {
		return tx
	}
	return s.pool
}

// byIndex keeps a transaction's plans on their indexes. A queue's statistics are seldom true, and a
// plan made while it was empty would scan a whole backlog.
const byIndex = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('enable_sort', 'off', true), set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
	set_config('jit', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true)`

// transact runs the statements that queue adds as one transaction, in one round trip. Each statement
// sees all that was committed before it. After a deadlock, queue is called again.
func (s *store) transact(ctx context.Context, queue func(*pgx.Batch)) error {
	for tries := 1; ; tries++ {
		b := new(pgx.Batch)
		b.Queue(`BEGIN ISOLATION LEVEL READ COMMITTED`)
		b.Queue(byIndex)
		queue(b)
		b.Queue(`COMMIT`)
		err := s.pool.SendBatch(ctx, b).Close()
		if pgErr := new(pgconn.PgError); tries == 3 || !errors.As(err, &pgErr) || pgErr.Code != "40P01" {
			return wrap(err)
		}
	}
}

// collect returns a callback for a statement of a batch, which leaves its rows in *into.
func collect[T any](into *[]T, scan pgx.RowToFunc[T]) func(pgx.Rows) error {
	return func(rows pgx.Rows) (err error) {
		*into, err = pgx.CollectRows(rows, scan)
		return err
	}
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("pgoutbox: %w", err)
}

// A reading pairs the database's clock with ours. The schedule is kept in the database's,
// so the workers' clocks need not agree.
type reading struct{ theirs, ours time.Time }

// Now implements driver.Store.
func (s *store) Now() time.Time {
	r := s.clock.Load()
	return r.theirs.Add(time.Since(r.ours))
}

func (s *store) readClock(ctx context.Context) error {
	var now time.Time
	err := s.pool.QueryRow(ctx, `SELECT clock_timestamp()`).Scan(&now)
	if err == nil {
		s.clock.Store(&reading{theirs: now, ours: time.Now()})
	}
	return wrap(err)
}
