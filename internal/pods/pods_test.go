package pods_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/pods"
)

// These tests of the whole Transport have a process of their own, since they replace its resolver.
var dns pods.DNS

func TestMain(m *testing.M) {
	resolver, stop, err := dns.Listen()
	if err != nil {
		log.Fatal(err)
	}
	net.DefaultResolver = resolver
	code := m.Run()
	stop()
	os.Exit(code)
}

// A service is pods, and a Transport that calls them.
type service struct {
	pods.Cluster
	*steady.Transport
	base      *http.Transport
	name, url string
}

type setup struct {
	http2    bool
	balancer bool // or else an A record for each pod
}

func (s setup) start(t *testing.T, n int, p steady.Policy) *service {
	cluster, err := pods.Start(n)
	if err != nil && runtime.GOOS == "darwin" {
		t.Skip(err)
	}
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	addrs, base := cluster.Addrs(), steady.DefaultBase().Clone()
	if s.balancer {
		front, stop, err := pods.Balance(addrs)
		require.NoError(t, err)
		t.Cleanup(stop)
		addrs, base = []netip.AddrPort{front}, &http.Transport{MaxIdleConnsPerHost: 64}
	}
	svc := &service{Cluster: cluster, base: pods.Trust(base, s.http2), Transport: &steady.Transport{Base: wrapped{base}}}
	svc.name, svc.url = dns.Publish(addrs...)
	require.NoError(t, svc.Configure(steady.Config{Default: p}))
	t.Cleanup(base.CloseIdleConnections)
	return svc
}

// wrapped hides a base's type, and copies requests as middleware does.
type wrapped struct{ base http.RoundTripper }

func (w wrapped) RoundTrip(req *http.Request) (*http.Response, error) {
	return w.base.RoundTrip(req.Clone(req.Context()))
}

func (s *service) load(workers int) *pods.Load {
	return &pods.Load{Client: &http.Client{Transport: s.Transport}, URL: s.url, Workers: workers}
}

// count counts the events of a kind, from now on.
func (s *service) count(kind steady.EventKind) *atomic.Int64 {
	n := new(atomic.Int64)
	s.Observe = func(_ context.Context, e steady.Event) {
		if e.Kind == kind {
			n.Add(1)
		}
	}
	return n
}

func onEachProtocol(t *testing.T, test func(t *testing.T, http2 bool)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, false) })
	t.Run("HTTP2", func(t *testing.T) { test(t, true) })
}

func onEachSetup(t *testing.T, test func(t *testing.T, s setup, workers int)) {
	onEachProtocol(t, func(t *testing.T, http2 bool) {
		for front, balancer := range map[string]bool{"balancer": true, "DNS": false} {
			for _, workers := range []int{1, 24} {
				t.Run(fmt.Sprintf("%s/%d", front, workers), func(t *testing.T) { test(t, setup{http2, balancer}, workers) })
			}
		}
	})
}

func TestOnePodOfThreeAnswers503(t *testing.T) {
	onEachSetup(t, func(t *testing.T, s setup, workers int) {
		svc := s.start(t, 3, steady.Policy{})
		svc.Cluster[0].Set(pods.Unavailable)
		load := svc.load(workers).Run(400)
		assert.LessOrEqual(t, load.Failed(), int64(2), load.Err())

		// Now a pod that is in use goes bad, with nothing traced.
		svc.Cluster[0].Set(pods.Healthy)
		svc.Transport = &steady.Transport{Base: svc.Base}
		svc.load(workers).Run(100)
		busiest := svc.Cluster[1]
		if svc.Cluster[2].Requests.Load() > busiest.Requests.Load() {
			busiest = svc.Cluster[2]
		}
		busiest.Set(pods.Unavailable)
		load = svc.load(workers).Run(400)
		assert.LessOrEqual(t, load.Failed(), int64(2), load.Err())
	})
}

