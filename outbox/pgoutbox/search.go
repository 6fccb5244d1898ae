package pgoutbox

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/steady/steady/outbox/driver"
)

// Get implements driver.Store.
func (s *store) Get(ctx context.Context, id int64) (driver.Entry, error) {
	var entries []driver.Entry
	err := s.transact(ctx, func(b *pgx.Batch) {
		b.Queue(s.sql(`SELECT `+entrySQL+` FROM {schema}.outbox_entries e WHERE id = $1`), id).Query(collect(&entries, scanEntry))
	})
	if err != nil {
		return driver.Entry{}, err
	}
	if len(entries) == 0 {
		return driver.Entry{}, driver.ErrNotFound
	}
	return entries[0], nil
}

// Payload implements driver.Store.
func (s *store) Payload(ctx context.Context, id int64) (request, body []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, transferTime)
	defer cancel()
	err = s.db(ctx).QueryRow(ctx, s.sql(`SELECT request, body FROM {schema}.outbox_entries WHERE id = $1`), id).Scan(&request, &body)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil, driver.ErrNotFound
	}
	return request, body, wrap(err)
}

// A search is the conditions of a filter, for each of the stored statuses, s, in its first parameter.
// With the status fixed, one index gives the matches in order.
type search struct {
	where  string
	params []any
}

const statusesSQL = `unnest($1::text[]) s (status)`

func newSearch(f driver.Filter) *search {
	statuses := [...][]string{
		0:                 {"pending", "processing", "failed"},
		driver.Pending:    {"pending", "processing"}, // a lease may have lapsed
		driver.Processing: {"processing"},
		driver.Failed:     {"failed"},
	}
	q := &search{where: `e.status = s.status`, params: []any{statuses[f.Status]}}
	q.where += ` AND ` + q.param(int(f.Status)) + `::integer IN (0, ` + statusSQL + `)`
	if f.Host == "" && f.Label == "" {
		q.where += ` AND e.id > 0` // see outbox_by_status
	}
	if f.Host != "" {
		q.where += ` AND e.host = ` + q.param(f.Host)
	}
	if f.Label != "" {
		q.where += ` AND e.label <> '' AND e.label = ` + q.param(f.Label)
	}
	if !f.CreatedAfter.IsZero() {
		q.where += ` AND e.created_at > ` + q.param(f.CreatedAfter)
	}
	if !f.CreatedBefore.IsZero() {
		q.where += ` AND e.created_at < ` + q.param(f.CreatedBefore)
	}
	if !f.FailedBefore.IsZero() {
		q.where += ` AND e.failed_at < ` + q.param(f.FailedBefore)
	}
	return q
}

func (q *search) param(value any) string {
	q.params = append(q.params, value)
	return "$" + strconv.Itoa(len(q.params))
}

// Find implements driver.Store.
func (s *store) Find(ctx context.Context, f driver.Filter, after driver.Position, limit int) (entries []driver.Entry, err error) {
	if after.CreatedAt.After(f.CreatedAfter) {
		f.CreatedAfter = time.Time{} // or the scan might start from the earlier of the two
	}
	q := newSearch(f)
	if after.ID != 0 {
		q.where += ` AND (e.created_at, e.id) > (` + q.param(after.CreatedAt) + `::timestamptz, ` + q.param(after.ID) + `::bigint)`
	}
	first := ` ORDER BY e.created_at, e.id LIMIT ` + q.param(limit)
	err = s.transact(ctx, func(b *pgx.Batch) {
		b.Queue(s.sql(`SELECT `+entrySQL+` FROM (SELECT e.* FROM `+statusesSQL+`,
				LATERAL (SELECT * FROM {schema}.outbox_entries e WHERE `+q.where+first+`) e`+first+`) e
			ORDER BY e.created_at, e.id`), q.params...).Query(collect(&entries, scanEntry))
	})
	return entries, err
}

// Count implements driver.Store.
func (s *store) Count(ctx context.Context, f driver.Filter) (n int, err error) {
	q := newSearch(f)
	err = s.transact(ctx, func(b *pgx.Batch) {
		b.Queue(s.sql(`SELECT sum((SELECT count(*) FROM {schema}.outbox_entries e WHERE `+q.where+`))::bigint FROM `+statusesSQL),
			q.params...).QueryRow(func(row pgx.Row) error { return row.Scan(&n) })
	})
	return n, err
}

// Stats implements driver.Store.
func (s *store) Stats(ctx context.Context) (st driver.Stats, err error) {
	const withStatus = ` FROM {schema}.outbox_entries WHERE id > 0 AND status = `
	oldest := func(status string) string {
		return `(SELECT created_at` + withStatus + `'` + status + `' ORDER BY created_at LIMIT 1)`
	}
	var (
		entries         int
		waiting, failed pgtype.Timestamptz
	)
	err = s.transact(ctx, func(b *pgx.Batch) {
		b.Queue(s.sql(`SELECT coalesce(sum(entries), 0)::bigint, coalesce(sum(failed), 0)::bigint,
			(SELECT count(*) FROM (SELECT next_attempt_at` + withStatus + `'processing' ORDER BY created_at OFFSET 0) p WHERE next_attempt_at > now()),
			least(` + oldest("pending") + `, ` + oldest("processing") + `), ` + oldest("failed") + `
			FROM {schema}.outbox_counts`)).QueryRow(func(row pgx.Row) error {
			return row.Scan(&entries, &st.Failed, &st.Processing, &waiting, &failed)
		})
	})
	st.Pending, st.Oldest, st.OldestFailed = entries-st.Failed-st.Processing, local(waiting), local(failed)
	return st, err
}
