package pods

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
)

// A DNS is a name server with A and AAAA records. The zero value knows no name.
type DNS struct {
	records sync.Map // name → []netip.AddrPort
	names   atomic.Int64
}

// Set replaces the addresses of a name. With none, the name does not exist.
func (d *DNS) Set(name string, addrs ...netip.AddrPort) { d.records.Store(name, addrs) }

// Publish gives a new name to addresses that share a port, and returns it with its URL.
func (d *DNS) Publish(addrs ...netip.AddrPort) (name, url string) {
	name = fmt.Sprintf("api%d.%s", d.names.Add(1), Domain)
	d.Set(name, addrs...)
	return name, fmt.Sprintf("https://%s:%d", name, addrs[0].Port())
}

// Listen serves on loopback, and returns a resolver that asks only this server.
func (d *DNS) Listen() (resolver *net.Resolver, stop func(), err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go d.serve(conn)
		}
	}()
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
	}}, func() { listener.Close() }, nil
}

// InMemory returns a resolver that needs no socket, for use in virtual time.
func (d *DNS) InMemory() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go d.serve(server)
		return client, nil
	}}
}

// serve answers one query, framed as on TCP (RFC 1035 §4.2.2).
func (d *DNS) serve(conn net.Conn) {
	defer conn.Close()
	var length uint16
	if binary.Read(conn, binary.BigEndian, &length) != nil {
		return
	}
	query := make([]byte, length)
	if _, err := io.ReadFull(conn, query); err == nil {
		reply := d.answer(query)
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
	}
}

func (d *DNS) answer(query []byte) []byte {
	const header, typeA, typeAAAA, noSuchName = 12, 1, 28, 3
	var labels []string
	end := header
	for end < len(query) && query[end] != 0 {
		next := min(end+1+int(query[end]), len(query))
		labels, end = append(labels, string(query[end+1:next])), next
	}
	if end += 5; end > len(query) { // the root, the type and the class
		return nil
	}
	kind := query[end-3]
	reply := append([]byte{query[0], query[1], 0x85, 0x80, 0, 1, 0, 0, 0, 0, 0, 0}, query[header:end]...)
	stored, _ := d.records.Load(strings.ToLower(strings.Join(labels, ".")))
	addrs, _ := stored.([]netip.AddrPort)
	if len(addrs) == 0 {
		reply[3] |= noSuchName
	}
	for _, a := range addrs {
		if ip := a.Addr().AsSlice(); kind == typeA && len(ip) == 4 || kind == typeAAAA && len(ip) == 16 {
			reply[7]++
			reply = append(append(reply, 0xc0, header, 0, kind, 0, 1, 0, 0, 0, 0, 0, byte(len(ip))), ip...)
		}
	}
	return reply
}
