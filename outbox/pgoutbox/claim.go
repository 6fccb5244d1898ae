package pgoutbox

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/steady/steady/outbox/driver"
)

// Lanes implements driver.Store. It reads one index entry of each lane.
// Every worker calls it often, so it does the upkeep too.
func (s *store) Lanes(ctx context.Context) (lanes []driver.Due, err error) {
	const (
		ready = `SELECT ` + laneSQL + `, e.next_attempt_at FROM {schema}.outbox_entries e WHERE ` + readySQL
		first = ` ORDER BY 1, 2, 3, 4 LIMIT 1`
	)
	if err := cmp.Or(s.adopt(ctx), s.tidy(ctx)); err != nil {
		return nil, err
	}
	err = s.transact(ctx, func(b *pgx.Batch) {
		b.Queue(s.sql(`WITH RECURSIVE heads AS ((` + ready + first + `) UNION ALL
				SELECT next.* FROM heads h, LATERAL (` + ready + ` AND (` + laneSQL + `) > (h.host, h.label, h.seal)` + first + `) next
			) SELECT * FROM heads`)).Query(collect(&lanes, scanDue))
	})
	if err != nil {
		return nil, err
	}
	return lanes, s.readClock(ctx)
}

const (
	wantsSQL  = `unnest($1::text[], $2::text[], $3::text[]) WITH ORDINALITY w (host, label, seal, i)`
	inLaneSQL = `FROM {schema}.outbox_entries e WHERE (` + laneSQL + `) = (w.host, w.label, w.seal) AND ` + readySQL
)

var claimSQL = `WITH due AS MATERIALIZED (
		SELECT w.i, found.* FROM ` + wantsSQL + `, LATERAL (
			SELECT e.id, e.next_attempt_at AS at ` + inLaneSQL + ` AND e.next_attempt_at <= $4::timestamptz
			ORDER BY e.next_attempt_at LIMIT ($5::bigint[])[w.i] FOR UPDATE SKIP LOCKED) found
	) UPDATE {schema}.outbox_entries e
	SET status = 'processing', lease = $6, next_attempt_at = now() + ` + leaseSQL + `, unanswered = ` + unansweredSQL + `
	FROM due WHERE e.id = due.id RETURNING ` + entrySQL + `, due.i, due.at`

// Claim implements driver.Store. A claim is a lease: it moves next_attempt_at ahead, so the entry
// of a worker that dies comes due again by itself.
func (s *store) Claim(ctx context.Context, by time.Time, wants []driver.Want) ([]driver.Claimed, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTime)
	defer cancel()
	var (
		hosts, labels, seals []string
		counts               []int64
		claims               []driver.Claimed
		later                []pgtype.Timestamptz
	)
	for _, w := range wants {
		hosts, labels, seals = append(hosts, w.Lane.Host), append(labels, w.Lane.Label), append(seals, sealColumn(w.Lane))
		counts = append(counts, int64(w.N))
	}
	err := s.transact(ctx, func(b *pgx.Batch) {
		claims = make([]driver.Claimed, len(wants))
		b.Queue(s.sql(claimSQL), hosts, labels, seals, by, counts, newLease()).Query(func(rows pgx.Rows) error {
			for rows.Next() {
				var (
					i  int
					at pgtype.Timestamptz
				)
				e, err := scanEntryAnd(rows, &i, &at)
				if err != nil {
					return err
				}
				e.NextAttempt = local(at) // for a release to put back
				claims[i-1].Entries = append(claims[i-1].Entries, e)
			}
			return rows.Err()
		})
		b.Queue(s.sql(`SELECT (SELECT e.next_attempt_at `+inLaneSQL+` AND e.next_attempt_at > $4::timestamptz ORDER BY e.next_attempt_at LIMIT 1)
			FROM `+wantsSQL+` ORDER BY w.i`), hosts, labels, seals, by).Query(collect(&later, pgx.RowTo[pgtype.Timestamptz]))
	})
	if err != nil {
		return nil, err
	}

	var behind []driver.Entry
	for i := range claims {
		c := &claims[i]
		if c.Next = local(later[i]); len(c.Entries) == wants[i].N {
			c.Next = by
		}
		c.Entries = slices.DeleteFunc(c.Entries, func(e driver.Entry) bool {
			if e.Behind != 0 {
				behind = append(behind, e)
			} else {
				s.leases.add(lease{e.ID, e.Lease})
			}
			return e.Behind != 0
		})
	}
	for batch := range slices.Chunk(behind, maxLocks) {
		s.log(s.block(ctx, batch)) // failing that, their leases lapse
	}
	return claims, nil
}
