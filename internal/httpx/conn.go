package httpx

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptrace"
	"reflect"
	"runtime"
	"strings"
	"sync/atomic"
	"time"
)

// A ConnID tells connections apart, without keeping a closed one in memory.
type ConnID struct {
	Local, Remote string
	pointer       uintptr // connections in memory may share their addresses
}

// A Conn is a connection that net/http has picked for a request.
type Conn struct {
	ID          ConnID
	Reused      bool // it was not dialled for this request
	Multiplexed bool // HTTP/2: other requests may be using it

	conn net.Conn
}

// connOf must be called from the GotConn hook.
func connOf(info httptrace.GotConnInfo) Conn {
	c := Conn{Reused: info.Reused, conn: info.Conn}
	if info.Conn == nil {
		return c
	}
	c.ID = ConnID{Local: addrString(info.Conn.LocalAddr()), Remote: addrString(info.Conn.RemoteAddr())}
	if v := reflect.ValueOf(info.Conn); v.Kind() == reflect.Pointer {
		c.ID.pointer = v.Pointer()
	}
	if secure, ok := info.Conn.(*tls.Conn); ok {
		c.conn, c.Multiplexed = secure.NetConn(), secure.ConnectionState().NegotiatedProtocol == "h2"
	}
	c.Multiplexed = c.Multiplexed || calledByHTTP2()
	return c
}

func addrString(a net.Addr) string {
	if a == nil {
		return ""
	}
	return a.String()
}

// calledByHTTP2 looks at who fired the hook, since without ALPN nothing in
// GotConnInfo shows the protocol. A test pins the name.
func calledByHTTP2() bool {
	var stack [24]uintptr // room for the caller's own traces, which wrap ours
	for _, pc := range stack[:runtime.Callers(3, stack[:])] {
		switch name := runtime.FuncForPC(pc - 1).Name(); {
		case strings.HasSuffix(name, "traceGotConn"):
			return true
		case strings.HasSuffix(name, ".getConn"):
			return false
		}
	}
	return false
}

func (c Conn) close() {
	if c.conn != nil {
		c.conn.Close()
	}
}

// retireWait bounds Retire, which waits its turn behind other requests' writes.
const retireWait = 500 * time.Millisecond

// Retire has base stop giving new requests to an HTTP/2 connection, which req has
// just declined, and close it when its streams end. It reports whether it did.
//
// net/http has no call for that, but does it for a request with Close set, before
// it encodes the headers. So Retire passes it one that HTTP/2 cannot encode, and
// nothing is sent.
func Retire(base http.RoundTripper, req *http.Request, id ConnID) bool {
	ctx, cancel := context.WithTimeout(req.Context(), retireWait)
	defer cancel()
	var hit atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		conn := connOf(info)
		hit.Store(conn.ID == id)
		if conn.ID != id {
			cancel()
			if !conn.Multiplexed {
				conn.close()
			}
		}
	}})
	blank := &http.Request{Method: http.MethodHead, URL: req.URL, Host: req.Host, Close: true, Header: req.Header.Clone()}
	if blank.Header == nil {
		return false
	}
	blank.Header.Set("Transfer-Encoding", "retire-connection")
	resp, err := RoundTrip(base, blank.WithContext(ctx))
	if err == nil {
		resp.Body.Close()
		return false
	}
	return hit.Load() && Unencodable(err)
}
