package pgoutbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/steady/steady/outbox"
	"github.com/steady/steady/outbox/internal/delivery"
)

// settle stores a result, and then tells the program.
func (s *store) settle(ctx context.Context, j job, res delivery.Result) (err error) {
	queryCtx, cancel := detach(ctx)
	defer cancel()
	if res.Verdict == delivery.Delivered {
		j.status, j.scheduledAt = 0, time.Time{}
		err = s.remove(queryCtx, j.id)
	} else {
		j, err = s.update(queryCtx, j, res)
	}
	if errors.Is(err, outbox.ErrNotFound) {
		return nil // deleted, or taken over
	}
	if err == nil && s.onOutcome != nil && res.Verdict != delivery.Interrupted {
		e := s.entry(j)
		e.Attempts, e.Reason = res.Attempts, res.Reason
		s.onOutcome(context.WithoutCancel(ctx), outbox.Outcome{
			Entry: e, Delivered: res.Verdict == delivery.Delivered, StatusCode: res.StatusCode, Err: res.Err,
		})
	}
	return err
}

// update writes only if the job is still ours.
func (s *store) update(ctx context.Context, j job, res delivery.Result) (job, error) {
	p := progress{Attempts: res.Attempts, Unanswered: res.Unanswered, Reason: j.progress.Reason}
	state, wait := "pending", time.Duration(0)
	switch res.Verdict {
	case delivery.Retry:
		p.Reason, wait = res.Reason, res.Wait
	case delivery.Failed:
		p.Reason, state = res.Reason, "discarded"
	}
	return s.job(ctx, `UPDATE {schema}.river_job SET state = $3::text::{schema}.river_job_state,
			scheduled_at = now() + $4::interval, finalized_at = CASE $3::text WHEN 'discarded' THEN now() END,
			metadata = metadata || $5::text::jsonb
		WHERE id = $1 AND `+holderSQL+` = $2 RETURNING `+headSQL, j.id, j.progress.Claim, state, wait, p.encode())
}

type removal struct {
	id   int64
	done bool
}

// remove deletes a delivered job, in one statement with the others that are ready.
func (s *store) remove(ctx context.Context, id int64) error {
	r := &removal{id: id}
	if s.removals.Do(r); r.done {
		return nil
	}
	if err := s.delete(ctx, id); !errors.Is(err, outbox.ErrNotFound) {
		return err
	}
	return nil
}

// removeAll skips locked rows: a caller's open transaction locks the row whose key it repeats.
func (s *store) removeAll(removals []*removal) {
	ctx, cancel := context.WithTimeout(context.Background(), graceTime)
	defer cancel()
	ids := make([]int64, len(removals))
	for i, r := range removals {
		ids[i] = r.id
	}
	rows, _ := s.pool.Query(ctx, s.sql(`DELETE FROM {schema}.river_job
		WHERE id = ANY (ARRAY(SELECT id FROM {schema}.river_job WHERE id = ANY ($1) FOR UPDATE SKIP LOCKED)) RETURNING id`), ids)
	gone, _ := pgx.CollectRows(rows, pgx.RowTo[int64]) // after an error each is tried alone, and reports its own
	slices.Sort(gone)
	for _, r := range removals {
		_, r.done = slices.BinarySearch(gone, r.id)
	}
}
