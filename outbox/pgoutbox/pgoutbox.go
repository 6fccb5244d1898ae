// Package pgoutbox is the outbox on PostgreSQL, for many machines. It enqueues inside the
// caller's transaction, so that an order and its webhook commit together. Entries, settings,
// methods and guarantees are those of package outbox.
package pgoutbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/steady/steady/outbox"
)

// Config is an [outbox.Config] and what is particular to PostgreSQL. The zero value is ready to use.
type Config struct {
	outbox.Config

	// Schema holds the tables, and is one outbox. The default is "steady_outbox".
	Schema string

	// Logger gets the database errors that Run outlives. Nil means silent.
	Logger *slog.Logger
}

// An Outbox is an [outbox.Outbox] that any number of processes share, and that can join a transaction.
// It is safe for concurrent use. Close leaves the pool open.
type Outbox struct {
	*outbox.Outbox
}

// A plain word is safe in SQL wherever it stands, even in a literal.
var plainWord = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_]{0,62}$`)

// Open creates or upgrades the schema, and returns its outbox. Any number of processes may
// call it at once. The pool remains the caller's, to be closed after the outbox.
func Open(ctx context.Context, pool *pgxpool.Pool, cfg Config) (*Outbox, error) {
	cfg.Schema = cmp.Or(cfg.Schema, "steady_outbox")
	if pool == nil {
		return nil, errors.New("pgoutbox: the pool is nil")
	}
	if !plainWord.MatchString(cfg.Schema) {
		return nil, fmt.Errorf("pgoutbox: Schema %q must be up to 63 letters, digits and underscores, and not start with a digit", cfg.Schema)
	}
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	s := newStore(pool, cfg.Schema, cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)))
	if err := s.open(ctx, cfg.Access == outbox.FullAccess); err != nil {
		return nil, fmt.Errorf("pgoutbox: opening schema %s: %w", cfg.Schema, err)
	}
	box, err := outbox.New(s, cfg.Config)
	if err != nil {
		return nil, err
	}
	return &Outbox{box}, nil
}

// EnqueueTx is Enqueue inside tx: the entry exists, and is sent, only once tx commits.
// A request that is refused, for its key or for what it holds, leaves tx usable.
func (o *Outbox) EnqueueTx(tx pgx.Tx, req *http.Request) (outbox.Entry, error) {
	return o.EnqueueTxWith(tx, req, outbox.Options{})
}

// EnqueueTxWith is EnqueueTx with options. It takes no lock on a group, so the entries of
// transactions that overlap have no order between them.
func (o *Outbox) EnqueueTxWith(tx pgx.Tx, req *http.Request, opts outbox.Options) (outbox.Entry, error) {
	if tx == nil {
		return outbox.Entry{}, errors.New("pgoutbox: the transaction is nil")
	}
	if req != nil {
		req = req.WithContext(context.WithValue(req.Context(), txKey{}, tx))
	}
	return o.EnqueueWith(req, opts)
}

// txKey carries the caller's transaction through package outbox to the store.
type txKey struct{}

func callersTx(ctx context.Context) pgx.Tx {
	tx, _ := ctx.Value(txKey{}).(pgx.Tx)
	return tx
}