func TestOnePodOfThreeHangs(t *testing.T) {
	onEachSetup(t, func(t *testing.T, s setup, workers int) {
		t.Parallel()
		svc := s.start(t, 3, steady.Policy{Timeout: steady.Timeout{Attempt: 2 * time.Second}})
		svc.Cluster[0].Set(pods.Hung)
		load := svc.load(workers).Run(400)
		assert.LessOrEqual(t, load.Failed(), int64(2), load.Err())
	})
}

func TestRollingRestart(t *testing.T) {
	onEachSetup(t, func(t *testing.T, s setup, workers int) {
		svc := s.start(t, 3, steady.Policy{})
		load := svc.load(workers)
		someCalls := func() {
			until := load.Calls() + 30
			assert.Eventually(t, func() bool { return load.Calls() >= until }, time.Minute, time.Millisecond)
		}
		load.During(func() {
			someCalls()
			assert.NoError(t, svc.Roll(someCalls))
		})
		assert.Zero(t, load.Failed(), load.Err())
	})
}

func TestPostsAcrossAGracefulGoAwayRunOnce(t *testing.T) {
	for _, mode := range []steady.KeyMode{steady.InjectKey, steady.NoKey} {
		svc := setup{http2: true}.start(t, 2, steady.Policy{Idempotency: steady.Idempotency{Mode: mode}})
		load := svc.load(64)
		someCalls := func() {
			until := load.Calls() + 200
			assert.Eventually(t, func() bool { return load.Calls() >= until }, time.Minute, time.Millisecond)
		}
		load.During(func() {
			someCalls()
			busy := svc.Cluster[0]
			if svc.Cluster[1].Requests.Load() > busy.Requests.Load() {
				busy = svc.Cluster[1]
			}
			busy.Stop(time.Minute)
			someCalls()
		})
		assert.NoError(t, load.Err())
		assert.Equal(t, load.Calls(), svc.Cluster[0].Requests.Load()+svc.Cluster[1].Requests.Load())
		assert.Zero(t, svc.Stats()[0].Retries)
	}
}

func TestFlakyPodKeepsItsConnections(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, http2 bool) {
		for _, workers := range []int{1, 16} {
			svc := setup{http2: http2}.start(t, 1, steady.Policy{Retry: steady.Retry{BaseDelay: time.Millisecond}})
			// While a handshake is under way, net/http dials for every request that has to
			// wait. That depends on the machine's load, and the cap takes it out of the count.
			svc.base.MaxConnsPerHost = workers
			var mu sync.Mutex
			random := rand.New(rand.NewPCG(1, 2))
			svc.Cluster[0].Set(func(w http.ResponseWriter, r *http.Request) {
				mu.Lock()
				defer mu.Unlock()
				if random.IntN(5) == 0 {
					pods.Unavailable(w, r)
				}
			})
			load := svc.load(workers).Run(1500)
			t.Logf("%d workers: %d connections for %d calls", workers, svc.Conns(), load.Calls())
			assert.LessOrEqual(t, svc.Conns(), load.Calls()/10)
		}
	})
}

func TestBadPodDoesNotOpenTheBreaker(t *testing.T) {
	const calls = 30
	for _, balancer := range []bool{false, true} {
		svc := setup{http2: true, balancer: balancer}.start(t, 3, steady.Policy{})
		moves := svc.count(steady.EventBreaker)
		require.Zero(t, svc.load(1).Run(1).Failed())
		var arrived atomic.Int32
		all := make(chan struct{})
		svc.Cluster[0].Set(func(w http.ResponseWriter, r *http.Request) {
			if arrived.Add(1) == calls {
				close(all)
			}
			<-all
			pods.Unavailable(w, r)
		})
		assert.Zero(t, svc.load(calls).Run(calls).Failed())
		assert.Zero(t, moves.Load())
	}
}

