// Package outbox keeps HTTP requests on disk until they are delivered, so that they
// survive a crash, a restart or a spell without a network.
//
// Delivery is at least once, in no fixed order unless entries share an [Options.Group]. Every
// attempt at an entry carries the same idempotency key, so a server that honours keys runs it once.
// An entry is delivered or kept as [Failed].
//
// [Open] keeps an outbox in a file, which one process uses at a time. For many machines there is
// the pgoutbox module, which gives the same [Outbox] another store.
package outbox

import (
	"context"
	"errors"
	"net/http"
	"sync"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox/driver"
	"github.com/steady/steady/outbox/internal/filestore"
	"github.com/steady/steady/outbox/internal/group"
	"github.com/steady/steady/outbox/internal/record"
)

// An Outbox is a durable queue of requests. It is safe for concurrent use.
type Outbox struct {
	cfg         Config
	store       driver.Store
	codec       *record.Codec
	client      http.Client
	retry       steady.Retry
	settlements group.Committer[*settlement]

	life   context.Context // ends at Close
	end    context.CancelFunc
	active sync.WaitGroup // calls of Run, Drain and Send
	close  func() error

	mu          sync.Mutex // guards these, and all that is in a dispatcher
	slots       slots
	holds       map[driver.Lane]*hold
	dispatchers map[*dispatcher]struct{}
}

// Open opens the outbox at path, and creates it, with mode 0600, if there is none. It upgrades a
// file of an earlier release. Entries that were in flight when it was last used are due again.
// It refuses, and leaves untouched, a file that is in use ([ErrLocked]), is cut short, is not an
// outbox, or has a newer format.
func Open(path string, cfg Config) (*Outbox, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	modes := [...]filestore.Mode{FullAccess: filestore.Create, Manage: filestore.Existing, ReadOnly: filestore.ReadOnly}
	store, err := filestore.Open(path, modes[cfg.Access])
	if err != nil {
		return nil, err
	}
	return New(store, cfg)
}

// New returns an outbox on a store, which it closes in the end. It is for the authors of engines.
func New(store driver.Store, cfg Config) (*Outbox, error) {
	if err := cfg.Validate(); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	o := &Outbox{
		cfg: cfg, store: store, client: onSteady(cfg.Client), retry: cfg.retry(), slots: newSlots(cfg),
		holds: map[driver.Lane]*hold{}, dispatchers: map[*dispatcher]struct{}{},
	}
	o.codec, _ = cfg.codec() // validated
	o.settlements.Commit = o.settleAll
	o.life, o.end = context.WithCancel(context.Background())
	o.close = sync.OnceValue(o.shutDown)
	store.OnDue(o.wake)
	return o, nil
}

// Enqueue stores req, which is on disk when it returns. It reads and closes the body.
// The request's context has no bearing on the delivery.
//
// A request with no idempotency key is given one. If an entry is stored under the request's
// own key, Enqueue returns that entry when the method, URL, headers and body are the same,
// and [ErrKeyConflict] when they are not.
func (o *Outbox) Enqueue(req *http.Request) (Entry, error) { return o.EnqueueWith(req, Options{}) }

// EnqueueWith is Enqueue with options. An entry that is already stored under the key keeps its own.
func (o *Outbox) EnqueueWith(req *http.Request, opts Options) (Entry, error) {
	n, err := o.capture(req, opts)
	if err != nil {
		return Entry{}, err
	}
	ctx := req.Context()
	if err := o.ready(ctx, FullAccess); err != nil {
		return Entry{}, err
	}
	e, _, err := o.add(ctx, n)
	if err != nil {
		return Entry{}, err
	}
	return o.describe(ctx, e), nil
}

func (o *Outbox) capture(req *http.Request, opts Options) (driver.NewEntry, error) {
	// First, so that the caller can mend the options and still has the body.
	if err := opts.validate(); err != nil {
		return driver.NewEntry{}, err
	}
	n, err := o.codec.Capture(req, opts.Label, o.partition())
	n.Group, n.NotBefore, n.Expires = opts.Group, opts.NotBefore, opts.Expires
	return n, err
}

// add stores an entry, unless the same request is stored under its key.
func (o *Outbox) add(ctx context.Context, n driver.NewEntry) (e driver.Entry, added bool, err error) {
	for {
		if e, added, err = o.store.Add(ctx, n); added || err != nil {
			e.Request = n.Request
			return e, added, err
		}
		var body []byte
		if e.Request == nil || e.BodySize > 0 {
			e.Request, body, err = o.store.Payload(ctx, e.ID)
		}
		if err == nil {
			err = o.codec.Match(e, body, n)
		}
		if !errors.Is(err, ErrNotFound) { // or else it was delivered just now, and the key is free
			return e, false, err
		}
	}
}

// Run delivers entries as they come due. When ctx ends it interrupts the requests in flight, which
// spend no attempt, and returns nil. It returns [ErrClosed] after Close, and an error if a file
// cannot be read or written. On PostgreSQL it fails only if the database cannot be reached at the start.
func (o *Outbox) Run(ctx context.Context) error {
	return o.during(ctx, o.run)
}

// Drain makes one attempt at each entry that is due, and returns when those attempts have ended.
// It passes over entries that are in flight, and hosts that cannot be tried just now. A failed
// attempt is not an error, but an entry that it could not unseal is ([ErrSealed]).
func (o *Outbox) Drain(ctx context.Context) error {
	return o.during(ctx, o.drain)
}

// Close ends every Run, Drain and Send, waits for them, and closes the store.
// The requests that it interrupts spend no attempt.
func (o *Outbox) Close() error { return o.close() }

func (o *Outbox) shutDown() error {
	o.mu.Lock()
	o.end()
	o.mu.Unlock()
	o.active.Wait()
	if o.cfg.Client == nil {
		o.client.CloseIdleConnections()
	}
	return o.store.Close()
}

// ready returns the reason, if there is one, not to begin an operation that needs such access.
func (o *Outbox) ready(ctx context.Context, needs Access) error {
	switch {
	case o.life.Err() != nil:
		return ErrClosed
	case o.cfg.Access > needs:
		return ErrReadOnly
	}
	return ctx.Err()
}

// begin returns a context that Close cancels until done is called. Close waits for that call.
func (o *Outbox) begin(ctx context.Context) (_ context.Context, cancel, done func(), err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if err := o.ready(context.Background(), FullAccess); err != nil {
		return nil, nil, nil, err
	}
	o.active.Add(1)
	ctx, cancel = context.WithCancel(ctx)
	stop := context.AfterFunc(o.life, cancel)
	return ctx, cancel, func() {
		stop()
		o.active.Done()
	}, nil
}

func (o *Outbox) during(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel, done, err := o.begin(ctx)
	if err != nil {
		return err
	}
	defer done()
	defer cancel()
	err = f(ctx)
	if o.life.Err() != nil && (err == nil || errors.Is(err, context.Canceled)) {
		return ErrClosed
	}
	return err
}

func (o *Outbox) online(ctx context.Context) bool { return o.cfg.Online == nil || o.cfg.Online(ctx) }
