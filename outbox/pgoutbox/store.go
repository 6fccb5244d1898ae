package pgoutbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/steady/steady/outbox"
	"github.com/steady/steady/outbox/internal/group"
	"github.com/steady/steady/outbox/internal/record"
)

// A store keeps entries in River's table.
type store struct {
	pool      *pgxpool.Pool
	schema    string
	logger    *slog.Logger
	codec     *record.Codec
	onOutcome func(context.Context, outbox.Outcome)

	clock    atomic.Pointer[reading]
	removals group.Committer[*removal]

	mu     sync.Mutex
	leases map[lease]struct{}
}

func newStore(pool *pgxpool.Pool, codec *record.Codec, cfg Config) *store {
	s := &store{pool: pool, schema: cfg.Schema, logger: cfg.Logger, codec: codec, onOutcome: cfg.OnOutcome, leases: map[lease]struct{}{}}
	s.removals.Commit = s.removeAll
	return s
}

func (s *store) sql(query string) string {
	// River has checked that the name is a plain word, so it is safe in a literal too.
	return strings.ReplaceAll(query, "{schema}", pgx.Identifier{s.schema}.Sanitize())
}

func (s *store) logError(err error) { s.logger.Error("pgoutbox: database error", "error", err) }

func (s *store) jobs(ctx context.Context, query string, params ...any) ([]job, error) {
	rows, _ := s.pool.Query(ctx, s.sql(query), params...) // CollectRows reports the error
	jobs, err := pgx.CollectRows(rows, scanJob)
	return jobs, wrap(err)
}

func (s *store) job(ctx context.Context, query string, params ...any) (job, error) {
	jobs, err := s.jobs(ctx, query, params...)
	if err != nil {
		return job{}, err
	}
	if len(jobs) == 0 {
		return job{}, outbox.ErrNotFound
	}
	return jobs[0], nil
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("pgoutbox: %w", err)
}

func (s *store) entry(j job) outbox.Entry {
	rec := j.args.record()
	e := outbox.Entry{
		ID:        strconv.FormatInt(j.id, 10),
		Key:       rec.Key,
		Status:    j.status,
		Attempts:  j.progress.Attempts,
		CreatedAt: j.createdAt.Local(), // River gives UTC, and pgx local time
		Host:      rec.Host(),
		Reason:    j.progress.Reason,
	}
	if j.finalizedAt != nil {
		e.FailedAt = j.finalizedAt.Local()
		return e
	}
	e.NextAttempt = j.scheduledAt.Local()
	if !s.codec.CanOpen(rec) {
		e.Reason = outbox.ErrSealed.Error()
	}
	return e
}

func (s *store) get(ctx context.Context, id int64) (job, error) {
	return s.job(ctx, `SELECT `+headSQL+` FROM {schema}.river_job WHERE id = $1 AND state <> 'completed'`, id)
}

// page returns the next few entries, and the id to go on after: zero at the end.
func (s *store) page(ctx context.Context, status outbox.Status, after int64) (entries []outbox.Entry, last int64, err error) {
	if status < 0 || status > outbox.Failed {
		return nil, 0, fmt.Errorf("pgoutbox: cannot list %v", status)
	}
	jobs, err := s.jobs(ctx, `SELECT `+headSQL+` FROM {schema}.river_job
		WHERE id > $1 AND state <> 'completed' AND $2 IN (0, `+statusSQL+`) ORDER BY id LIMIT 256`, after, int(status))
	for _, j := range jobs {
		entries, last = append(entries, s.entry(j)), j.id
	}
	return entries, last, err
}

func (s *store) replay(ctx context.Context, id int64) (job, error) {
	j, err := s.job(ctx, `UPDATE {schema}.river_job
		SET state = 'pending', scheduled_at = now(), finalized_at = NULL, metadata = metadata - 'attempts' - 'reason'
		WHERE id = $1 AND `+statusSQL+` IN (1, 3) RETURNING `+headSQL, id)
	if errors.Is(err, outbox.ErrNotFound) {
		if _, err = s.get(ctx, id); err == nil {
			err = outbox.ErrInFlight
		}
	}
	return j, err
}

// delete is not River's JobDelete, which refuses a job that is running.
func (s *store) delete(ctx context.Context, id int64) error {
	tag, err := s.pool.Exec(ctx, s.sql(`DELETE FROM {schema}.river_job WHERE id = $1`), id)
	if err == nil && tag.RowsAffected() == 0 {
		return outbox.ErrNotFound
	}
	return wrap(err)
}
