package steady_test

import (
	"cmp"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

const keyHeader = "Idempotency-Key"

func keysSeen(srv *steadytest.Server, header string) (keys []string) {
	for _, req := range srv.Requests() {
		keys = append(keys, strings.Join(req.Header.Values(header), ","))
	}
	return keys
}

func inMode(mode steady.KeyMode) steady.Policy {
	return steady.Policy{Idempotency: steady.Idempotency{Mode: mode}}
}

func TestKeyIsOneUUIDForEachUnsafeCall(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		used := map[string]bool{}
		for _, method := range []string{"POST", "POST", "PATCH", "LOCK", "GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE", "QUERY"} {
			srv := o.NewServer(t, steadytest.Status(500), steadytest.Status(200))
			req := newRequest(t, method, apiURL, nil)
			assert.Equal(t, 200, newRig(t, srv.Transport(), steady.Policy{}).do(req).status, method)
			assert.Empty(t, req.Header)

			keys := keysSeen(srv, keyHeader)
			require.Len(t, keys, 2)
			assert.Equal(t, keys[0], keys[1])
			if method != "POST" && method != "PATCH" && method != "LOCK" {
				assert.Empty(t, keys[0], method)
				continue
			}
			assert.Regexp(t, `^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`, keys[0])
			assert.False(t, used[keys[0]])
			used[keys[0]] = true
		}
	})
}

func TestKeyHeaderAndValue(t *testing.T) {
	named := func(key string) func(*http.Request) string { return func(*http.Request) string { return key } }
	for name, tc := range map[string]struct {
		policy steady.Idempotency
		header http.Header
		want   []string
	}{
		"the caller's":        {header: http.Header{keyHeader: {"mine"}}, want: []string{"mine", "mine"}},
		"in another spelling": {header: http.Header{"idempotency-key": {"mine"}}, want: []string{"mine", "mine"}},
		"an empty one":        {steady.Idempotency{NewKey: named("made")}, http.Header{keyHeader: {""}}, []string{"made", "made"}},
		"a blank one":         {steady.Idempotency{Mode: steady.CallerKey}, http.Header{keyHeader: {" "}}, []string{""}},
		"another header":      {steady.Idempotency{Header: "paypal-request-id", NewKey: named("made")}, http.Header{}, []string{"made", "made"}},
		"NewKey declines":     {steady.Idempotency{NewKey: named("")}, http.Header{}, []string{""}},
		"NoKey passes it on":  {steady.Idempotency{Mode: steady.NoKey}, http.Header{keyHeader: {"mine"}}, []string{"mine"}},
	} {
		inBubble(t, name, func(t *testing.T) {
			srv := steadytest.Options{InMemory: true}.NewServer(t, steadytest.Status(503), steadytest.Status(200))
			req := newRequest(t, http.MethodPost, apiURL, strings.NewReader("order"))
			req.Header = tc.header
			newRig(t, srv.Transport(), steady.Policy{Idempotency: tc.policy}).do(req)
			assert.Equal(t, tc.want, keysSeen(srv, cmp.Or(tc.policy.Header, keyHeader)))
		})
	}
}

func TestKeySpansRedirects(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, http.RedirectHandler("/a", http.StatusTemporaryRedirect), steadytest.Status(503),
			http.RedirectHandler("/b", http.StatusPermanentRedirect), http.RedirectHandler("/receipt", http.StatusSeeOther), steadytest.Status(200))
		resp, err := newRig(t, srv.Transport(), steady.Policy{}).client().Post(apiURL, "text/plain", strings.NewReader("order"))
		require.NoError(t, err)
		resp.Body.Close()
		keys := keysSeen(srv, keyHeader)
		require.NotEmpty(t, keys[0])
		assert.Equal(t, []string{keys[0], keys[0], keys[0], keys[0], ""}, keys)
	})
}

// On a used connection it may be net/http, and not steady, that sends the second request.
func TestResetThenConflictThenSuccess(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		for route := range resendRoutes() {
			srv := o.NewServer(t, steadytest.Status(200), steadytest.Reset(), steadytest.Status(409), steadytest.Status(200))
			r := newRig(t, route.base(srv.Transport()), steady.Policy{})
			r.get()
			assert.Equal(t, 200, r.do(route.request(t, http.MethodPost)).status, "%+v", route)

			got := srv.Requests()[1:]
			assert.Len(t, got, 3, "%+v", route)
			for _, req := range got {
				assert.Equal(t, got[0].Header.Get(keyHeader), req.Header.Get(keyHeader))
				assert.Equal(t, route.body, string(req.Body))
			}
		}
	})
}

