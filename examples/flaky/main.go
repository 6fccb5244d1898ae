// Flaky places the same orders at a faulty shop through a bare client, a plain
// retry loop and steady, and prints what the shop counted. It fails if steady
// lost or doubled an order.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/steady/steady"
)

const (
	orders   = 150
	interval = 10 * time.Millisecond
	outage   = 500 * time.Millisecond
)

func main() {
	if err := run(log.New(os.Stdout, "", 0)); err != nil {
		fmt.Fprintln(os.Stderr, "flaky:", err)
		os.Exit(1)
	}
}

func run(out *log.Logger) error {
	out.Printf("%d orders meet 503s, 429s, responses lost after the order was taken, and a %v outage.\n\n", orders, outage)
	resilient := &steady.Transport{Observe: func(_ context.Context, e steady.Event) {
		if e.Kind == steady.EventBreaker {
			out.Println("  breaker", e.Breaker)
		}
	}}

	var table strings.Builder
	columns := tabwriter.NewWriter(&table, 0, 0, 3, ' ', 0)
	fmt.Fprintln(columns, "client\torders taken\tlost\tduplicates\trequests\terrors seen by the caller")
	var last result
	for _, c := range []struct {
		name      string
		transport http.RoundTripper
		tries     int
	}{
		{"bare", &http.Transport{}, 1},
		{"bare, 3 tries", &http.Transport{}, 3},
		{"steady", resilient, 1},
	} {
		out.Println(c.name + ":")
		var err error
		if last, err = trial(out, &http.Client{Transport: c.transport, Timeout: 8 * time.Second}, c.tries); err != nil {
			return err
		}
		fmt.Fprintf(columns, "%s\t%d\t%d\t%d\t%d\t%d\n", c.name, last.taken, orders-last.taken, last.duplicates, last.requests, last.failed)
	}
	columns.Flush()
	out.Print("\n", table.String())
	return last.verdict()
}

type result struct {
	ledger
	failed int64
}

func (r result) verdict() error {
	if r.taken != orders || r.duplicates > 0 {
		return fmt.Errorf("steady lost %d orders and doubled %d", orders-r.taken, r.duplicates)
	}
	return nil
}

// trial places every order at a new shop.
func trial(out *log.Logger, client *http.Client, tries int) (result, error) {
	s, err := openShop(out, orders/2-5, outage)
	if err != nil {
		return result{}, err
	}
	defer client.CloseIdleConnections()
	var (
		wg     sync.WaitGroup
		failed atomic.Int64
	)
	for order := range orders {
		wg.Go(func() {
			for try := 1; !place(client, "http://"+s.addr+"/orders", order); try++ {
				if try == tries {
					failed.Add(1)
					return
				}
				time.Sleep(100 * time.Millisecond)
			}
		})
		time.Sleep(interval)
	}
	wg.Wait()
	l, err := s.close()
	return result{l, failed.Load()}, err
}

func place(client *http.Client, url string, order int) bool {
	resp, err := client.Post(url, "text/plain", strings.NewReader(fmt.Sprint("order ", order)))
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err == nil && resp.StatusCode == http.StatusCreated
}
