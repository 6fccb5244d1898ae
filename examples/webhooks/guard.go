package main

import (
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/steady/steady"
)

var errPrivate = errors.New("the address is not public")

// reserved are the ranges that netip takes for global, though they are not on the internet, or can
// carry an IPv4 address that is not.
var reserved = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("100.64.0.0/10"), // carrier-grade NAT
	netip.MustParsePrefix("192.0.0.0/24"),
	netip.MustParsePrefix("198.18.0.0/15"),
	netip.MustParsePrefix("240.0.0.0/4"),
	netip.MustParsePrefix("::/96"),
	netip.MustParsePrefix("64:ff9b::/32"), // NAT64
	netip.MustParsePrefix("2001::/32"),    // Teredo
	netip.MustParsePrefix("2002::/16"),    // 6to4
	netip.MustParsePrefix("fec0::/10"),
}

func isPublic(addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	return addr.IsGlobalUnicast() && !addr.IsPrivate() &&
		!slices.ContainsFunc(reserved, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// publicOnly is a transport that connects only to public addresses, and to those that are allowed.
// It checks each address as it is dialled, since a customer's name can resolve to anything, at any time.
func publicOnly(allowed ...netip.AddrPort) *http.Transport {
	dialer := &net.Dialer{Timeout: 10 * time.Second, Control: func(_, address string, _ syscall.RawConn) error {
		to, err := netip.ParseAddrPort(address)
		if err != nil || !isPublic(to.Addr()) && !slices.Contains(allowed, to) {
			return steady.Permanent(errPrivate)
		}
		return nil
	}}
	base := steady.DefaultBase()
	base.Proxy, base.DialContext = nil, dialer.DialContext // with a proxy, only its own address would be checked
	return base
}
