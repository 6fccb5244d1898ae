package outbox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/partition"
	"github.com/steady/steady/internal/timeutil"
	"github.com/steady/steady/outbox/driver"
	"github.com/steady/steady/outbox/internal/record"
)

const (
	defaultTimeout = 30 * time.Second
	slowestUpload  = 8 << 10 // bytes a second that the default timeout allows for: 1 Mbit/s shared by 16 uploads
	maxRedirects   = 10
)

// An attempt is one try at a claimed entry, and what came of it.
type attempt struct {
	driver.Result // by default the entry is released as it was

	method, url string
	resp        *http.Response
	answer      *answer // resp's body, once it is being read
	statusCode  int
	err         error // why there is no response
	storeErr    error // why the request could not be read from the store
	redirected  bool
	start       time.Time
	took        time.Duration

	delivered bool
	recorded  bool // it has a line in the history
	news      bool // OnOutcome is told of it
	rest      rest // of the entry's whole lane
	explain   *explanation

	cancel context.CancelCauseFunc
	timer  *time.Timer
}

// attempt sends an entry once, and judges what came of it. The caller closes the attempt.
func (o *Outbox) attempt(ctx context.Context, e driver.Entry) *attempt {
	a := &attempt{Result: driver.Result{Entry: e}, start: time.Now()}
	if ctx.Err() != nil {
		return a
	}
	req, err := o.request(ctx, &a.Entry)
	if err != nil {
		a.unreadable(err)
		return a
	}
	a.method, a.url = req.Method, record.WithoutSecrets(req.URL, e.Lane.Seal != "")
	if !e.Expires.IsZero() && !a.start.Before(e.Expires) {
		a.fail(ErrExpired, reasonExpired)
		return a
	}

	sendCtx := o.limit(ctx, a, req.ContentLength)
	req = req.WithContext(context.WithValue(sendCtx, entryKey{}, a.outcome().Entry))
	bodyErr := o.addBody(req, a.Entry)
	a.resp, a.err = o.do(req, a)
	a.took = time.Since(a.start)
	if err := bodyErr.Load(); err != nil && a.err != nil && sendCtx.Err() == nil {
		a.unreadable(*err)
		return a
	}
	if a.err != nil && sendCtx.Err() != nil && ctx.Err() == nil {
		a.err = context.Cause(sendCtx)
	}
	o.judge(ctx, a)
	return a
}

// request rebuilds an entry's request, but for a body that is stored apart.
func (o *Outbox) request(ctx context.Context, e *driver.Entry) (_ *http.Request, err error) {
	switch {
	case e.Damaged:
		return nil, driver.ErrDamaged
	case !o.codec.CanOpen(e.Lane.Seal):
		return nil, ErrSealed
	case e.Request == nil:
		if e.Request, _, err = o.store.Payload(context.WithoutCancel(ctx), e.ID); err != nil {
			return nil, err
		}
	}
	return o.codec.Request(ctx, *e)
}

// addBody gives req a body that is stored apart. It is loaded at the first Read, so an entry that
// cannot leave costs no copy. The result gets the error of that load.
func (o *Outbox) addBody(req *http.Request, e driver.Entry) *atomic.Pointer[error] {
	failure, ctx := new(atomic.Pointer[error]), req.Context()
	if e.BodySize == 0 {
		return failure
	}
	load := func() (body []byte, err error) {
		if _, body, err = o.store.Payload(ctx, e.ID); err == nil {
			body, err = o.codec.Body(e, body)
		}
		if err != nil {
			failure.Store(&err)
		}
		return body, err
	}
	req.GetBody = func() (io.ReadCloser, error) { return &lazyBody{load: load}, nil }
	req.Body = &lazyBody{load: load}
	return failure
}

type lazyBody struct {
	load   func() ([]byte, error)
	reader *bytes.Reader
}

func (b *lazyBody) Read(p []byte) (int, error) {
	if b.reader == nil {
		body, err := b.load()
		if err != nil {
			return 0, err
		}
		b.reader = bytes.NewReader(body)
	}
	return b.reader.Read(p)
}

func (*lazyBody) Close() error { return nil }

// limit returns the context of one request. The transport may wait for a rate limit, and the
// request then has all of its timeout for itself, or the wait would cost it an attempt.
func (o *Outbox) limit(ctx context.Context, a *attempt, bodySize int64) context.Context {
	timeout := cmp.Or(o.cfg.Timeout, defaultTimeout+time.Duration(bodySize/slowestUpload)*time.Second)
	timeout = min(timeout, timeutil.Forever) // so that the sum below cannot overflow
	maxWait := timeout
	if expires := a.Entry.Expires; !expires.IsZero() {
		maxWait = min(maxWait, expires.Sub(a.start))
	}
	ctx, a.cancel = context.WithCancelCause(steady.WithPolicy(ctx, steady.Policy{
		Retry:       steady.Retry{Attempts: 1, Resumes: steady.Off},
		Timeout:     steady.Timeout{Attempt: timeout},
		Limit:       steady.Limit{MaxWait: maxWait},
		Breaker:     steady.Breaker{Hold: steady.Off},
		Hedge:       steady.Hedge{Max: steady.Off},
		Idempotency: steady.Idempotency{Mode: steady.CallerKey},
	}))
	a.timer = time.AfterFunc(maxWait+timeout, func() { a.cancel(context.DeadlineExceeded) })
	return ctx
}

var errPanic = errors.New("outbox: the client panicked")

// do follows only the redirects that keep the request whole. A panic fails only this attempt:
// if it ended the process, the entry would be there to end the next one too.
func (o *Outbox) do(req *http.Request, a *attempt) (resp *http.Response, err error) {
	defer func() {
		if p := recover(); p != nil {
			resp, err = nil, fmt.Errorf("%w: %v\n%s", errPanic, p, debug.Stack())
		}
	}()
	client := o.client
	client.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		if next.Method != req.Method || next.ContentLength != req.ContentLength || len(via) >= maxRedirects {
			return http.ErrUseLastResponse
		}
		a.redirected = true
		if o.client.CheckRedirect != nil {
			return o.client.CheckRedirect(next, via)
		}
		return nil
	}
	if resp, err = client.Do(req); err == nil {
		return resp, nil
	}
	if wrapper := new(url.Error); errors.As(err, &wrapper) {
		err = wrapper.Err // the wrapper quotes the URL
	}
	return nil, err
}

// close ends the request, and with it the reading of its response.
func (a *attempt) close() {
	if a.cancel != nil {
		a.timer.Stop()
		a.cancel(nil)
	}
	if a.answer != nil {
		a.answer.close()
	}
}

// onSteady copies client onto a steady.Transport. A plain client needs one too: for the
// breaker, and to stop net/http from replaying a keyed request by itself.
func onSteady(client *http.Client) http.Client {
	var c http.Client
	if client != nil {
		if c = *client; c.Transport == nil {
			c.Transport = http.DefaultTransport
		}
	}
	if _, ok := c.Transport.(*steady.Transport); !ok {
		t := &steady.Transport{Base: c.Transport}
		_ = t.Configure(steady.Config{Partition: labelOf}) // any Partition is valid
		c.Transport = t
	}
	return c
}

// partition returns the Config.Partition of the program's own transport, or nil.
func (o *Outbox) partition() func(*http.Request) string {
	if o.cfg.Client == nil {
		return nil
	}
	return partition.Of(o.cfg.Client.Transport)
}

// labelOf keeps one label's failures from opening the breaker for the others of its host.
func labelOf(req *http.Request) string {
	e, _ := EntryFromContext(req.Context())
	return e.Label
}
