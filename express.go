package steady

import "net/http"

// A headStart is a first attempt that left before its call was set up, which
// most calls then never need.
type headStart struct {
	host   *host
	plan   *plan
	ticket ticket
	key    idempotencyKey
	sent   *outgoing
	flight *flight
	resp   *http.Response
	err    error
}

// clearFor returns req's host if nothing stands before the first attempt: the
// body, if any, is in memory, the policy is plain, and the host is healthy.
func (t *Transport) clearFor(req *http.Request) (h *host, p *plan, generation uint64) {
	keyed := !idempotent(req.Method)
	if req.URL == nil || t.watched() || (keyed || hasBody(req)) && !inMemory(req) {
		return nil, nil, 0
	}
	h = t.hosts.lookup(hostKey{scheme: req.URL.Scheme, host: req.URL.Host})
	if h == nil || !h.tally.open() {
		return nil, nil, 0
	}
	ctx, config := req.Context(), t.currentConfig()
	p, calm := h.planIn(config), h.calm.Load()
	if config.partition != nil || !p.express || calm == 0 || overrideIn(ctx) != nil ||
		ctx.Err() != nil || legacyCancelled(req) || keyed && !p.alwaysKeys() {
		return nil, nil, 0
	}
	return h, p, calm - 1
}

// express makes a call that is clear to go. It must send what call.send would,
// and sets up a call only if that attempt does not simply succeed.
func (t *Transport) express(req *http.Request, h *host, p *plan, generation uint64) (*http.Response, error) {
	var key idempotencyKey
	if !idempotent(req.Method) {
		key = keyFor(req, &p.Idempotency)
	}
	var ( // not yet a headStart, whose fields could not stay in registers
		sent *outgoing
		f    *flight
		resp *http.Response
		err  error
	)
	switch base := t.base(); {
	case p.Timeout.Attempt > 0:
		f = new(flight)
		f.req, sent = *req.WithContext(f.cancellable(req.Context())), &f.outgoing
		f.ready(base, key, p)
		f.expireIn(p.Timeout.Attempt)
		resp, err = f.send(base)
	case key.value != "":
		sent = &outgoing{req: *req}
		sent.ready(base, key, p)
		resp, err = roundTrip(base, &sent.req)
	default:
		resp, err = roundTrip(base, req)
	}
	if err != nil || !unremarkable(resp) || !h.count(p) {
		return t.call(req, &headStart{h, p, ticket{generation: generation}, key, sent, f, resp, err})
	}
	if len(resp.Header) > 0 {
		(&call{t: t, req: req, plan: p, local: p, host: h}).makeResumable(resp)
	}
	return resp, nil
}

func (o *outgoing) ready(base http.RoundTripper, key idempotencyKey, p *plan) {
	if key.value == "" {
		return
	}
	o.addKey(key, p.Idempotency.Header)
	if o.sealed = sealable(base, &o.req); o.sealed {
		o.req.GetBody = nil
	} else {
		o.countRewinds()
	}
}

// alwaysKeys reports whether a request that needs a key is sure to get one.
func (p *plan) alwaysKeys() bool {
	return p.Idempotency.Mode == InjectKey && p.set.Idempotency.NewKey == nil
}

// express reports whether p allows a headStart.
func (p *Policy) express() bool {
	return p.Retry.Attempts > 1 && p.Retry.Statuses == nil && p.Retry.Classify == nil && len(p.Fallbacks) == 0 &&
		max(p.Timeout.Total, p.Timeout.Idle) <= 0 && !p.Limit.set() && p.Hedge.Max <= 0
}
