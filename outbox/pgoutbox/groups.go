package pgoutbox

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/steady/steady/outbox/driver"
)

// An entry is sent only if its claim sees no lower id in its group. That alone keeps the order.
// The column blocked only keeps the entries that wait out of the way of claims.
//
// Blocking an entry and deleting one are both done under the group's lock, by a statement that
// starts once the lock is held. So an entry is never blocked behind one that has just gone.
// A caller's transaction may stay open for long, and takes no such lock: its entries are stored
// unblocked, and blocked by the claim that first meets them.

// lockGroups takes the locks in one order, and holds them until the transaction ends.
func (s *store) lockGroups(b *pgx.Batch, groups []string) {
	if len(groups) > 0 {
		b.Queue(s.sql(`SELECT count(pg_advisory_xact_lock(key)) FROM (
			SELECT DISTINCT hashtextextended('{schema} group ' || name, 0) AS key FROM unnest($1::text[]) name ORDER BY key) keys`), groups)
	}
}

// unblockFirst lets the first entry of each locked group go, and leaves in *due when each is due.
func (s *store) unblockFirst(b *pgx.Batch, groups []string, due *[]driver.Due) {
	if len(groups) > 0 {
		b.Queue(s.sql(`UPDATE {schema}.outbox_entries e SET blocked = false
			WHERE id = ANY (ARRAY(SELECT (SELECT g.id `+firstOfGroup("name")+`) FROM unnest($1::text[]) name)) AND blocked
			RETURNING `+laneSQL+`, next_attempt_at`), groups).Query(collect(due, scanDue))
	}
}

// block gives back claimed entries that turned out not to be first, and blocks them and all behind them.
func (s *store) block(ctx context.Context, entries []driver.Entry) error {
	var (
		results []*driver.Result
		groups  []string
		ids     []int64
	)
	for _, e := range entries {
		results, groups, ids = append(results, &driver.Result{Entry: e}), append(groups, e.Group), append(ids, e.ID)
	}
	return s.settle(ctx, results, func(b *pgx.Batch) {
		b.Queue(s.sql(`UPDATE {schema}.outbox_entries e SET blocked = true
			FROM (SELECT name, greatest(min(id), (SELECT g.id + 1 `+firstOfGroup("name")+`)) AS id
				FROM unnest($1::text[], $2::bigint[]) u (name, id) GROUP BY name) behind
			WHERE e.id = ANY (ARRAY(SELECT g.id FROM {schema}.outbox_entries g WHERE g.group_name <> ''
				AND (g.group_name, g.id) >= (behind.name, behind.id) AND g.group_name <= behind.name AND NOT g.blocked
				ORDER BY g.group_name, g.id))`), groups, ids)
	})
}
