package conns

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"github.com/steady/steady/internal/mono"
)

const (
	dialTimeout = 30 * time.Second
	dialStagger = 300 * time.Millisecond // before the next address is tried as well (RFC 8305)
	maxNames    = 10_000
)

// A Dialer spreads connections over the addresses that [net.DefaultResolver] gives
// for a name. It returns plain TCP connections, so TLS names and proxies are left
// to net/http. The zero value is ready to use.
type Dialer struct {
	mu    sync.Mutex
	names map[string]*Addresses

	connect func(ctx context.Context, network, address string) (net.Conn, error) // if nil, a net.Dialer's
}

// DialContext is for [net/http.Transport.DialContext].
func (d *Dialer) DialContext(ctx context.Context, network, hostPort string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	name, port, _ := net.SplitHostPort(hostPort)
	number, badPort := strconv.ParseUint(port, 10, 16)
	if _, notIP := netip.ParseAddr(name); notIP == nil || name == "" || badPort != nil || network != "tcp" {
		return d.dial(ctx, network, hostPort)
	}
	ips, err := net.DefaultResolver.LookupIPAddr(ctx, name)
	if len(ips) == 0 {
		return nil, &net.OpError{Op: "dial", Net: network, Err: cmp.Or[error](err, &net.AddrError{Err: "no address", Addr: name})}
	}
	now, addresses := mono.Now(), d.addresses(hostPort, name, strconv.FormatUint(number, 10))
	addresses.update(now, ips)
	use, _ := ctx.Value(useKey{}).(*Use)
	conn, err := d.race(ctx, addresses, addresses.order(now, use.dialing(addresses, port)))
	if err == nil {
		use.dialed(conn.RemoteAddr().String())
	}
	return conn, err
}

func (d *Dialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if d.connect != nil {
		return d.connect(ctx, network, address)
	}
	return (&net.Dialer{KeepAlive: 30 * time.Second}).DialContext(ctx, network, address)
}

func (d *Dialer) addresses(key, name, port string) *Addresses {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.names[key] != nil {
		return d.names[key]
	}
	if d.names == nil || len(d.names) == maxNames { // a Set keeps the Addresses that it has until it next dials
		d.names = map[string]*Addresses{}
	}
	d.names[key] = &Addresses{name: name, port: port}
	return d.names[key]
}

// race dials the addresses in order, starting the next when one fails or is slow,
// and returns the first connection, or else the first error. ctx must end afterwards.
func (d *Dialer) race(ctx context.Context, addresses *Addresses, order []string) (net.Conn, error) {
	type result struct {
		index int
		conn  net.Conn
		err   error
	}
	results, over := make(chan result), make(chan struct{})
	defer close(over)
	start := func(i int) {
		conn, err := d.dial(ctx, "tcp", order[i])
		select {
		case results <- result{i, conn, err}:
		case <-over:
			if err == nil {
				conn.Close()
			}
		}
	}
	var firstErr error
	for started, failed := 0, 0; failed < started || started < len(order) && (started == 0 || ctx.Err() == nil); {
		var stagger <-chan time.Time
		if started == 0 || started < len(order) && ctx.Err() == nil {
			go start(started)
			started, stagger = started+1, time.After(dialStagger)
		}
		select {
		case <-stagger:
		case r := <-results:
			now := mono.Now()
			if r.err == nil {
				for _, slower := range order[:r.index] {
					addresses.failed(now, slower, timeoutStrikes)
				}
				addresses.connected(now, order[r.index], r.conn.LocalAddr().String())
				return r.conn, nil
			}
			failed, firstErr = failed+1, cmp.Or(firstErr, r.err)
			if ctx.Err() == nil {
				addresses.failed(now, order[r.index], asideStrikes)
			}
		}
	}
	return nil, firstErr
}
