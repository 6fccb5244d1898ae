package pgoutbox

import (
	"context"
	"time"
)

// A worker renews its leases, so that takeover is quick however long an attempt may last.
// River's rescuer has no such signal: it must wait out the job's timeout, looks every 30 s,
// and runs only on a leader, which may be the worker that died.
const (
	leaseTime = 20 * time.Second
	renewal   = 4 * time.Second
	queryTime = 2 * time.Minute // a claim may bring many large bodies
	graceTime = 10 * time.Second
)

// A lease is on a job that is running, with no claim, or pending under a claim.
type lease struct {
	id          int64
	lane, claim string
}

// detach is for the queries that must finish during a shutdown: it outlasts ctx by graceTime.
func detach(ctx context.Context) (context.Context, context.CancelFunc) {
	detached, cancel := context.WithTimeout(context.WithoutCancel(ctx), queryTime)
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(graceTime, cancel) })
	return detached, func() {
		stop()
		cancel()
	}
}

func (s *store) hold(l lease) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leases[l] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.leases, l)
	}
}

// riverIsOn reports whether River's worker has an entry of lane in hand.
func (s *store) riverIsOn(lane string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for l := range s.leases {
		if l.lane == lane && l.claim == "" {
			return true
		}
	}
	return false
}

// keepLeases renews this process's leases, and ends those that others let lapse, until stop.
func (s *store) keepLeases(ctx context.Context) (stop func()) {
	s.tend(ctx)
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ticks := time.Tick(renewal); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				s.tend(ctx)
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

func (s *store) tend(ctx context.Context) {
	var (
		ids    []int64
		claims []string
	)
	s.mu.Lock()
	for l := range s.leases {
		ids, claims = append(ids, l.id), append(claims, l.claim)
	}
	s.mu.Unlock()

	queryCtx, cancel := context.WithTimeout(ctx, leaseTime/2)
	defer cancel()
	_, err := s.pool.Exec(queryCtx, s.sql(`UPDATE {schema}.river_job SET attempted_at = now(),
			scheduled_at = CASE state WHEN 'pending' THEN now() + $3::interval ELSE scheduled_at END
		WHERE id IN (SELECT id FROM {schema}.river_job WHERE id = ANY ($1)
			AND (id, `+holderSQL+`) IN (SELECT * FROM unnest($1::bigint[], $2::text[])) FOR UPDATE SKIP LOCKED)`),
		ids, claims, leaseTime)
	if err == nil {
		_, err = s.pool.Exec(queryCtx, s.sql(`UPDATE {schema}.river_job
			SET state = 'pending', scheduled_at = now(), metadata = metadata || '{"unanswered": true}'
			WHERE id IN (SELECT id FROM {schema}.river_job
				WHERE state = 'running' AND attempted_at < now() - $1::interval FOR UPDATE SKIP LOCKED)`), leaseTime)
	}
	if err != nil && ctx.Err() == nil {
		s.logError(err)
	}
}

// holderSQL is the claim of the lease on a row: empty for River's worker, and null if there is none.
const holderSQL = `CASE state WHEN 'running' THEN '' WHEN 'pending' THEN nullif(metadata->>'claim', '') END`
