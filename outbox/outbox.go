// Package outbox keeps HTTP requests in a file until they are delivered, so that they
// survive a crash, a restart or a spell without a network.
//
// Delivery is at least once, in no fixed order. Every attempt at an entry carries the same
// idempotency key, so a server that honours keys runs it once. An entry is delivered or kept as
// [Failed]; only [Outbox.Delete] drops one.
//
// One process uses a file at a time. For many machines there is the pgoutbox module.
package outbox

import (
	"context"
	"iter"
	"net/http"
	"strconv"
	"sync"

	"github.com/steady/steady/outbox/internal/delivery"
)

// An Outbox is a durable queue of requests. It is safe for concurrent use.
type Outbox struct {
	courier *delivery.Courier
	store   *store
	close   func() error
}

// Open opens the outbox at path, and creates it, with mode 0600, if there is none. Entries that were
// in flight when it was last used are due again. It refuses, and leaves untouched, a file that is
// in use ([ErrLocked]), is cut short, is not an outbox, or has a newer format.
func Open(path string, cfg Config) (*Outbox, error) {
	courier, err := delivery.New(delivery.Config[Outcome](cfg))
	if err != nil {
		return nil, err
	}
	s, err := openStore(path, courier.Codec, cfg.OnOutcome)
	if err != nil {
		return nil, err
	}
	return &Outbox{courier: courier, store: s, close: sync.OnceValue(func() error {
		courier.Close()
		return s.close()
	})}, nil
}

// Enqueue stores req, which is on disk when it returns. It reads and closes the body.
// The request's context has no bearing on the delivery.
//
// A request with no idempotency key is given one. If an entry is stored under the request's
// own key, Enqueue returns that entry when the method, URL, headers and body are the same,
// and [ErrKeyConflict] when they are not.
func (o *Outbox) Enqueue(req *http.Request) (Entry, error) {
	rec, callerKey, err := o.courier.Codec.Capture(req)
	if err != nil {
		return Entry{}, err
	}
	if err := o.courier.Ready(req.Context()); err != nil {
		return Entry{}, err
	}
	it, err := o.store.add(rec, callerKey)
	if err != nil {
		return Entry{}, err
	}
	e := o.store.entry(it, it.existed && o.store.inFlight(it.id))
	o.courier.Wake(it.Lane, o.store.Now())
	return e, nil
}

// Run delivers entries as they come due. When ctx ends it interrupts the requests in flight, which
// spend no attempt, and returns nil. It returns an error if the file cannot be read or written,
// and [ErrClosed] after Close.
func (o *Outbox) Run(ctx context.Context) error {
	return o.courier.Do(ctx, func(ctx context.Context) error { return o.courier.Run(ctx, o.store, nil) })
}

// Drain makes one attempt at each entry that is due, and returns when those attempts have ended.
// It passes over entries that are in flight, and hosts that cannot be tried just now. A failed
// attempt is not an error, but an entry that it could not unseal is ([ErrSealed]).
func (o *Outbox) Drain(ctx context.Context) error {
	return o.courier.Do(ctx, func(ctx context.Context) error { return o.courier.Drain(ctx, o.store) })
}

// Get returns an entry, or [ErrNotFound] once it is delivered or deleted.
func (o *Outbox) Get(ctx context.Context, id string) (Entry, error) {
	n, err := o.parseID(ctx, id)
	if err != nil {
		return Entry{}, err
	}
	flying := o.store.inFlight(n)
	it, err := o.store.get(n)
	if err != nil {
		return Entry{}, err
	}
	return o.store.entry(it, flying), nil
}

// List yields the entries that have the given status, oldest first, or all of them for
// status zero. The body of the loop may call any method. An error ends the sequence.
func (o *Outbox) List(ctx context.Context, status Status) iter.Seq2[Entry, error] {
	return delivery.Pages(ctx, o.courier, func(after uint64) ([]Entry, uint64, error) {
		return o.store.page(status, after)
	})
}

// Replay makes a failed or pending entry due now, under the same key and with all its
// attempts before it. It returns [ErrInFlight] for one that is being sent.
func (o *Outbox) Replay(ctx context.Context, id string) error {
	n, err := o.parseID(ctx, id)
	if err != nil {
		return err
	}
	lane, err := o.store.replay(n)
	if err == nil {
		o.courier.Wake(lane, o.store.Now())
	}
	return err
}

// Delete drops an entry for good. If it is in flight, that request may still arrive.
func (o *Outbox) Delete(ctx context.Context, id string) error {
	n, err := o.parseID(ctx, id)
	if err != nil {
		return err
	}
	return o.store.delete(n)
}

// Close ends every Run and Drain, waits for them, and closes the file.
// The requests that it interrupts spend no attempt.
func (o *Outbox) Close() error { return o.close() }

func (o *Outbox) parseID(ctx context.Context, id string) (uint64, error) {
	if err := o.courier.Ready(ctx); err != nil {
		return 0, err
	}
	n, err := strconv.ParseUint(id, 10, 64)
	if err != nil {
		return 0, ErrNotFound
	}
	return n, nil
}
