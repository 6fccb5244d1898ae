package pgoutbox

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/steady/steady/outbox/driver"
)

// $12 is whether the group is locked, and $13 the lease, if the entry is to be claimed.
var insertSQL = `INSERT INTO {schema}.outbox_entries AS e (host, label, seal, group_name, idempotency_key, unique_key,
		request, body, method, url, expires_at, blocked, status, lease, created_at, next_attempt_at)
	SELECT $1::text, $2::text, $3::text, $4::text, $5::bytea, $6::boolean, $7::bytea, $8::bytea, nullif($9::text, ''), nullif($10::text, ''),
		$11::timestamptz, blocked, CASE WHEN claim THEN 'processing' ELSE 'pending' END, CASE WHEN claim THEN $13::bigint END,
		at, CASE WHEN claim THEN at + ` + leaseSQL + ` ELSE greatest(at, $14::timestamptz) END
	FROM (SELECT clock_timestamp() AS at, $12::boolean AND EXISTS (SELECT ` + firstOfGroup("$4::text") + ` OFFSET 0) AS blocked OFFSET 0) a,
		LATERAL (SELECT $13::bigint <> 0 AND NOT blocked AND greatest(at, $14::timestamptz) = at AS claim) c
	ON CONFLICT (label, idempotency_key) WHERE unique_key DO NOTHING
	RETURNING ` + entrySQL

// Add implements driver.Store.
func (s *store) Add(ctx context.Context, n driver.NewEntry) (e driver.Entry, added bool, err error) {
	if ctx.Done() == nil {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, transferTime)
		defer cancel()
	}
	if len(n.Body) > 1<<20 && callersTx(ctx) == nil { // a transaction must not wait here with its locks
		select {
		case s.large <- struct{}{}:
			defer func() { <-s.large }()
		case <-ctx.Done():
			return e, false, wrap(ctx.Err())
		}
	}
	for {
		entries, err := s.insert(ctx, n)
		if err != nil {
			return e, false, err
		}
		if len(entries) == 1 {
			return s.added(ctx, entries[0])
		}
		rows, _ := s.db(ctx).Query(ctx, s.sql(`SELECT `+entrySQL+` FROM {schema}.outbox_entries e
			WHERE unique_key AND label = $1 AND idempotency_key = $2`), n.Lane.Label, []byte(n.Key)) // the error comes with the rows
		if e, err = pgx.CollectOneRow(rows, scanEntry); !errors.Is(err, pgx.ErrNoRows) {
			return e, false, wrap(err)
		}
		// It was delivered just now, and the key is free.
	}
}

// insert returns no entry if the key is taken.
func (s *store) insert(ctx context.Context, n driver.NewEntry) (entries []driver.Entry, err error) {
	var token int64
	if n.Claim {
		token = newLease()
	}
	lock := n.Group != "" && callersTx(ctx) == nil
	params := []any{
		n.Lane.Host, n.Lane.Label, sealColumn(n.Lane), n.Group, []byte(n.Key), n.Unique, n.Request, n.Body, n.Method, n.URL,
		nullable(n.Expires), lock, token, nullable(n.NotBefore),
	}
	if lock {
		err = s.transact(ctx, func(b *pgx.Batch) {
			s.lockGroups(b, []string{n.Group})
			b.Queue(s.sql(insertSQL), params...).Query(collect(&entries, scanEntry))
		})
		return entries, err
	}
	rows, _ := s.db(ctx).Query(ctx, s.sql(insertSQL), params...)
	entries, err = pgx.CollectRows(rows, scanEntry)
	return entries, wrap(err)
}

// added keeps a new entry's lease, or tells the workers of it.
func (s *store) added(ctx context.Context, e driver.Entry) (_ driver.Entry, added bool, err error) {
	s.untidy.add(struct{}{}) // entries may pile up while no worker runs
	switch tx := callersTx(ctx); {
	case e.Lease != 0:
		e.NextAttempt = e.CreatedAt
		s.leases.add(lease{e.ID, e.Lease})
	case tx != nil:
		err = s.notifyAtCommit(ctx, tx, e.Lane)
	case e.Behind == 0:
		s.announce(driver.Due{Lane: e.Lane, At: e.NextAttempt})
	}
	return e, err == nil, err
}