func TestOutageOpensTheBreakerWithFewHandshakes(t *testing.T) {
	onEachSetup(t, func(t *testing.T, s setup, workers int) {
		svc := s.start(t, 3, steady.Policy{Retry: steady.Retry{BaseDelay: steady.Off}, Breaker: steady.Breaker{Hold: steady.Off}})
		moves := svc.count(steady.EventBreaker)
		for _, p := range svc.Cluster {
			p.Set(pods.Unavailable)
		}
		start := time.Now()
		svc.load(workers).Run(300)
		assert.Positive(t, moves.Load())
		if workers == 1 { // the others race to dial
			assert.LessOrEqual(t, float64(svc.Conns()), 13+1.2*time.Since(start).Seconds())
		}
		assert.Less(t, svc.Stats()[0].Attempts, int64(150))
	})
}

func TestHedgeGoesToAnotherPod(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, http2 bool) {
		for _, balancer := range []bool{false, true} {
			svc := setup{http2, balancer}.start(t, 3, steady.Policy{
				Hedge: steady.Hedge{Max: 2, Delay: 300 * time.Millisecond}, Timeout: steady.Timeout{Total: time.Minute},
			})
			svc.Cluster[0].Set(pods.Hung)
			load := svc.load(1).Run(1)
			assert.NoError(t, load.Err())
		}
	})
}

func TestConnectionsSpreadOverAddresses(t *testing.T) {
	svc := setup{}.start(t, 3, steady.Policy{})
	svc.base.DisableKeepAlives = true
	require.Zero(t, svc.load(1).Run(30).Failed())
	for _, p := range svc.Cluster {
		assert.InDelta(t, 10, p.Requests.Load(), 5)
	}
}

func TestRetryPrefersAnotherAddress(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, http2 bool) {
		svc := setup{http2: http2}.start(t, 3, steady.Policy{Retry: steady.Retry{Attempts: 2}})
		require.NoError(t, svc.load(1).Run(3).Err())
		svc.Cluster[0].Set(pods.Unavailable)
		assert.NoError(t, svc.load(1).Run(1).Err())
	})
}

func TestEventsAndStatsNameTheAddress(t *testing.T) {
	svc := setup{}.start(t, 2, steady.Policy{Retry: steady.Retry{Attempts: 1}})
	bad, good := svc.Cluster[0].Addr.String(), svc.Cluster[1].Addr.String()
	svc.Cluster[0].Set(pods.Unavailable)
	svc.base.DisableKeepAlives = true
	dns.Set(svc.name, svc.Cluster[0].Addr)
	var last steady.Event
	svc.Observe = func(_ context.Context, e steady.Event) {
		if e.Kind == steady.EventAttempt {
			last = e
		}
	}
	svc.load(1).Run(3)
	assert.Equal(t, bad, last.Address)
	assert.Empty(t, svc.Stats()[0].SetAside, "never all of them")

	svc.Cluster[0].Stop(0)
	dns.Set(svc.name, svc.Addrs()...)
	svc.Cluster[1].Stop(0)
	svc.load(1).Run(1) // both refuse
	require.NoError(t, svc.Cluster[1].Start())
	require.NoError(t, svc.load(1).Run(2).Err())
	assert.Equal(t, good, last.Address)

	stats, addresses := svc.Stats()[0], svc.Addresses()
	assert.Equal(t, bad+" "+good, stats.Addresses)
	require.Len(t, addresses, 2)
	assert.Equal(t, steady.AddressStats{Host: svc.url, Address: good}, addresses[1])
	assert.NotContains(t, stats.SetAside, good)
}

func TestNameThatVanishesForAMomentIsRetried(t *testing.T) {
	for _, balancer := range []bool{false, true} {
		svc := setup{balancer: balancer}.start(t, 1, steady.Policy{})
		svc.base.DisableKeepAlives = true
		require.NoError(t, svc.load(1).Run(1).Err())

		dns.Set(svc.name)
		svc.Observe = func(_ context.Context, e steady.Event) {
			if e.Kind == steady.EventRetry {
				dns.Set(svc.name, svc.Addrs()...)
			}
		}
		assert.NoError(t, svc.load(1).Run(1).Err())
		assert.EqualValues(t, 1, svc.Stats()[0].Retries)

		svc.url = "https://never." + pods.Domain
		var failure *steady.Error
		require.ErrorAs(t, svc.load(1).Run(1).Err(), &failure)
		assert.Equal(t, 1, failure.Attempts)
	}
}

