package pgoutbox

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/steady/steady/outbox/driver"
)

const (
	pollTime = time.Second
	// notifyGap spaces a process's notifications. Transactions that notify commit one at a time,
	// across the whole server.
	notifyGap = 20 * time.Millisecond
)

// Watch implements driver.Store. Notifications make delivery prompt, and polling makes it certain.
func (s *store) Watch(ctx context.Context) {
	var listener sync.WaitGroup
	defer listener.Wait()
	listener.Go(func() {
		for again := true; again; again = again && sleep(ctx, pollTime) {
			var err error
			if again, err = s.listen(ctx); ctx.Err() == nil {
				s.log(err)
			}
		}
	})
	// With very many lanes a poll is slow, and is then kept to a tenth of the time.
	for pause := pollTime; sleep(ctx, pause); {
		start := time.Now()
		lanes, err := s.Lanes(ctx)
		if pause = pollTime; err == nil {
			pause = min(max(pollTime, 10*time.Since(start)), leaseTime/4)
		}
		for _, due := range lanes {
			s.wake(due)
		}
		if ctx.Err() == nil {
			s.log(err)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// listen wakes the lanes that are notified, until its connection fails. It reports whether to try again.
func (s *store) listen(ctx context.Context) (again bool, err error) {
	pooled, err := s.pool.Acquire(ctx)
	if err != nil {
		return true, wrap(err)
	}
	conn := pooled.Hijack() // the pool may have only one
	defer conn.Close(context.WithoutCancel(ctx))

	// A pooler gives its clients process ids of its own. There LISTEN would stay on a connection
	// that is then lent to others, so polling has to do.
	var pid int64
	if err := conn.QueryRow(ctx, `SELECT pg_backend_pid()`).Scan(&pid); err != nil || pid != int64(conn.PgConn().PID()) {
		return err != nil, wrap(err)
	}
	if _, err := conn.Exec(ctx, s.sql(`LISTEN {schema}`)); err != nil {
		return true, wrap(err)
	}
	for {
		n, err := conn.WaitForNotification(ctx)
		if err != nil {
			return true, wrap(err)
		}
		var lane driver.Lane
		if json.Unmarshal([]byte(n.Payload), &lane) == nil {
			s.wake(driver.Due{Lane: lane})
		}
	}
}

// announce tells this process's workers at once, and the others soon.
func (s *store) announce(due driver.Due) {
	s.wake(due)
	s.news.add(due.Lane)
}

func payload(lane driver.Lane) string {
	b, _ := json.Marshal(lane) // strings cannot fail
	return string(b)
}

func (s *store) notify(ctx context.Context, lanes []driver.Lane) {
	payloads := make([]string, len(lanes))
	for i, lane := range lanes {
		payloads[i] = payload(lane)
	}
	_, err := s.pool.Exec(ctx, `SELECT count(pg_notify($1, lane)) FROM unnest($2::text[]) lane`, s.schema, payloads)
	s.log(err)
}

// notifyAtCommit has the caller's transaction carry a notification, unless another just did.
// One is then sent a moment later, by when most transactions have committed.
func (s *store) notifyAtCommit(ctx context.Context, tx pgx.Tx, lane driver.Lane) error {
	s.news.add(lane)
	now, last := time.Now().UnixNano(), s.notifiedAt.Load()
	if time.Duration(now-last).Abs() < notifyGap || !s.notifiedAt.CompareAndSwap(last, now) {
		return nil
	}
	_, err := tx.Exec(ctx, `SELECT pg_notify($1, $2)`, s.schema, payload(lane))
	return wrap(err)
}

// tidy folds the counts into one row, and drops the reasons that have ended.
func (s *store) tidy(ctx context.Context) error {
	return s.transact(ctx, func(b *pgx.Batch) {
		const turn = `(SELECT pg_try_advisory_xact_lock(hashtextextended('{schema} tidy', 0)))`
		b.Queue(s.sql(`WITH folded AS (
				DELETE FROM {schema}.outbox_counts WHERE (SELECT count(*) > 1 FROM {schema}.outbox_counts) AND ` + turn + ` RETURNING *
			) INSERT INTO {schema}.outbox_counts SELECT sum(entries), sum(failed) FROM folded HAVING count(*) > 0`))
		b.Queue(s.sql(`DELETE FROM {schema}.outbox_reasons WHERE ends_at < now() AND ` + turn))
	})
}
