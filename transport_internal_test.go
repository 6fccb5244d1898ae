package steady

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/steadytest"
)

// severedConn loses what is written to it once it is cut, as when a NAT forgets it.
type severedConn struct {
	net.Conn
	cut atomic.Bool
}

func (c *severedConn) Write(p []byte) (int, error) {
	if c.cut.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestOwnBaseLeavesADeadHTTP2Connection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := steadytest.Options{InMemory: true, HTTP2: true}.NewServer(t).Transport()
		conns := make(chan *severedConn, 10)
		transport := &Transport{}
		own := transport.base().(*http.Transport)
		own.Proxy, own.Protocols = nil, server.Protocols
		own.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := server.DialContext(ctx, network, addr)
			severed := &severedConn{Conn: conn}
			conns <- severed
			return severed, err
		}

		client := &http.Client{Transport: transport, Timeout: time.Minute}
		for range 2 {
			resp, err := client.Get("http://api.example.com")
			require.NoError(t, err)
			resp.Body.Close()
			require.Len(t, conns, 1)
			assert.Equal(t, 2, resp.ProtoMajor)
			(<-conns).cut.Store(true)
		}
	})
}