func TestConflictIsRetriedOnlyForAKeyThatMayBeInProgress(t *testing.T) {
	for name, tc := range map[string]struct {
		method, key string
		base        *stub
		want        int
	}{
		"at first":          {"POST", "", stubStatuses(409, 200), 409},
		"after a refusal":   {"POST", "", stubStatuses(429, 409, 200), 409},
		"after a failure":   {"POST", "", stubStatuses(504, 409, 409, 200), 200},
		"a PUT with no key": {"PUT", "", stubStatuses(504, 409, 200), 409},
		"a PUT with a key":  {"PUT", "mine", stubStatuses(504, 409, 200), 200},
	} {
		inBubble(t, name, func(t *testing.T) {
			req := newRequest(t, tc.method, apiURL, nil)
			req.Header.Set(keyHeader, tc.key)
			assert.Equal(t, tc.want, newRig(t, tc.base, steady.Policy{}).do(req).status)
		})
	}
}

func TestModesDecideWhatIsSentAgain(t *testing.T) {
	for name, tc := range map[string]struct {
		mode   steady.KeyMode
		key    string
		resent bool
	}{
		"InjectKey":          {steady.InjectKey, "", true},
		"CallerKey, keyed":   {steady.CallerKey, "mine", true},
		"CallerKey, unkeyed": {steady.CallerKey, "", false},
		"NoKey, keyed":       {steady.NoKey, "mine", false},
		"NoKey, unkeyed":     {steady.NoKey, "", false},
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
				resent := func(first http.Handler) bool {
					srv := o.NewServer(t, first, steadytest.Status(201))
					if first == nil {
						srv = o.NewServer(t, steadytest.Status(201))
						srv.Down()
						time.AfterFunc(time.Millisecond, srv.Up)
					}
					p := inMode(tc.mode)
					p.Timeout.Attempt = time.Second
					p.Retry.Classify = func(resp *http.Response, _ error) steady.Verdict { // it cannot make a request safe
						if resp != nil && resp.StatusCode == http.StatusCreated {
							return steady.VerdictStop
						}
						return steady.VerdictRetry
					}
					req := newRequest(t, http.MethodPost, apiURL, strings.NewReader("order"))
					if tc.key != "" {
						req.Header.Set(keyHeader, tc.key)
					}
					got := newRig(t, srv.Transport(), p).do(req)
					if tc.mode != steady.InjectKey {
						assert.Equal(t, tc.key, keysSeen(srv, keyHeader)[0])
					}
					return got.status == 201
				}
				for i, mayHaveRun := range []http.Handler{steadytest.Status(408), steadytest.Status(500), steadytest.Status(503), steadytest.Status(200), steadytest.Reset(), steadytest.Hang()} {
					assert.Equal(t, tc.resent, resent(mayHaveRun), "fault %d", i)
				}
				for i, didNotRun := range []http.Handler{steadytest.Status(425), steadytest.Status(429), nil} {
					assert.True(t, resent(didNotRun), "refusal %d", i)
				}
			})
		})
	}
}

func TestLostResponseRunsOnce(t *testing.T) {
	onEachSocket(t, func(t *testing.T, o steadytest.Options) {
		for _, mode := range []steady.KeyMode{steady.InjectKey, steady.NoKey} {
			var runs atomic.Int32
			orders := steadytest.Idempotent(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { runs.Add(1) }))
			p := inMode(mode)
			p.Retry.BaseDelay = steady.Off
			r := newRig(t, o.NewServer(t, steadytest.Lose(orders), orders).Transport(), p).observed()
			got := r.post("order")
			assert.EqualValues(t, 1, runs.Load())
			if mode == steady.InjectKey {
				assert.Equal(t, 200, got.status)
			} else {
				assert.True(t, steadyError(t, got.err).MaybeSent)
				assert.Equal(t, "unsafe", r.stopped())
			}
		}
	})
}
