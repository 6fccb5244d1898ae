package conns

import (
	"context"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/internal/httpx"
	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/pods"
)

// Nothing is sent to these: a network of the test's own answers for them.
const a1, a2, a3, a6 = "127.0.0.1:443", "127.0.0.2:443", "127.0.0.3:443", "[::1]:443"

var dns pods.DNS

func TestMain(m *testing.M) {
	net.DefaultResolver = dns.InMemory()
	_, _ = net.DefaultResolver.LookupHost(context.Background(), "api.test") // it makes its channels, which must be outside any bubble
	os.Exit(m.Run())
}

func publish(addrs ...string) {
	var list []netip.AddrPort
	for _, a := range addrs {
		list = append(list, netip.MustParseAddrPort(a))
	}
	dns.Set("api.test", list...)
}

type fakeConn struct {
	net.Conn
	local, remote netip.AddrPort
}

func (c fakeConn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.local) }
func (c fakeConn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.remote) }
func (fakeConn) Close() error           { return nil }

// A network is a Dialer and a Set, with addresses that may refuse or be silent.
type network struct {
	*bench
	t      *testing.T
	dialer Dialer

	mu              sync.Mutex
	refuses, silent map[string]bool
	port            uint16
}

func inNetwork(t *testing.T, addrs []string, test func(*testing.T, *network)) {
	synctest.Test(t, func(t *testing.T) {
		publish(addrs...)
		n := &network{bench: newBench(), t: t, refuses: map[string]bool{}, silent: map[string]bool{}}
		n.dialer.connect = n.connect
		test(t, n)
	})
}

