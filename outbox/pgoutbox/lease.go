package pgoutbox

import (
	"context"
	"math"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
)

// A worker renews its leases, so that takeover is quick however long an attempt may last.
const (
	leaseTime = 20 * time.Second
	leaseSQL  = `interval '20 s'`
	renewal   = 4 * time.Second
)

// A lease is a claim on one entry. Its token fences off a worker that has lost it.
type lease struct{ id, token int64 }

func newLease() int64 { return 1 + rand.Int64N(math.MaxInt64) }

func (s *store) renew(ctx context.Context, leases []lease) {
	var ids, tokens []int64
	for _, l := range leases {
		ids, tokens = append(ids, l.id), append(tokens, l.token)
	}
	s.log(s.transact(ctx, func(b *pgx.Batch) {
		b.Queue(s.sql(`UPDATE {schema}.outbox_entries SET next_attempt_at = now() + `+leaseSQL+` WHERE id = ANY (ARRAY(
			SELECT e.id FROM unnest($1::bigint[], $2::bigint[]) held (id, token)
			JOIN {schema}.outbox_entries e ON e.id = held.id AND e.lease = held.token FOR UPDATE OF e SKIP LOCKED))`), ids, tokens)
	}))
}
