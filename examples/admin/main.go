// Admin starts a small faulty world on loopback, and serves the admin page for it. Find the host
// that is down and why, open a failed webhook, and replay it.
//
//	go run ./examples/admin
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/admin"
	"github.com/steady/steady/outbox"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:0", "where the page listens; it has no login")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *addr); err != nil && ctx.Err() == nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, addr string) error {
	world := newWorld()
	defer world.Close()
	dir, err := os.MkdirTemp("", "steady-admin")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	transport := &steady.Transport{Base: world.base()}
	err = transport.Configure(steady.Config{
		Default: steady.Policy{Timeout: steady.Timeout{Total: 5 * time.Second}},
		Hosts:   map[string]steady.Policy{"payments.example": {Retry: steady.Retry{Attempts: 3}}},
		Routes:  map[string]steady.Policy{"GET catalog.example/items/{id}": {Hedge: steady.Hedge{Max: 1}}},
	})
	if err != nil {
		return err
	}
	box, err := outbox.Open(filepath.Join(dir, "webhooks.db"), outbox.Config{
		Client:       &http.Client{Transport: world.base()},
		Retry:        steady.Retry{BaseDelay: 100 * time.Millisecond},
		ExcerptBytes: 256,
	})
	if err != nil {
		return err
	}
	defer box.Close()

	// This is all that the page needs. A real program also puts a login in front of it.
	page, err := admin.New(admin.Config{Transport: transport, Outbox: box, AllowChanges: true})
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("/debug/steady/", page)
	mux.Handle("/{$}", http.RedirectHandler("/debug/steady/", http.StatusFound))
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}

	var work sync.WaitGroup
	defer work.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(ctx, func() { server.Close() })
	work.Go(func() {
		if err := box.Run(ctx); err != nil {
			log.Print(err)
		}
	})
	for url, callers := range map[string]int{
		"http://payments.example/charges":  3,
		"http://search.example/query":      4,
		"http://maps.example/geocode":      6,
		"http://catalog.example/items/42":  5,
		"http://accounts.example/sessions": 2,
	} {
		for range callers {
			work.Go(func() { keepCalling(ctx, &http.Client{Transport: transport}, url) })
		}
	}
	if err := errors.Join(sendWebhooks(box), awaitTrouble(ctx, transport, box)); err != nil {
		return err
	}
	world.mended.Store(true)

	fmt.Printf("Open http://%s/debug/steady/\n", listener.Addr())
	fmt.Println("Find the host that is down and why. Then open a failed webhook in the outbox, and replay it. Ctrl-C stops.")
	return server.Serve(listener)
}

func keepCalling(ctx context.Context, client *http.Client, url string) {
	for ctx.Err() == nil {
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if resp, err := client.Do(req); err == nil {
			_, _ = io.Copy(io.Discard, resp.Body)
			resp.Body.Close()
		}
		time.Sleep(200 * time.Millisecond)
	}
}

const failedWebhooks = 3

func sendWebhooks(box *outbox.Outbox) error {
	send := func(url, event string, opts outbox.Options) error {
		req, _ := http.NewRequest(http.MethodPost, url, strings.NewReader(`{"type": "`+event+`"}`))
		_, err := box.EnqueueWith(req, opts)
		return err
	}
	return errors.Join(
		send("http://hooks.acme.example/orders", "order.paid", outbox.Options{Label: "acme", Group: "order-1042"}),
		send("http://hooks.acme.example/orders", "order.shipped", outbox.Options{Label: "acme", Group: "order-1042"}),
		send("http://hooks.acme.example/refunds", "refund.created", outbox.Options{Label: "acme"}),
		send("http://hooks.globex.example/billing", "invoice.paid", outbox.Options{Label: "globex"}),
		send("http://hooks.globex.example/billing", "trial.ending", outbox.Options{Label: "globex", NotBefore: time.Now().Add(6 * time.Hour)}),
	)
}

// awaitTrouble returns once there is something to find.
func awaitTrouble(ctx context.Context, transport *steady.Transport, box *outbox.Outbox) error {
	for ; ; time.Sleep(50 * time.Millisecond) {
		stats, err := box.Stats(ctx)
		if err != nil {
			return err
		}
		for _, host := range transport.Stats() {
			if host.Host == "http://payments.example" && host.Breaker != steady.BreakerClosed && stats.Failed == failedWebhooks {
				return nil
			}
		}
	}
}
