// Pods shows steady leaving a bad pod. One of three answers 503, behind a TCP
// balancer and then behind three A records. A client that keeps its connection
// alive gets nothing but that pod. Everything runs on loopback.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"sync"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/pods"
)

const calls = 200

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	var dns pods.DNS
	resolver, stop, err := dns.Listen()
	if err != nil {
		return err
	}
	defer stop()
	net.DefaultResolver = resolver

	cluster, err := pods.Start(3)
	if err != nil {
		return err
	}
	defer cluster.Close()
	cluster[0].Set(pods.Unavailable)
	fmt.Fprintf(out, "Of three pods, %s answers 503. Each client makes %d calls on HTTP/2.\n", cluster[0].Addr, calls)

	for _, front := range []string{"a TCP balancer", "three A records"} {
		fmt.Fprintf(out, "\nBehind %s:\n", front)
		for _, name := range []string{"bare", "steady"} {
			addrs := cluster.Addrs()
			if front == "a TCP balancer" {
				balancer, stop, err := pods.Balance(addrs)
				if err != nil {
					return err
				}
				defer stop()
				addrs = []netip.AddrPort{balancer}
			}
			_, url := dns.Publish(addrs...)
			before := cluster.Conns()
			load := (&pods.Load{Client: client(name, out), URL: url, Workers: 1}).Run(calls)
			fmt.Fprintf(out, "  %-6s %3d succeed; connections: %d\n", name, calls-load.Failed(), cluster.Conns()-before)
		}
	}
	return nil
}

func client(name string, out io.Writer) *http.Client {
	if name == "bare" {
		return &http.Client{Transport: pods.Trust(&http.Transport{}, true)}
	}
	var recovered sync.Once
	return &http.Client{Transport: &steady.Transport{
		Base: pods.Trust(steady.DefaultBase(), true), // only to trust the pods' certificate
		Observe: func(_ context.Context, e steady.Event) {
			tell := func() { fmt.Fprintf(out, "         attempt %d: %d from %s\n", e.Attempt, e.Status, e.Address) }
			switch {
			case e.Kind != steady.EventAttempt:
			case e.Reason != "":
				tell()
			default:
				recovered.Do(tell)
			}
		},
	}}
}
