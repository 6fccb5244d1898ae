package steady

import "net/http"

// A headStart is a first attempt that leaves before its call is set up, which
// most calls then never need. It must send what call.send would.
type headStart struct {
	host   *host
	plan   *plan
	ticket ticket
	key    idempotencyKey
	flight *flight // nil if the caller's own request was sent
	resp   *http.Response
	err    error
}

// begin reports whether nothing stands before req's first attempt: its body, if
// any, is in memory, its policy is plain, and its host is healthy.
func (s *headStart) begin(t *Transport, req *http.Request) bool {
	keyed := !idempotent(req.Method)
	if req.URL == nil || t.watched() || (keyed || hasBody(req)) && !inMemory(req) {
		return false
	}
	h := t.hosts.lookup(hostKey{scheme: req.URL.Scheme, host: req.URL.Host})
	if h == nil || !h.tally.open() {
		return false
	}
	ctx, config := req.Context(), t.currentConfig()
	p, calm := h.planIn(config), h.calm.Load()
	if config.partition != nil || !p.express || calm == 0 || overrideIn(ctx) != nil {
		return false
	}
	if ctx.Err() != nil || legacyCancelled(req) {
		return false
	}
	if keyed {
		if p.Idempotency.Mode != InjectKey || p.set.Idempotency.NewKey != nil { // it might get no key
			return false
		}
		s.key = keyFor(req, &p.Idempotency)
	}
	s.host, s.plan, s.ticket.generation = h, p, calm-1
	return true
}

// send makes the attempt, and reports whether it simply succeeded.
func (s *headStart) send(base http.RoundTripper, req *http.Request) bool {
	if s.key.value == "" && s.plan.Timeout.Attempt <= 0 {
		s.resp, s.err = roundTrip(base, req)
	} else {
		s.flight = s.newFlight(base, req)
		s.resp, s.err = s.flight.send(base)
	}
	return s.err == nil && unremarkable(s.resp) && s.host.tally.add()
}

func (s *headStart) newFlight(base http.RoundTripper, req *http.Request) *flight {
	f := new(flight)
	if limit := s.plan.Timeout.Attempt; limit > 0 {
		f.req = *req.WithContext(f.cancellable(req.Context()))
		f.expireIn(limit)
	} else {
		f.req = *req
	}
	f.addKey(s.key, s.plan.Idempotency.Header)
	if f.sealed = sealable(base, req); f.sealed {
		f.req.GetBody = nil
	} else if s.key.value != "" {
		f.countRewinds()
	}
	return f
}

// express reports whether p allows a headStart.
func (p *Policy) express() bool {
	return p.Retry.Attempts > 1 && p.Retry.Statuses == nil && p.Retry.Classify == nil && len(p.Fallbacks) == 0 &&
		max(p.Timeout.Total, p.Timeout.Idle) <= 0 && !p.Limit.set() && p.Hedge.Max <= 0
}
