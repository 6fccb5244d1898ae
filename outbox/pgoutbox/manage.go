package pgoutbox

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/steady/steady/outbox/driver"
)

const chosenSQL = `e.id = ANY ($1::bigint[]) AND $2::integer IN (0, ` + statusSQL + `)`

// Replay implements driver.Store. An entry that is not the first of its group is blocked again by
// the next claim, so this also frees one whose predecessor was deleted in SQL.
func (s *store) Replay(ctx context.Context, ids []int64, only driver.Status) (lanes []driver.Lane, err error) {
	var due []driver.Due
	err = s.transact(ctx, func(b *pgx.Batch) {
		b.Queue(s.sql(`UPDATE {schema}.outbox_entries e
			SET status = 'pending', next_attempt_at = now(), failed_at = NULL, attempts = 0, first_attempt_at = NULL, reason = '',
				blocked = false, lease = NULL, unanswered = `+unansweredSQL+`, expires_at = CASE WHEN expires_at > now() THEN expires_at END
			WHERE `+chosenSQL+` AND `+statusSQL+` <> 2 RETURNING `+laneSQL+`, next_attempt_at`), ids, int(only)).Query(collect(&due, scanDue))
	})
	if err != nil {
		return nil, err
	}
	for _, d := range due {
		lanes = append(lanes, d.Lane)
		s.announce(d)
	}
	return lanes, nil
}

// Delete implements driver.Store.
func (s *store) Delete(ctx context.Context, ids []int64, only driver.Status) (n int, err error) {
	var (
		groups []string
		due    []driver.Due
	)
	err = s.transact(ctx, func(b *pgx.Batch) {
		b.Queue(s.sql(`SELECT group_name FROM {schema}.outbox_entries WHERE id = ANY ($1::bigint[]) AND length(group_name) > 0`),
			ids).Query(collect(&groups, pgx.RowTo[string]))
	})
	if err != nil {
		return 0, err
	}
	err = s.transact(ctx, func(b *pgx.Batch) {
		s.lockGroups(b, groups)
		b.Queue(s.sql(`DELETE FROM {schema}.outbox_entries e WHERE `+chosenSQL), ids, int(only)).Exec(func(tag pgconn.CommandTag) error {
			n = int(tag.RowsAffected())
			return nil
		})
		s.unblockFirst(b, groups, &due)
	})
	if err != nil {
		return 0, err
	}
	for _, d := range due {
		s.announce(d)
	}
	return n, nil
}
