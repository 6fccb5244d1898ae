// Package delivery sends stored requests, for both engines: it chooses what goes next,
// makes the attempt and judges it. The engines only keep the entries.
package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox/internal/record"
)

// ErrClosed is exported and documented by package outbox.
var ErrClosed = errors.New("outbox: closed")

const (
	maxConcurrency = 1000
	maxBodyLimit   = 128 << 20 // in base64, still within PostgreSQL's limit for jsonb
)

// Config has the fields of outbox.Config, which converts to it.
type Config[Outcome any] struct {
	Client       *http.Client
	Retry        steady.Retry
	KeyHeader    string
	Concurrency  int
	Online       func(context.Context) bool
	Timeout      time.Duration
	MaxBodyBytes int64
	SealKeys     [][]byte
	OnOutcome    func(context.Context, Outcome)
}

// A Courier delivers the entries of one outbox.
type Courier struct {
	Codec *record.Codec
	Slots *Slots

	client    http.Client
	ownClient bool
	retry     steady.Retry
	timeout   time.Duration
	online    func(context.Context) bool

	life   context.Context // ends at Close
	end    context.CancelFunc
	active sync.WaitGroup

	mu   sync.Mutex
	runs map[*loop]struct{}
}

// New checks cfg and fills in its defaults.
func New[Outcome any](cfg Config[Outcome]) (*Courier, error) {
	switch {
	case cfg.Concurrency < 0 || cfg.Concurrency > maxConcurrency:
		return nil, fmt.Errorf("outbox: Concurrency is %d, and must be from 1 to %d", cfg.Concurrency, maxConcurrency)
	case cfg.Timeout < 0:
		return nil, fmt.Errorf("outbox: Timeout is %v, and must be positive", cfg.Timeout)
	case cfg.MaxBodyBytes < 0 || cfg.MaxBodyBytes > maxBodyLimit:
		return nil, fmt.Errorf("outbox: MaxBodyBytes is %d, and must be from 1 to %d", cfg.MaxBodyBytes, maxBodyLimit)
	}
	retry := withDefaults(cfg.Retry)
	if err := new(steady.Transport).Configure(steady.Config{Default: steady.Policy{Retry: retry}}); err != nil {
		return nil, fmt.Errorf("outbox: Retry: %w", err)
	}
	codec, err := record.NewCodec(cmp.Or(cfg.KeyHeader, "Idempotency-Key"), cmp.Or(cfg.MaxBodyBytes, 16<<20), cfg.SealKeys)
	if err != nil {
		return nil, err
	}
	c := &Courier{
		Codec:     codec,
		Slots:     newSlots(cmp.Or(cfg.Concurrency, 8)),
		client:    onSteady(cfg.Client),
		ownClient: cfg.Client == nil,
		retry:     retry,
		timeout:   cmp.Or(cfg.Timeout, 30*time.Second),
		online:    cfg.Online,
		runs:      map[*loop]struct{}{},
	}
	c.life, c.end = context.WithCancel(context.Background())
	return c, nil
}

func withDefaults(r steady.Retry) steady.Retry {
	r.Attempts = cmp.Or(r.Attempts, 6)
	r.MaxDelay = cmp.Or(r.MaxDelay, max(5*time.Minute, r.BaseDelay))
	if r.BaseDelay == 0 {
		r.BaseDelay = 2 * time.Second
		if r.MaxDelay > 0 {
			r.BaseDelay = min(r.BaseDelay, r.MaxDelay)
		}
	}
	classify := r.Classify
	r.Classify = func(resp *http.Response, err error) steady.Verdict {
		if classify != nil {
			if v := classify(resp, err); v != steady.VerdictDefault {
				return v
			}
		}
		if isUnknownHost(err) {
			return steady.VerdictRetry
		}
		return steady.VerdictDefault
	}
	return r
}

// onSteady copies client onto a steady.Transport. A plain client needs one too: for the
// breaker, and to stop net/http from replaying a keyed request by itself.
func onSteady(client *http.Client) http.Client {
	if client == nil {
		return *steady.NewClient()
	}
	c := *client
	if c.Transport == nil {
		c.Transport = http.DefaultTransport
	}
	if _, ok := c.Transport.(*steady.Transport); !ok {
		c.Transport = &steady.Transport{Base: c.Transport}
	}
	return c
}

// Online reports whether the program thinks that it has a network.
func (c *Courier) Online(ctx context.Context) bool { return c.online == nil || c.online(ctx) }

// Ready returns the reason, if there is one, not to begin an operation.
func (c *Courier) Ready(ctx context.Context) error {
	if c.life.Err() != nil {
		return ErrClosed
	}
	return ctx.Err()
}

// Do runs f under a context that Close cancels. Close waits for f.
func (c *Courier) Do(ctx context.Context, f func(context.Context) error) error {
	c.mu.Lock()
	if c.life.Err() != nil {
		c.mu.Unlock()
		return ErrClosed
	}
	c.active.Add(1)
	c.mu.Unlock()
	defer c.active.Done()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()
	err := f(ctx)
	if c.life.Err() != nil && (err == nil || errors.Is(err, context.Canceled)) {
		return ErrClosed
	}
	return err
}

// Close interrupts every Do, and waits for them.
func (c *Courier) Close() {
	c.mu.Lock()
	c.end()
	c.mu.Unlock()
	c.active.Wait()
	if c.ownClient {
		c.client.CloseIdleConnections()
	}
}
