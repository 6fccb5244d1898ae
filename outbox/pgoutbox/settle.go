package pgoutbox

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/steady/steady/outbox/driver"
)

// maxLocks bounds the groups that one transaction locks: the server's table of locks is small.
const maxLocks = 256

// An update is the new state of a claimed entry, as updateSQL takes it.
type update struct {
	ID           int64            `json:"id"`
	Lease        int64            `json:"lease"`
	Failed       bool             `json:"failed"`
	Due          time.Time        `json:"due,omitzero"` // if zero, after Wait
	Wait         float64          `json:"wait"`         // seconds
	Attempts     int              `json:"attempts"`
	FirstAttempt time.Time        `json:"first_attempt,omitzero"`
	Unanswered   bool             `json:"unanswered"`
	Reason       string           `json:"reason"`
	History      []driver.Attempt `json:"history,omitempty"`
}

const updateSQL = `UPDATE {schema}.outbox_entries e
	SET status = CASE WHEN u.failed THEN 'failed' ELSE 'pending' END, failed_at = CASE WHEN u.failed THEN clock_timestamp() END,
		next_attempt_at = coalesce(u.due, clock_timestamp() + make_interval(secs => u.wait)), lease = NULL,
		attempts = u.attempts, first_attempt_at = u.first_attempt, unanswered = u.unanswered, reason = u.reason, history = u.history
	FROM json_to_recordset($1::text::json) u (id bigint, lease bigint, failed boolean, due timestamptz, wait float8,
		attempts integer, first_attempt timestamptz, unanswered boolean, reason text, history jsonb)
	WHERE e.id = u.id AND e.lease = u.lease
	RETURNING e.id, u.lease, u.failed, e.next_attempt_at, e.failed_at`

func newUpdate(r *driver.Result) update {
	e := r.Entry
	u := update{
		ID: e.ID, Lease: e.Lease, Failed: r.Action == driver.Fail, Wait: r.Wait.Seconds(),
		Attempts: e.Attempts, FirstAttempt: e.FirstAttempt.UTC(), Unanswered: e.Unanswered, Reason: e.Reason, History: e.History,
	}
	if r.Action == driver.Release {
		u.Due = e.NextAttempt.UTC()
	}
	return u
}

// Settle implements driver.Store.
func (s *store) Settle(ctx context.Context, results []*driver.Result) error {
	ctx, cancel := context.WithTimeout(ctx, queryTime)
	defer cancel()
	defer func() {
		for _, r := range results {
			s.leases.remove(lease{r.Entry.ID, r.Entry.Lease})
		}
	}()
	for batch := range slices.Chunk(results, maxLocks) {
		if err := s.settle(ctx, batch, func(*pgx.Batch) {}); err != nil {
			return err
		}
	}
	return nil
}

// settle stores results in one transaction. more adds to it, under the locks of their groups.
func (s *store) settle(ctx context.Context, results []*driver.Result, more func(*pgx.Batch)) error {
	var (
		removed      []int64
		updates      []update
		updated      = map[lease]*driver.Result{}
		groups, left []string
		due          []driver.Due
	)
	for _, r := range results {
		if r.Entry.Group != "" {
			groups = append(groups, r.Entry.Group)
		}
		if r.Action != driver.Remove {
			updates, updated[lease{r.Entry.ID, r.Entry.Lease}], r.Lost = append(updates, newUpdate(r)), r, true
		} else if removed = append(removed, r.Entry.ID); r.Entry.Group != "" {
			left = append(left, r.Entry.Group)
		}
	}
	encoded, err := json.Marshal(updates)
	if err != nil {
		return wrap(err)
	}
	err = s.transact(ctx, func(b *pgx.Batch) {
		s.lockGroups(b, groups)
		if len(removed) > 0 {
			b.Queue(s.sql(`DELETE FROM {schema}.outbox_entries WHERE id = ANY ($1::bigint[])`), removed)
		}
		if len(updates) > 0 {
			b.Queue(s.sql(updateSQL), string(encoded)).Query(func(rows pgx.Rows) error { return readUpdates(rows, updated) })
		}
		s.unblockFirst(b, left, &due)
		more(b)
	})
	if err != nil {
		return err
	}
	for _, r := range updated {
		if !r.Lost && r.Entry.Status == driver.Pending {
			due = append(due, driver.Due{Lane: r.Entry.Lane, At: r.Entry.NextAttempt})
		}
	}
	for _, d := range due {
		s.wake(d)
	}
	return nil
}

func readUpdates(rows pgx.Rows, results map[lease]*driver.Result) error {
	var (
		l              lease
		failed         bool
		next, failedAt pgtype.Timestamptz
	)
	_, err := pgx.ForEachRow(rows, []any{&l.id, &l.token, &failed, &next, &failedAt}, func() error {
		r := results[l]
		if r.Lost, r.Entry.Status = false, driver.Pending; failed {
			r.Entry.Status = driver.Failed
		}
		setTimes(&r.Entry, next, failedAt)
		return nil
	})
	return err
}

// Explain implements driver.Store.
func (s *store) Explain(ctx context.Context, lane driver.Lane, reason string, d time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, queryTime)
	defer cancel()
	_, err := s.pool.Exec(ctx, s.sql(`INSERT INTO {schema}.outbox_reasons VALUES ($1, $2, $3, $4, now() + make_interval(secs => $5))
		ON CONFLICT (host, label, seal) DO UPDATE SET reason = excluded.reason, ends_at = excluded.ends_at`),
		lane.Host, lane.Label, sealColumn(lane), reason, d.Seconds())
	return wrap(err)
}

// Expire implements driver.Store.
func (s *store) Expire(ctx context.Context, reason string, limit int) (entries []driver.Entry, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTime)
	defer cancel()
	err = s.transact(ctx, func(b *pgx.Batch) {
		b.Queue(s.sql(`UPDATE {schema}.outbox_entries e
			SET status = 'failed', failed_at = now(), reason = $1, lease = NULL, unanswered = `+unansweredSQL+`
			WHERE id = ANY (ARRAY(SELECT id FROM {schema}.outbox_entries e
				WHERE expires_at <= now() AND status <> 'failed' AND `+statusSQL+` = 1 ORDER BY expires_at LIMIT $2 FOR UPDATE SKIP LOCKED))
			RETURNING `+entrySQL), reason, limit).Query(collect(&entries, scanEntry))
	})
	if err != nil {
		return nil, err
	}
	return entries, nil
}
