package redislimit_test

import (
	"context"
	"log"
	"net"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/redislimit"
	"github.com/steady/steady/redislimit/internal/redistest"
	"github.com/steady/steady/steadytest"
)

func Example() {
	client := redis.NewClient(&redis.Options{Addr: "redis:6379"})
	transport := &steady.Transport{Limiter: redislimit.New(client, "billing")}
	err := transport.Configure(steady.Config{Hosts: map[string]steady.Policy{
		"api.example.com": {Limit: steady.Limit{FleetRate: 200}},
	}})
	if err != nil {
		log.Fatal(err)
	}
}

func newClient(t *testing.T) *redis.Client {
	server, err := redistest.Start()
	require.NoError(t, err)
	t.Cleanup(server.Kill)
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	t.Cleanup(func() { client.Close() })
	return client
}

// The tests count in hours, so that their own running time does not matter.
const hourly = 1.0 / 3600

func hoursOfWait(t *testing.T, l *redislimit.Limiter, key string, rate float64, burst, n int) float64 {
	t.Helper()
	wait, err := l.Reserve(t.Context(), key, rate, burst, n, 10*time.Hour)
	require.NoError(t, err)
	return wait.Round(6 * time.Minute).Hours()
}

func TestReservations(t *testing.T) {
	client := newClient(t)
	a, b := redislimit.New(client, "fleet"), redislimit.New(client, "fleet")
	assert.Equal(t, 0.0, hoursOfWait(t, a, "k", hourly, 3, 2))
	assert.Equal(t, 0.0, hoursOfWait(t, b, "k", hourly, 3, 1))
	assert.Equal(t, 1.0, hoursOfWait(t, a, "k", hourly, 3, 1))
	assert.Equal(t, 4.0, hoursOfWait(t, b, "k", hourly, 3, 3))
	assert.Equal(t, 0.5, hoursOfWait(t, a, "k", 10*hourly, 3, 1), "a new rate applies to what is owed")

	assert.Equal(t, 0.0, hoursOfWait(t, a, "other", hourly, 1, 1))
	assert.Equal(t, 0.0, hoursOfWait(t, redislimit.New(client, "another"), "k", hourly, 1, 1))
	assert.InDelta(t, 1, client.PTTL(t.Context(), "steady:fleet:other").Val().Hours(), 0.1)

	for _, rate := range []float64{1e-300, 1e300} {
		assert.Equal(t, 0.0, hoursOfWait(t, redislimit.New(client, strconv.FormatFloat(rate, 'g', 1, 64)), "k", rate, 1, 1))
	}
	_, err := a.Reserve(t.Context(), "k", 0, 1, 1, 0)
	assert.ErrorContains(t, err, "at a rate of 0")
}

func TestTooLongAWaitTakesNothing(t *testing.T) {
	l := redislimit.New(newClient(t), "fleet")
	for _, want := range []float64{0, 8, 16, 16} {
		assert.Equal(t, want, hoursOfWait(t, l, "k", hourly/8, 1, 1))
	}
}

func TestPause(t *testing.T) {
	l := redislimit.New(newClient(t), "fleet")
	require.NoError(t, l.Pause(t.Context(), "k", 5*time.Hour))
	require.NoError(t, l.Pause(t.Context(), "k", time.Hour), "a shorter one does not end it")
	for _, want := range []float64{5, 5, 6} {
		assert.Equal(t, want, hoursOfWait(t, l, "k", hourly, 2, 1))
	}
}

func TestOneProcessIsToldAndAllWait(t *testing.T) {
	client, vendor := newClient(t), steadytest.NewServer(t, steadytest.RetryAfter(429, 50*time.Minute))
	get := func() (*http.Response, error) {
		transport := &steady.Transport{Limiter: patient{redislimit.New(client, "fleet")}}
		defer transport.CloseIdleConnections()
		require.NoError(t, transport.Configure(steady.Config{Default: steady.Policy{
			Retry: steady.Retry{Attempts: 1, MaxRetryAfter: time.Hour},
			Limit: steady.Limit{FleetRate: 100, MaxWait: time.Minute},
		}}))
		return (&http.Client{Transport: transport}).Get(vendor.URL)
	}
	resp, err := get()
	require.NoError(t, err)
	resp.Body.Close()
	_, err = get()
	assert.ErrorIs(t, err, steady.ErrRateLimited)
	assert.Len(t, vendor.Requests(), 1)
}

// patient lifts the Transport's timeout, which a loaded machine could pass.
type patient struct{ steady.Limiter }

func (p patient) Reserve(ctx context.Context, key string, rate float64, burst, n int, maxWait time.Duration) (time.Duration, error) {
	return p.Limiter.Reserve(context.WithoutCancel(ctx), key, rate, burst, n, maxWait)
}

func (p patient) Pause(ctx context.Context, key string, d time.Duration) error {
	return p.Limiter.Pause(context.WithoutCancel(ctx), key, d)
}

func TestSilentRedisDoesNotOutlastTheContext(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	client := redis.NewClient(&redis.Options{Addr: silent.Addr().String(), ReadTimeout: time.Hour})
	defer client.Close()

	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		conn, err := silent.Accept()
		if cancel(); err == nil {
			t.Cleanup(func() { conn.Close() })
		}
	}()
	_, err = redislimit.New(client, "fleet").Reserve(ctx, "k", 1, 1, 1, 0)
	assert.ErrorIs(t, err, context.Canceled)
}
