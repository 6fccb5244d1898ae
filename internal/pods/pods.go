// Package pods is a small service on loopback, for tests, benchmarks and examples:
// several pods that can fail, hang and restart, a TCP balancer, and a DNS server.
package pods

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// Domain is the one whose subdomains the pods' certificate is for.
const Domain = "pods.test"

// Healthy answers 200.
func Healthy(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") }

// Unavailable answers 503.
func Unavailable(w http.ResponseWriter, _ *http.Request) {
	http.Error(w, "unavailable", http.StatusServiceUnavailable)
}

// Hung never answers.
func Hung(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// A Pod serves HTTP/1.1 and HTTP/2 over TLS.
type Pod struct {
	Addr            netip.AddrPort
	Requests, Conns atomic.Int64

	handler atomic.Value
	server  *http.Server
}

// Set changes how the pod answers.
func (p *Pod) Set(h http.HandlerFunc) { p.handler.Store(h) }

// Start listens again after Stop.
func (p *Pod) Start() error {
	listener, err := net.Listen("tcp", p.Addr.String())
	if err != nil {
		return err
	}
	p.Addr = listener.Addr().(*net.TCPAddr).AddrPort()
	p.server = &http.Server{
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate()}},
		ErrorLog:  log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			p.Requests.Add(1)
			_, _ = io.Copy(io.Discard, r.Body)
			p.handler.Load().(http.HandlerFunc)(w, r)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				p.Conns.Add(1)
			}
		},
	}
	go func(server *http.Server) { _ = server.ServeTLS(listener, "", "") }(p.server) // until Stop
	return nil
}

// Stop gives requests up to grace to end, and then closes every connection.
func (p *Pod) Stop(grace time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	_ = p.server.Shutdown(ctx) // Close does the rest
	p.server.Close()
}

// A Cluster is pods that share a port, on 127.0.0.1, 127.0.0.2 and so on.
type Cluster []*Pod

// Start starts n healthy pods. On macOS the addresses after the first need an alias on lo0.
func Start(n int) (c Cluster, err error) {
	for range 10 { // the port may be taken on another address
		if c, err = start(n); err == nil {
			break
		}
	}
	return c, err
}

func start(n int) (c Cluster, _ error) {
	var port uint16
	for i := range n {
		p := &Pod{Addr: netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, byte(i + 1)}), port)}
		p.Set(Healthy)
		if err := p.Start(); err != nil {
			c.Close()
			return nil, fmt.Errorf("starting pod %d: %w", i+1, err)
		}
		c, port = append(c, p), p.Addr.Port()
	}
	return c, nil
}

// Close stops every pod at once.
func (c Cluster) Close() {
	for _, p := range c {
		p.Stop(0)
	}
}

// Addrs lists the pods' addresses.
func (c Cluster) Addrs() (addrs []netip.AddrPort) {
	for _, p := range c {
		addrs = append(addrs, p.Addr)
	}
	return addrs
}

// Conns is the number of connections that the pods have accepted.
func (c Cluster) Conns() (n int64) {
	for _, p := range c {
		n += p.Conns.Load()
	}
	return n
}

// Roll restarts each pod in turn, gracefully. It calls pause while one is down, and when it is back.
func (c Cluster) Roll(pause func()) (err error) {
	for _, p := range c {
		p.Stop(2 * time.Second)
		pause()
		err = errors.Join(err, p.Start())
		pause()
	}
	return err
}

// Trust makes base trust the pods, reach them with no proxy, and speak only one protocol.
func Trust(base *http.Transport, http2 bool) *http.Transport {
	roots := x509.NewCertPool()
	roots.AddCert(certificate().Leaf)
	base.Proxy, base.TLSClientConfig, base.Protocols = nil, &tls.Config{RootCAs: roots}, new(http.Protocols)
	base.TLSClientConfig.CurvePreferences = []tls.CurveID{tls.CurveP256} // the quickest under the race detector
	base.Protocols.SetHTTP1(!http2)
	base.Protocols.SetHTTP2(http2)
	return base
}

var certificate = sync.OnceValue(func() tls.Certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{DNSNames: []string{"*." + Domain}, NotAfter: time.Now().Add(24 * time.Hour)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: must(x509.ParseCertificate(der))}
})

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