func TestOtherFamilyIsTheFallback(t *testing.T) {
	svc := setup{}.start(t, 1, steady.Policy{Retry: steady.Retry{Attempts: 1}})
	v4 := svc.Cluster[0].Addr
	dns.Set(svc.name, netip.AddrPortFrom(netip.IPv6Loopback(), v4.Port()), v4)
	assert.NoError(t, svc.load(1).Run(1).Err())
	assert.Len(t, svc.Addresses(), 2)
}

func TestRefusedPinIsOneAttemptAndNoEvidence(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, http2 bool) {
		svc, wrongPin := setup{http2: http2}.start(t, 1, steady.Policy{}), errors.New("wrong pin")
		svc.base.TLSClientConfig.VerifyConnection = func(tls.ConnectionState) error { return wrongPin }
		assert.ErrorIs(t, svc.load(1).Run(10).Err(), wrongPin)
		s := svc.Stats()[0]
		assert.Equal(t, [2]int64{10, 0}, [2]int64{s.Attempts, s.Failures})
	})
}

func TestStreamsOutliveTheConnectionThatIsLeft(t *testing.T) {
	svc := setup{http2: true, balancer: true}.start(t, 3, steady.Policy{})
	finish := make(chan struct{})
	svc.Cluster[0].Set(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/stream" {
			pods.Unavailable(w, r)
			return
		}
		_ = http.NewResponseController(w).Flush()
		<-finish
		pods.Healthy(w, r)
	})
	stream, err := svc.load(1).Client.Get(svc.url + "/stream")
	require.NoError(t, err)
	defer stream.Body.Close()

	assert.NoError(t, svc.load(1).Run(5).Err())
	close(finish)
	body, err := io.ReadAll(stream.Body)
	require.NoError(t, err)
	assert.Equal(t, "ok", string(body))
	assert.EqualValues(t, 1+2, svc.Cluster[0].Requests.Load(), "nothing is sent to retire it")
}

func TestHealthyGetAllocatesNoMoreThanItsBase(t *testing.T) {
	svc := setup{}.start(t, 3, steady.Policy{})
	req, err := http.NewRequest(http.MethodGet, svc.url, nil)
	require.NoError(t, err)
	var own int
	svc.Base = baseFunc(func(sent *http.Request) (*http.Response, error) {
		if sent == req {
			own++
		}
		return svc.base.RoundTrip(sent)
	})
	for range 10 {
		resp, err := svc.RoundTrip(req)
		require.NoError(t, err)
		_, _ = io.Copy(io.Discard, resp.Body)
		resp.Body.Close()
	}
	assert.Equal(t, 9, own, "after the first call the request goes as it is, with no trace")
}

type baseFunc func(*http.Request) (*http.Response, error)

func (f baseFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// A 503 from a rate limit, as nginx sends, must not pass for one bad connection after another.
func TestLimitThatAnswers503IsStillLearned(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, http2 bool) {
		t.Parallel()
		svc := setup{http2: http2}.start(t, 1, steady.Policy{})
		var mu sync.Mutex
		tokens, at := 5.0, time.Now()
		svc.Cluster[0].Set(func(w http.ResponseWriter, r *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			tokens, at = min(5, tokens+50*time.Since(at).Seconds()), time.Now()
			if tokens < 1 {
				pods.Unavailable(w, r)
			} else {
				tokens--
			}
		})
		load := svc.load(24).Run(300)
		t.Logf("%d failed; %d requests, %d connections", load.Failed(), svc.Cluster[0].Requests.Load(), svc.Conns())
		assert.LessOrEqual(t, load.Failed(), int64(9), load.Err())
	})
}
