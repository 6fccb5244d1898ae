package admin_test

import (
	"flag"
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/admin"
	"github.com/steady/steady/outbox"
)

var entryCount = flag.Int("entries", 100_000, "the size of BenchmarkOutbox's outbox")

func (r *rig) benchmark(b *testing.B, name, query string) {
	b.Run(name, func(b *testing.B) {
		r.html(query)
		for b.Loop() {
			r.get(query)
		}
	})
}

// BenchmarkHosts has 10,000 hosts, of which one in ten is down.
func BenchmarkHosts(b *testing.B) {
	status := 0
	r := newRig(b, admin.Config{Transport: &steady.Transport{Base: roundTripper(func(req *http.Request) (*http.Response, error) {
		return answering(status).RoundTrip(req)
	})}})
	require.NoError(b, r.Transport.Configure(sentOnce))
	for i := range 10_000 {
		if status = 200; i%10 == 0 {
			status = 503
		}
		r.calls(5, fmt.Sprintf("http://h%d.example", i))
	}
	r.benchmark(b, "list", "")
	r.benchmark(b, "search", "?search=h99")
	r.benchmark(b, "one", "?view=host&host=http://h9990.example")
}

// BenchmarkCall is what the page adds to a healthy call.
func BenchmarkCall(b *testing.B) {
	for _, withPage := range []bool{false, true} {
		b.Run(fmt.Sprint("page=", withPage), func(b *testing.B) {
			resp := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
			transport := &steady.Transport{Base: roundTripper(func(*http.Request) (*http.Response, error) { return resp, nil })}
			if withPage {
				newRig(b, admin.Config{Transport: transport})
			}
			req, _ := http.NewRequest(http.MethodGet, api, nil)
			b.ReportAllocs()
			for b.Loop() {
				_, _ = transport.RoundTrip(req)
			}
		})
	}
}

// BenchmarkOutbox has a file of pending entries, for 10 hosts and 1,000 labels.
func BenchmarkOutbox(b *testing.B) {
	r := newRig(b, admin.Config{Outbox: openOutbox(b, outbox.Config{}), AllowChanges: true})
	const writers = 1000
	var fill sync.WaitGroup
	for w := range writers {
		fill.Go(func() {
			for range *entryCount / writers {
				r.enqueue(fmt.Sprintf("http://h%d.example/hook", w%10), outbox.Options{Label: fmt.Sprint("tenant-", w)})
			}
		})
	}
	fill.Wait()
	r.benchmark(b, "list", "?view=outbox")
	r.benchmark(b, "by-label", "?view=outbox&label=tenant-7")
	r.benchmark(b, "no-match", "?view=outbox&status=failed&host=h7.example")
	r.benchmark(b, "one", "?view=entry&id=500")
	r.benchmark(b, "count-all", "?view=count&action=delete-all")
}
