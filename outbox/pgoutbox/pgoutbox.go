// Package pgoutbox is the outbox on PostgreSQL, for many machines. It enqueues inside the
// caller's transaction, so that an order and its webhook commit together. Entries, settings
// and guarantees are those of package outbox.
//
// An entry is a River job, and a River worker makes its first attempt. River takes jobs strictly
// in order, whatever their host, so an entry that has to wait is moved to River's pending state,
// from which entries are claimed host by host.
package pgoutbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"net/http"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivertype"

	"github.com/steady/steady/outbox"
	"github.com/steady/steady/outbox/internal/delivery"
)

// Config is an [outbox.Config] and what is particular to PostgreSQL. The zero value is ready to use.
type Config struct {
	outbox.Config

	// Schema holds the tables, and is one outbox. The default is "steady_outbox". It cannot be
	// shared with another use of River, whose cleaner would delete the failed entries.
	Schema string

	// Logger gets River's log, and the database errors that Run outlives. Nil means silent.
	Logger *slog.Logger
}

// An Outbox is a durable queue of requests that any number of processes share.
// It is safe for concurrent use.
type Outbox struct {
	courier  *delivery.Courier
	store    *store
	inserter *river.Client[pgx.Tx]
}

// Open creates or migrates the schema, and returns its outbox. Any number of processes may
// call it at once. The pool remains the caller's, to be closed after the outbox.
func Open(ctx context.Context, pool *pgxpool.Pool, cfg Config) (*Outbox, error) {
	if pool == nil {
		return nil, errors.New("pgoutbox: the pool is nil")
	}
	courier, err := delivery.New(delivery.Config[outbox.Outcome](cfg.Config))
	if err != nil {
		return nil, err
	}
	cfg.Schema = cmp.Or(cfg.Schema, "steady_outbox")
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	inserter, err := river.NewClient(riverpgxv5.New(pool), riverConfig(cfg.Schema, cfg.Logger))
	if err != nil {
		return nil, fmt.Errorf("pgoutbox: %w", err)
	}
	s := newStore(pool, courier.Codec, cfg)
	if err := s.migrate(ctx); err != nil {
		return nil, fmt.Errorf("pgoutbox: opening schema %s: %w", cfg.Schema, err)
	}
	return &Outbox{courier: courier, store: s, inserter: inserter}, nil
}

// Enqueue stores req in a transaction of its own, under the request's context.
// In all else it is [outbox.Outbox.Enqueue].
func (o *Outbox) Enqueue(req *http.Request) (outbox.Entry, error) {
	return o.enqueue(req, o.inserter.Insert)
}

// EnqueueTx is Enqueue inside tx: the entry exists, and is sent, only once tx commits.
// A request that is refused, for its key or for what it holds, leaves tx usable.
func (o *Outbox) EnqueueTx(tx pgx.Tx, req *http.Request) (outbox.Entry, error) {
	return o.enqueue(req, func(ctx context.Context, args river.JobArgs, opts *river.InsertOpts) (*rivertype.JobInsertResult, error) {
		if tx == nil {
			return nil, errors.New("the transaction is nil")
		}
		return o.inserter.InsertTx(ctx, tx, args, opts)
	})
}

type insertFunc func(context.Context, river.JobArgs, *river.InsertOpts) (*rivertype.JobInsertResult, error)

func (o *Outbox) enqueue(req *http.Request, insert insertFunc) (outbox.Entry, error) {
	rec, callerKey, err := o.courier.Codec.Capture(req)
	if err != nil {
		return outbox.Entry{}, err
	}
	if err := o.courier.Ready(req.Context()); err != nil {
		return outbox.Entry{}, err
	}
	var opts river.InsertOpts
	if callerKey {
		opts.UniqueOpts = uniqueKey
	}
	args := newArgs(rec)
	res, err := insert(req.Context(), args, &opts)
	if err != nil {
		return outbox.Entry{}, fmt.Errorf("pgoutbox: enqueueing: %w", err)
	}
	j := fromRiver(res.Job)
	if !res.UniqueSkippedAsDuplicate {
		j.args = args
	} else if err := o.courier.Codec.Match(j.decodeArgs(res.Job.EncodedArgs).record(), rec); err != nil {
		return outbox.Entry{}, err
	}
	return o.store.entry(j), nil
}

// Run delivers entries as they come due, and takes over those of workers that have died. When ctx
// ends it interrupts the requests in flight, which spend no attempt, and returns nil. It fails if
// the database cannot be reached at the start; after that it outlives the database's restarts.
func (o *Outbox) Run(ctx context.Context) error {
	return o.courier.Do(ctx, func(ctx context.Context) error {
		client, err := o.newWorkerClient()
		if err != nil {
			return fmt.Errorf("pgoutbox: %w", err)
		}
		defer o.store.keepLeases(ctx)()
		if err := client.Start(ctx); err != nil && ctx.Err() == nil {
			return fmt.Errorf("pgoutbox: starting: %w", err)
		}
		defer func() { <-client.Stopped() }()
		return o.courier.Run(ctx, o.store, o.store.logError)
	})
}

// Drain is [outbox.Outbox.Drain]. It takes over the entries of dead workers, as Run does.
func (o *Outbox) Drain(ctx context.Context) error {
	return o.courier.Do(ctx, func(ctx context.Context) error {
		defer o.store.keepLeases(ctx)()
		return o.courier.Drain(ctx, o.store)
	})
}

// Get returns an entry, or [outbox.ErrNotFound] once it is delivered or deleted.
func (o *Outbox) Get(ctx context.Context, id string) (outbox.Entry, error) {
	n, err := o.parseID(ctx, id)
	if err != nil {
		return outbox.Entry{}, err
	}
	j, err := o.store.get(ctx, n)
	if err != nil {
		return outbox.Entry{}, err
	}
	return o.store.entry(j), nil
}

// List is [outbox.Outbox.List].
func (o *Outbox) List(ctx context.Context, status outbox.Status) iter.Seq2[outbox.Entry, error] {
	return delivery.Pages(ctx, o.courier, func(after int64) ([]outbox.Entry, int64, error) {
		return o.store.page(ctx, status, after)
	})
}

// Replay is [outbox.Outbox.Replay].
func (o *Outbox) Replay(ctx context.Context, id string) error {
	n, err := o.parseID(ctx, id)
	if err != nil {
		return err
	}
	j, err := o.store.replay(ctx, n)
	if err == nil {
		o.courier.Wake(j.args.Lane, j.scheduledAt)
	}
	return err
}

// Delete drops an entry for good. If it is in flight, that request may still arrive.
func (o *Outbox) Delete(ctx context.Context, id string) error {
	n, err := o.parseID(ctx, id)
	if err != nil {
		return err
	}
	return o.store.delete(ctx, n)
}

// Close ends every Run and Drain, and waits for them. It leaves the pool open.
func (o *Outbox) Close() error {
	o.courier.Close()
	return nil
}

func (o *Outbox) parseID(ctx context.Context, id string) (int64, error) {
	if err := o.courier.Ready(ctx); err != nil {
		return 0, err
	}
	n, err := strconv.ParseInt(id, 10, 64)
	if err != nil {
		return 0, outbox.ErrNotFound
	}
	return n, nil
}
