package outbox

import (
	"cmp"
	"context"
	"time"

	"github.com/steady/steady/outbox/driver"
)

// A settlement is one attempt's part of a call of Store.Settle.
type settlement struct {
	result *driver.Result
	err    error
}

func (o *Outbox) settleAll(batch []*settlement) {
	results := make([]*driver.Result, len(batch))
	for i, s := range batch {
		results[i] = s.result
	}
	err := o.store.Settle(context.Background(), results)
	for _, s := range batch {
		s.err = err
	}
}

// finish stores the result of an attempt, even during a shutdown, and then tells the program.
func (o *Outbox) finish(ctx context.Context, a *attempt) error {
	ctx = context.WithoutCancel(ctx)
	var explainErr error
	if a.explain != nil {
		explainErr = o.store.Explain(ctx, a.Entry.Lane, a.explain.reason, a.explain.length)
	}
	s := &settlement{result: &a.Result}
	o.settlements.Do(s)
	if s.err == nil && a.news && (!a.Lost || a.Action == driver.Remove) && o.cfg.OnOutcome != nil {
		o.cfg.OnOutcome(ctx, a.outcome())
	}
	return cmp.Or(s.err, a.storeErr, explainErr)
}

func (a *attempt) outcome() Outcome {
	e := newEntry(a.Entry)
	e.Method, e.URL = a.method, a.url
	if a.Action == driver.Remove {
		e.Status, e.NextAttempt = 0, time.Time{}
	}
	return Outcome{Entry: e, Delivered: a.delivered, StatusCode: a.statusCode, Err: a.err, Response: a.resp}
}
