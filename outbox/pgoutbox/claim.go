package pgoutbox

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/steady/steady/outbox/internal/delivery"
)

// The index outbox_lanes is on these two, as they are spelt here.
const (
	laneSQL    = `coalesce(args->>'lane', '')`
	waitingSQL = `state IN ('available', 'pending', 'retryable', 'scheduled')`
)

const giveWay = 250 * time.Millisecond

// A reading pairs the database's clock with ours. The schedule is kept in the database's,
// so the workers' clocks need not agree.
type reading struct{ theirs, ours time.Time }

// Now implements delivery.Store.
func (s *store) Now() time.Time {
	if r := s.clock.Load(); r != nil {
		return r.theirs.Add(time.Since(r.ours))
	}
	return time.Now()
}

// Lanes implements delivery.Store. It reads one index entry of each lane.
func (s *store) Lanes(ctx context.Context) (map[string]time.Time, error) {
	const first = `SELECT ` + laneSQL + ` AS lane, scheduled_at FROM {schema}.river_job WHERE ` + waitingSQL
	var (
		now   time.Time
		names []string
		times []time.Time
	)
	err := s.pool.QueryRow(ctx, s.sql(`WITH RECURSIVE heads AS (
			(`+first+` ORDER BY 1, 2 LIMIT 1)
			UNION ALL
			SELECT next.* FROM heads, LATERAL (`+first+` AND `+laneSQL+` > heads.lane ORDER BY 1, 2 LIMIT 1) next
		) SELECT clock_timestamp(), array_agg(lane), array_agg(scheduled_at) FROM heads`)).Scan(&now, &names, &times)
	if err != nil {
		return nil, wrap(err)
	}
	s.clock.Store(&reading{theirs: now, ours: time.Now()})
	lanes := make(map[string]time.Time, len(names))
	for i, lane := range names {
		lanes[lane] = times[i]
	}
	return lanes, nil
}

// Claim implements delivery.Store. A claim is a lease: it moves scheduled_at ahead, so the entry
// of a worker that dies comes due again by itself.
func (s *store) Claim(ctx context.Context, lane string, by time.Time, n int) (tasks []delivery.Task, next time.Time, err error) {
	ctx, cancel := detach(ctx) // a claim that was cancelled on its way back would wait out its lease
	defer cancel()
	batch := new(pgx.Batch)
	batch.Queue(s.sql(`WITH due AS MATERIALIZED (
			SELECT id AS due_id FROM {schema}.river_job WHERE `+waitingSQL+` AND `+laneSQL+` = $1 AND scheduled_at <= $2
			ORDER BY scheduled_at LIMIT $3 FOR UPDATE SKIP LOCKED
		) UPDATE {schema}.river_job SET state = 'pending', scheduled_at = now() + $4::interval,
			metadata = metadata || jsonb_build_object('claim', $5::text, 'unanswered',
				metadata @> '{"unanswered": true}' OR coalesce(metadata->>'claim', '') <> '' OR state = 'retryable')
		WHERE id = ANY (ARRAY(SELECT due_id FROM due)) RETURNING `+rowSQL+`, args`), lane, by, n, leaseTime, rand.Text())
	batch.Queue(s.sql(`SELECT min(scheduled_at) FROM {schema}.river_job
		WHERE `+waitingSQL+` AND `+laneSQL+` = $1 AND scheduled_at > $2`), lane, by)

	var (
		jobs  []job
		later *time.Time
	)
	batch.QueuedQueries[0].Query(func(rows pgx.Rows) (err error) {
		jobs, err = pgx.CollectRows(rows, scanJob)
		return err
	})
	batch.QueuedQueries[1].QueryRow(func(row pgx.Row) error { return row.Scan(&later) })
	if err := s.pool.SendBatch(ctx, batch).Close(); err != nil {
		return nil, next, wrap(err)
	}
	for _, j := range jobs {
		tasks = append(tasks, s.task(j))
	}
	switch {
	case len(jobs) == n && jobs[n-1].progress.Attempts == 0 && s.riverIsOn(lane):
		next = by.Add(giveWay) // River fetches new entries more cheaply, in larger batches
	case len(jobs) == n:
		next = by
	case later != nil:
		next = *later
	}
	return tasks, next, nil
}

// task keeps j's lease until it is settled.
func (s *store) task(j job) delivery.Task {
	release := s.hold(lease{j.id, j.args.Lane, j.progress.Claim})
	return delivery.Task{
		Record:     j.args.record(),
		Attempts:   j.progress.Attempts,
		Unanswered: j.progress.Unanswered,
		Err:        j.readable(),
		Settle: func(ctx context.Context, res delivery.Result) error {
			defer release()
			return s.settle(ctx, j, res)
		},
	}
}
