package steadytest

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// socketBuffer is how much a peer can write before the other reads. net.Pipe
// has no buffer and no reset, so net/http behaves differently on it than on TCP.
const socketBuffer = 256 << 10

var memListeners atomic.Int64

type memAddr string

func (memAddr) Network() string  { return "tcp" }
func (a memAddr) String() string { return string(a) }

type memListener struct {
	addr   memAddr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newMemListener() *memListener {
	return &memListener{
		addr:   memAddr(fmt.Sprintf("server%d.test:8080", memListeners.Add(1))),
		conns:  make(chan net.Conn),
		closed: make(chan struct{}),
	}
}

func (l *memListener) Addr() net.Addr { return l.addr }

func (l *memListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *memListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *memListener) dial() (net.Conn, error) {
	changed := sync.NewCond(new(sync.Mutex))
	client := &memConn{addr: "client.test:1", changed: changed}
	server := &memConn{addr: l.addr, changed: changed, peer: client}
	client.peer = server
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed:
		return nil, refused(l.addr)
	}
}

// memConn is one end of a connection. It blocks only in sync.Cond.Wait, which
// lets synctest advance its clock.
type memConn struct {
	addr    memAddr
	peer    *memConn
	changed *sync.Cond // shared with peer; its lock guards the rest

	inbox           bytes.Buffer
	closed, abrupt  bool
	readBy, writeBy time.Time
}

func (c *memConn) Read(p []byte) (int, error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for {
		switch {
		case c.closed:
			return 0, c.fail("read", net.ErrClosed)
		case passed(c.readBy):
			return 0, c.fail("read", os.ErrDeadlineExceeded)
		case c.inbox.Len() > 0 || len(p) == 0:
			c.changed.Broadcast()
			return c.inbox.Read(p)
		case c.peer.closed && c.peer.abrupt:
			return 0, c.fail("read", os.NewSyscallError("read", syscall.ECONNRESET))
		case c.peer.closed:
			return 0, io.EOF
		}
		c.wait(c.readBy)
	}
}

func (c *memConn) Write(p []byte) (int, error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for n := 0; ; c.wait(c.writeBy) {
		switch {
		case c.closed:
			return n, c.fail("write", net.ErrClosed)
		case passed(c.writeBy):
			return n, c.fail("write", os.ErrDeadlineExceeded)
		case c.peer.closed:
			return n, c.fail("write", os.NewSyscallError("write", syscall.EPIPE))
		}
		if fits := min(len(p)-n, socketBuffer-c.peer.inbox.Len()); fits > 0 {
			c.peer.inbox.Write(p[n : n+fits])
			n += fits
			c.changed.Broadcast()
		}
		if n == len(p) {
			return n, nil
		}
	}
}

func (c *memConn) Close() error         { return c.update(func() { c.closed = true }) }
func (c *memConn) LocalAddr() net.Addr  { return c.addr }
func (c *memConn) RemoteAddr() net.Addr { return c.peer.addr }

// SetLinger(0) turns Close into a reset, as on a [net.TCPConn].
func (c *memConn) SetLinger(sec int) error {
	return c.update(func() { c.abrupt = sec == 0 })
}

func (c *memConn) SetDeadline(t time.Time) error {
	return c.update(func() { c.readBy, c.writeBy = t, t })
}

func (c *memConn) SetReadDeadline(t time.Time) error {
	return c.update(func() { c.readBy = t })
}

func (c *memConn) SetWriteDeadline(t time.Time) error {
	return c.update(func() { c.writeBy = t })
}

func (c *memConn) update(change func()) error {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	change()
	c.changed.Broadcast()
	return nil
}

// wait returns when either end changes, or at the deadline.
func (c *memConn) wait(deadline time.Time) {
	if !deadline.IsZero() {
		timer := time.AfterFunc(time.Until(deadline), func() { _ = c.update(func() {}) })
		defer timer.Stop()
	}
	c.changed.Wait()
}

func (c *memConn) fail(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Source: c.addr, Addr: c.peer.addr, Err: err}
}

func passed(deadline time.Time) bool {
	return !deadline.IsZero() && !time.Now().Before(deadline)
}
