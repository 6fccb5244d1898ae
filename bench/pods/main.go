// Pods measures steady, the bare transport and go-retryablehttp against three pods,
// behind haproxy and behind three A records. It then measures the heap under 2,000
// uploads, and how soon a change in DNS is followed. It needs haproxy on the PATH.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/pods"
)

var dns pods.DNS

func main() {
	only := flag.String("only", "faults,uploads,dns", "the parts to run")
	sink := flag.Int("sink", -1, "be the server for the uploads, with this HTTP/2 frame size")
	flag.Parse()
	if *sink >= 0 {
		log.Fatal(serveUploads(*sink))
	}
	resolver, _, err := dns.Listen()
	if err != nil {
		log.Fatal(err)
	}
	net.DefaultResolver = resolver
	parts := map[string]func() error{"faults": faults, "uploads": uploads, "dns": dnsChange}
	for name := range strings.SplitSeq(*only, ",") {
		if parts[name] == nil {
			log.Fatalf("-only has %q: want faults, uploads or dns", name)
		}
		if err := parts[name](); err != nil {
			log.Fatal(err)
		}
		fmt.Println()
	}
}

// A subject makes a client on its defaults, but for an attempt timeout, which may be zero.
type subject struct {
	name   string
	client func(http2 bool, timeout time.Duration) *http.Client
}

var subjects = []subject{
	{"bare", func(http2 bool, timeout time.Duration) *http.Client {
		return &http.Client{Transport: pods.Trust(&http.Transport{MaxIdleConnsPerHost: workers}, http2), Timeout: timeout}
	}},
	{"go-retryablehttp", func(http2 bool, timeout time.Duration) *http.Client {
		c := retryablehttp.NewClient()
		pods.Trust(c.HTTPClient.Transport.(*http.Transport), http2)
		c.Logger, c.HTTPClient.Timeout = nil, timeout
		return c.StandardClient()
	}},
	{"steady", steadyClient},
}

func steadyClient(http2 bool, timeout time.Duration) *http.Client {
	t := &steady.Transport{Base: pods.Trust(steady.DefaultBase(), http2)}
	if err := t.Configure(steady.Config{Default: steady.Policy{Timeout: steady.Timeout{Attempt: timeout}}}); err != nil {
		log.Fatal(err)
	}
	return &http.Client{Transport: t}
}

func protocol(http2 bool) string {
	if http2 {
		return "HTTP/2"
	}
	return "HTTP/1.1"
}

// dnsChange moves a name to another pod under steady load, and times how long the calls take to follow.
func dnsChange() error {
	results := make(chan error)
	for _, http2 := range []bool{false, true} {
		go func() {
			cluster, err := pods.Start(2)
			if err != nil {
				results <- err
				return
			}
			defer cluster.Close()
			for _, p := range cluster {
				p.Set(working)
			}
			name, url := dns.Publish(cluster[0].Addr)
			load := &pods.Load{Client: steadyClient(http2, 0), URL: url, Workers: workers}
			load.During(func() {
				time.Sleep(time.Second)
				dns.Set(name, cluster[1].Addr)
				start := time.Now()
				for last := int64(-1); cluster[0].Requests.Load() != last && time.Since(start) < 2*time.Minute; {
					last = cluster[0].Requests.Load()
					time.Sleep(time.Second)
				}
				fmt.Printf("%s: the old address got its last request %.0f s after DNS changed\n", protocol(http2), time.Since(start).Seconds()-1)
			})
			results <- load.Err()
		}()
	}
	return errors.Join(<-results, <-results)
}
