package httpx

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// proxyRefusals are the answers to CONNECT that say "not you" or "not there".
var proxyRefusals = []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusMethodNotAllowed, http.StatusProxyAuthRequired}

var socksRefusals = []string{
	"username/password authentication failed", "invalid username/password", "no acceptable authentication methods",
	"unknown error connection not allowed by ruleset",
}

type proxyError int

func (e proxyError) Error() string {
	return fmt.Sprintf("the proxy answered CONNECT with %d %s", int(e), http.StatusText(int(e)))
}

// CheckConnect is for [http.Transport.OnProxyConnectResponse]. It keeps the status
// of a refusal, of which net/http reports only the reason phrase.
func CheckConnect(_ context.Context, _ *url.URL, _ *http.Request, resp *http.Response) error {
	if slices.Contains(proxyRefusals, resp.StatusCode) {
		return proxyError(resp.StatusCode)
	}
	return nil
}

// proxyRefused goes by net/http's words, which a test pins, where CheckConnect did not run.
func proxyRefused(err error) bool {
	if op := (*net.OpError)(nil); errors.As(err, &op) {
		return op.Op == "socks connect" && op.Err != nil && slices.Contains(socksRefusals, op.Err.Error())
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return errors.As(err, new(proxyError)) ||
		slices.ContainsFunc(proxyRefusals, func(status int) bool { return strings.EqualFold(err.Error(), http.StatusText(status)) })
}
