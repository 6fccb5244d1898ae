package pgoutbox

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivertype"
)

// patience is how long River's worker waits for a busy host, and rests after it meets a blocked one.
const patience = time.Second

func riverConfig(schema string, logger *slog.Logger) *river.Config {
	return &river.Config{
		Schema: schema,
		Logger: logger,
		// By default River deletes these, and they are the failed entries.
		CancelledJobRetentionPeriod: -1,
		DiscardedJobRetentionPeriod: -1,
		// The default, 100 ms, would allow each worker ten requests a second.
		FetchCooldown: 5 * time.Millisecond,
		// An attempt has its own timeout. This also turns off River's rescuer, in favour of leases.
		JobTimeout: -1,
		// River stamps a job by this machine's clock, unless it is given the zero time.
		Hooks: []rivertype.Hook{river.HookInsertBeginFunc(func(_ context.Context, p *rivertype.JobInsertParams) error {
			p.CreatedAt, p.ScheduledAt = new(time.Time), new(time.Time)
			return nil
		})},
	}
}

func (o *Outbox) newWorkerClient() (*river.Client[pgx.Tx], error) {
	cfg := riverConfig(o.store.schema, o.store.logger)
	cfg.Queues = map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: o.courier.Slots.Total()}}
	cfg.Workers = river.NewWorkers()
	river.AddWorker(cfg.Workers, river.WorkFunc(o.work))
	return river.NewClient(riverpgxv5.New(o.store.pool), cfg)
}

// work makes a job's first attempt, and stores the result itself. River would store it a moment
// later, in whichever job of that id is running by then. As it is, River finds nothing to do: a
// job that work has settled is never in the running state again.
func (o *Outbox) work(ctx context.Context, row *river.Job[args]) error {
	j := fromRiver(row.JobRow)
	j.args, j.progress.Claim = row.Args, ""
	j.progress.Unanswered = j.progress.Unanswered || row.Attempt > 1
	t := o.store.task(j)

	res := t.Unsent()
	blocked := !o.courier.Online(ctx)
	if !blocked && o.courier.Slots.Await(ctx, t.Lane, patience) {
		res = o.courier.Attempt(ctx, t)
		o.courier.Slots.Release(t.Lane, 1)
	}
	if err := t.Settle(ctx, res); err != nil {
		return err
	}
	o.courier.Expect(t.Lane, o.store.Now(), res)
	if blocked || res.Rest > 0 {
		// Or River would rewrite a dead host's whole backlog at full speed.
		// Other hosts' entries are claimed by lane meanwhile.
		select {
		case <-ctx.Done():
		case <-time.After(patience):
		}
	}
	return nil
}
