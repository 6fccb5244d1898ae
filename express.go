package steady

import "net/http"

// expressHost returns req's host if nothing stands before its first attempt: a
// plain GET, under a plain policy, to a host that is healthy. Such a
// request is sent before a call is set up, which most of them then never need.
func (t *Transport) expressHost(req *http.Request) *host {
	if req.Method != http.MethodGet || hasBody(req) || req.URL == nil || t.watched() {
		return nil
	}
	h := t.hosts.lookup(hostKey{scheme: req.URL.Scheme, host: req.URL.Host})
	if h == nil || !h.tally.open() {
		return nil
	}
	ctx, config := req.Context(), t.currentConfig()
	if config.partition != nil || !h.planIn(config).express || ctx.Err() != nil || overrideIn(ctx) != nil {
		return nil
	}
	return h
}

// express reports whether p leaves a first attempt that succeeds alone.
func (p *Policy) express() bool {
	t := p.Timeout
	return p.Retry.Attempts > 1 && p.Retry.Statuses == nil && p.Retry.Classify == nil && len(p.Fallbacks) == 0 &&
		max(t.Attempt, t.Total, t.Idle) <= 0 && !p.Limit.set() && p.Hedge.Max <= 0
}

// A headStart is an express attempt whose outcome needs a call after all.
type headStart struct {
	resp   *http.Response
	err    error
	ticket ticket
}
