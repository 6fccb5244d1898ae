package main

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/outbox"
)

func TestShow(t *testing.T) {
	var out strings.Builder
	require.NoError(t, show(&out))
	log, left, _ := strings.Cut(out.String(), "Left in the outbox:")
	assert.Regexp(t, `(?s)flaky evt_1 pending HTTP 503.*flaky evt_1 delivered.*flaky evt_2 delivered`, log)
	assert.Contains(t, log, "gone evt_1 failed HTTP 410")
	assert.NotContains(t, log, "gone evt_2")
	assert.Regexp(t, `^\nprivate evt_1 failed .*\nprivate evt_2 pending behind entry 5 .*\n$`, left)
}

func open(t *testing.T, base http.RoundTripper, report func(outbox.Outcome)) *sender {
	s, err := newSender(filepath.Join(t.TempDir(), "outbox.db"), base, report)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.box.Close()) })
	return s
}

func TestPrivateAddressIsNotDialled(t *testing.T) {
	c := newCustomer("private", 204)
	defer c.Close()
	for _, url := range []string{c.URL, fmt.Sprintf("http://[::ffff:%s]:%d", c.address().Addr(), c.address().Port())} {
		var outcome outbox.Outcome
		s := open(t, publicOnly(), func(o outbox.Outcome) { outcome = o })
		require.NoError(t, s.subscribe(c.name, url, c.secret))
		require.NoError(t, s.publish(c.name, "order", "evt", []byte("{}")))
		require.NoError(t, s.box.Drain(t.Context()))
		assert.ErrorIs(t, outcome.Err, errPrivate)
		assert.Equal(t, outbox.Failed, outcome.Entry.Status)
	}
	assert.Zero(t, c.requests.Load())
}

func TestGoneEndsTheSubscription(t *testing.T) {
	c := newCustomer("gone", 410)
	defer c.Close()
	s := open(t, publicOnly(c.address()), func(outbox.Outcome) {})
	require.NoError(t, s.subscribe(c.name, c.URL, c.secret))
	for i := range 100 {
		require.NoError(t, s.publish(c.name, fmt.Sprint(i), fmt.Sprint("evt_", i), []byte("{}")))
	}
	require.NoError(t, s.box.Drain(t.Context()))
	assert.LessOrEqual(t, c.requests.Load(), int64(8), "only those that were already in flight")
	assert.ErrorIs(t, s.publish(c.name, "order", "evt", nil), errNoEndpoint)
}

type network func(*http.Request) (*http.Response, error)

func (f network) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestEachAttemptIsSignedForThreeDays(t *testing.T) {
	const secret = "whsec_c2VjcmV0"
	verifier, err := standardwebhooks.NewWebhook(secret)
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		var last outbox.Entry
		s := open(t, network(func(req *http.Request) (*http.Response, error) {
			payload, _ := io.ReadAll(req.Body)
			assert.NoError(t, verifier.Verify(payload, req.Header))
			assert.Equal(t, "evt", req.Header.Get("Webhook-Id"))
			return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody}, nil
		}), func(o outbox.Outcome) { last = o.Entry })
		require.NoError(t, s.subscribe("acme", "https://acme.test/hooks", secret))
		require.NoError(t, s.publish("acme", "order", "evt", []byte("{}")))
		for last.Status != outbox.Failed {
			time.Sleep(max(time.Until(last.NextAttempt), 0))
			require.NoError(t, s.box.Drain(t.Context()))
		}
		assert.WithinDuration(t, last.CreatedAt.Add(72*time.Hour), last.FailedAt, time.Second)
	})
}
