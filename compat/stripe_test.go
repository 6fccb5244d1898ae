package compat

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

func stripeClient(transport *steady.Transport, url string, with ...func(*stripe.BackendConfig)) *stripe.Client {
	const key = "sk_test_dummy"
	config := &stripe.BackendConfig{
		HTTPClient:        &http.Client{Transport: transport, Timeout: 80 * time.Second},
		MaxNetworkRetries: stripe.Int64(0),
	}
	config.URL, config.LeveledLogger = &url, &stripe.LeveledLogger{Level: stripe.LevelNull}
	for _, change := range with {
		change(config)
	}
	client := stripe.NewClient(key, stripe.WithBackends(stripe.NewBackendsWithConfig(config)))
	return client
}

func createCustomer(t *testing.T, client *stripe.Client) error {
	customer, err := client.V1Customers.Create(quick(t), &stripe.CustomerCreateParams{Name: stripe.String("Tea Ltd")})
	if err == nil {
		assert.Equal(t, "cus_1", customer.ID)
	}
	return err
}

var stripeCustomer = jsonReply(200, `{"id":"cus_1","object":"customer"}`)

func stripeError(status int) http.Handler {
	return jsonReply(status, `{"error":{"type":"api_error","message":"try later"}}`)
}

func TestStripe(t *testing.T) {
	contract{
		call: func(t *testing.T, transport *steady.Transport, url string) error {
			return createCustomer(t, stripeClient(transport, url))
		},
		ok:          stripeCustomer,
		unavailable: stripeError(503),
		typed: func(t *testing.T, err error) {
			var typed *stripe.Error
			require.ErrorAs(t, err, &typed)
			assert.Equal(t, 503, typed.HTTPStatusCode)
			assert.Equal(t, "try later", typed.Msg)
		},
	}.run(t)
}

func TestStripeLostResponseRunsOnceUnderTheSDKsKey(t *testing.T) {
	var runs atomic.Int32
	create := steadytest.Idempotent(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		runs.Add(1)
		stripeCustomer.ServeHTTP(w, r)
	}))
	srv := steadytest.NewServer(t, steadytest.Lose(create), create)
	transport := newTransport(t)
	require.NoError(t, transport.Configure(steady.Config{Default: steady.Policy{
		Idempotency: steady.Idempotency{NewKey: func(*http.Request) string { return "ours" }},
	}}))

	require.NoError(t, createCustomer(t, stripeClient(transport, srv.URL)))

	assertOneCall(t, srv, 2)
	assert.NotContains(t, []string{"", "ours"}, srv.Requests()[0].Header.Get("Idempotency-Key"))
	assert.EqualValues(t, 1, runs.Load())
}

func TestStripeSaysWhetherToRetry(t *testing.T) {
	for name, tt := range map[string]struct {
		step http.Handler
		want int
	}{
		"no":             {steadytest.Header("Stripe-Should-Retry", "false", stripeError(500)), 1},
		"yes":            {steadytest.Header("Stripe-Should-Retry", "true", stripeError(409)), attempts},
		"a stored error": {steadytest.Header("Idempotent-Replayed", "true", stripeError(500)), 1},
	} {
		t.Run(name, func(t *testing.T) {
			srv := steadytest.NewServer(t, tt.step)
			require.ErrorAs(t, createCustomer(t, stripeClient(newTransport(t), srv.URL)), new(*stripe.Error))
			assertOneCall(t, srv, tt.want)
		})
	}
}

// This is why the recipe turns the SDK's retries off.
func TestStripeWithItsOwnRetries(t *testing.T) {
	for name, tt := range map[string]struct {
		step http.Handler
		want int
	}{
		"a Stripe error stops them": {stripeError(503), attempts},
		"a gateway's page does not": {steadytest.Respond(502, "<html>"), 3 * attempts},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(t *testing.T, srv *steadytest.Server, transport *steady.Transport) {
				client := stripeClient(transport, srv.URL, func(c *stripe.BackendConfig) { c.MaxNetworkRetries = nil })
				require.Error(t, createCustomer(t, client))
				assertOneCall(t, srv, tt.want)
			}, tt.step)
		})
	}
}