func (n *network) connect(ctx context.Context, _, address string) (net.Conn, error) {
	n.mu.Lock()
	n.port++
	refuses, silent, local := n.refuses[address], n.silent[address], netip.AddrPortFrom(netip.IPv6Loopback(), n.port)
	n.mu.Unlock()
	switch {
	case refuses:
		return nil, syscall.ECONNREFUSED
	case silent:
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return fakeConn{local: local, remote: netip.MustParseAddrPort(address)}, nil
}

// dial makes a request on a new connection, and returns that as it would be offered again.
func (n *network) dial(w Wish) (*Use, httpx.Conn) {
	ctx, u := n.Begin(n.t.Context(), mono.Now(), w)
	conn, err := n.dialer.DialContext(ctx, "tcp", "api.test:443")
	require.NoError(n.t, err)
	c := httpx.Conn{ID: httpx.ConnID{Local: conn.LocalAddr().String(), Remote: conn.RemoteAddr().String()}}
	require.True(n.t, u.Choose(c, false))
	c.Reused = true
	return u, c
}

func (n *network) dials(times int) (to []string) {
	for range times {
		u, _ := n.dial(Wish{})
		to = append(to, u.Address())
	}
	return to
}

func (n *network) takes(c httpx.Conn, w Wish) bool {
	_, u := n.Begin(n.t.Context(), mono.Now(), w)
	return u.Choose(c, false)
}

// setAside fails a request until its address is set aside, and returns for how long.
func (n *network) setAside(u *Use) time.Duration {
	for range asideStrikes {
		if v := n.Failed(mono.Now(), u, Failure{Answered: true}); v.SetAside > 0 {
			return v.SetAside
		}
	}
	return 0
}

func TestAddressesTakeTurns(t *testing.T) {
	inNetwork(t, []string{a1, a2, a3}, func(t *testing.T, n *network) {
		assert.Equal(t, []string{a1, a2, a3, a1, a2, a3}, n.dials(6))
		n.refuses[a1] = true
		assert.Equal(t, []string{a2, a3, a2, a3}, n.dials(4))
		assert.Equal(t, []Address{{a1, mono.Now().Add(firstAside)}, {HostPort: a2}, {HostPort: a3}}, n.Addresses(mono.Now()))
	})
}

func TestSilentAddressCostsOneStagger(t *testing.T) {
	inNetwork(t, []string{a1, a2}, func(t *testing.T, n *network) {
		n.silent[a1] = true
		start := mono.Now()
		assert.Equal(t, []string{a2, a2, a2}, n.dials(3))
		assert.Equal(t, dialStagger, mono.Now().Sub(start))
	})
}

func TestDialFailsWithTheFirstError(t *testing.T) {
	inNetwork(t, []string{a1, a2}, func(t *testing.T, n *network) {
		n.refuses[a1], n.silent[a2] = true, true
		start := mono.Now()
		_, err := n.dialer.DialContext(t.Context(), "tcp", "api.test:443")
		assert.ErrorIs(t, err, syscall.ECONNREFUSED)
		assert.Equal(t, dialTimeout, mono.Now().Sub(start))

		publish()
		_, err = n.dialer.DialContext(t.Context(), "tcp", "api.test:443")
		assert.True(t, httpx.NoSuchHost(err) && httpx.Unconnected(err), err)
	})
}

func TestOtherFamilyIsOnlyTheFirstFallback(t *testing.T) {
	as := &Addresses{port: "443"}
	as.update(mono.Now(), []net.IPAddr{{IP: net.IPv4(127, 0, 0, 1)}, {IP: net.IPv4(127, 0, 0, 2)}, {IP: net.IPv6loopback}})
	assert.Equal(t, []string{a1, a6, a2}, as.order(mono.Now(), ""))
	assert.Equal(t, []string{a2, a6, a1}, as.order(mono.Now(), ""))
	assert.Equal(t, []string{a2, a6, a1}, as.order(mono.Now(), a1))
}

func TestAddressIsSetAsideAndTriedAgain(t *testing.T) {
	inNetwork(t, []string{a1, a2}, func(t *testing.T, n *network) {
		u, bad := n.dial(Wish{})
		for _, want := range []time.Duration{firstAside, 2 * firstAside, 4 * firstAside} {
			_, good := n.dial(Wish{})
			require.Equal(t, want, n.setAside(u))
			assert.False(t, n.takes(bad, Wish{}))
			assert.Equal(t, []string{a2, a2}, n.dials(2))
			assert.True(t, n.takes(good, Wish{Repeatable: true}))

			time.Sleep(want)
			assert.True(t, n.takes(good, Wish{}), "a request with no retry does not take the risk")
			assert.False(t, n.takes(good, Wish{Repeatable: true}))
			u, bad = n.dial(Wish{})
			require.Equal(t, a1, u.Address())
		}
		n.Succeeded(mono.Now(), u)
		assert.Equal(t, firstAside, n.setAside(u))
	})
}

func TestNeverAreAllSetAside(t *testing.T) {
	inNetwork(t, []string{a1, a2}, func(t *testing.T, n *network) {
		first, _ := n.dial(Wish{})
		second, _ := n.dial(Wish{})
		n.setAside(first)
		n.setAside(second)
		assert.Equal(t, []Address{{HostPort: a1}, {a2, mono.Now().Add(firstAside)}}, n.Addresses(mono.Now()))

		publish(a2)
		assert.Equal(t, []string{a2}, n.dials(1))
		assert.Equal(t, []Address{{HostPort: a2}}, n.Addresses(mono.Now()))
	})
}

func TestRetryAndHedgePreferAnotherAddress(t *testing.T) {
	for _, purpose := range []Purpose{Retry, Hedge} {
		inNetwork(t, []string{a1, a2}, func(t *testing.T, n *network) {
			first, _ := n.dial(Wish{})
			_, other := n.dial(Wish{})
			_, same := n.dial(Wish{})
			n.dials(1) // so that it is a1's turn
			w := Wish{Purpose: purpose, After: first}
			if purpose == Retry {
				assert.True(t, n.takes(same, w), "it has not failed")
				n.Failed(mono.Now(), first, Failure{Answered: true})
			}
			assert.True(t, n.takes(other, w))
			assert.False(t, n.takes(same, w))
			u, _ := n.dial(w)
			assert.Equal(t, a2, u.Address())
		})
	}
}

func TestChangeInDNSIsNoticedUnderLoadThatDialsNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		to   []string
		kept bool // the connection to a2
	}{"one goes": {[]string{a2}, true}, "one comes": {[]string{a1, a2, a3}, false}} {
		t.Run(name, func(t *testing.T) {
			inNetwork(t, []string{a1, a2}, func(t *testing.T, n *network) {
				u, toA1 := n.dial(Wish{})
				_, toA2 := n.dial(Wish{})
				n.Succeeded(mono.Now(), u)
				publish(tc.to...)
				untilWatching := func(want bool) time.Duration {
					start := mono.Now()
					for n.Watching(mono.Now()) != want && mono.Now().Sub(start) < time.Hour {
						time.Sleep(time.Second) // the call's
						n.Succeeded(mono.Now(), nil)
					}
					return mono.Now().Sub(start)
				}
				assert.Less(t, untilWatching(true), 40*time.Second)
				assert.False(t, n.takes(toA1, Wish{}))
				assert.Equal(t, tc.kept, n.takes(toA2, Wish{}))
				u, next := n.dial(Wish{})
				assert.Equal(t, tc.to[len(tc.to)-1], u.Address())
				assert.True(t, n.takes(next, Wish{}))
				assert.LessOrEqual(t, untilWatching(false), changeSpan)
			})
		})
	}
}

func TestAProxysAddressesAreNotTheOrigins(t *testing.T) {
	inNetwork(t, []string{a1, a2}, func(t *testing.T, n *network) {
		ctx, _ := n.Begin(t.Context(), mono.Now(), Wish{})
		_, err := n.dialer.DialContext(ctx, "tcp", "api.test:3128")
		require.NoError(t, err)
		assert.Empty(t, n.Addresses(mono.Now()))
	})
}
