package steadytest

import (
	"context"
	"net"
	"net/http"
	"os"
	"sync"
	"syscall"
)

// servers maps the address of each running server to its *Server, so that one
// transport can reach several.
var servers sync.Map

// Transport returns a new transport, with a pool of its own, for use as a
// client's transport or as the base of one.
//
// It never reaches another machine. The URL of any running [Server] leads to
// that server, and every other URL, such as https://api.example.com, leads to
// this one, without TLS.
func (s *Server) Transport() *http.Transport {
	dial := func(ctx context.Context, _, addr string) (net.Conn, error) {
		if other, ok := servers.Load(addr); ok {
			return other.(*Server).dial(ctx)
		}
		return s.dial(ctx)
	}
	protocols := new(http.Protocols)
	protocols.SetHTTP1(!s.opts.HTTP2)
	protocols.SetUnencryptedHTTP2(s.opts.HTTP2)
	t := &http.Transport{DialContext: dial, DialTLSContext: dial, Protocols: protocols, MaxIdleConnsPerHost: 64}
	if s.opts.InMemory && !s.opts.HTTP2 && closeStopsTheClock {
		interruptReads(t)
	}
	return t
}

func (o Options) listen() (net.Listener, error) {
	if o.InMemory {
		return newMemListener(), nil
	}
	return net.Listen("tcp", "127.0.0.1:0")
}

func (s *Server) dial(ctx context.Context) (net.Conn, error) {
	s.mu.Lock()
	down := s.down
	s.mu.Unlock()
	if down {
		return nil, refused(s.listener.Addr())
	}
	if mem, ok := s.listener.(*memListener); ok {
		return mem.dial()
	}
	return new(net.Dialer).DialContext(ctx, "tcp", s.listener.Addr().String())
}

func refused(addr net.Addr) error {
	return &net.OpError{Op: "dial", Net: "tcp", Addr: addr, Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
}
