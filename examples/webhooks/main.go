// Webhooks sends signed webhooks through an outbox, to three customers on this machine. One is down
// for a moment, one answers 410, and one has given a private address.
//
// sender.go and guard.go are the parts to copy.
package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/steady/steady/outbox"
)

func main() {
	if err := show(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// A customer checks each signature, and then answers its nth request with its nth status, or its last.
type customer struct {
	*httptest.Server
	name, secret string
	requests     atomic.Int64
}

func newCustomer(name string, statuses ...int) *customer {
	c := &customer{name: name, secret: "whsec_" + base64.StdEncoding.EncodeToString([]byte(rand.Text()))}
	verifier, _ := standardwebhooks.NewWebhook(c.secret) // it is well formed
	c.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n := min(int(c.requests.Add(1)), len(statuses))
		if payload, _ := io.ReadAll(r.Body); verifier.Verify(payload, r.Header) != nil {
			http.Error(w, "bad signature", http.StatusUnauthorized)
			return
		}
		w.WriteHeader(statuses[n-1])
	}))
	return c
}

func (c *customer) address() netip.AddrPort {
	return netip.MustParseAddrPort(c.Listener.Addr().String())
}

func show(out io.Writer) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "webhooks")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	flaky, gone, private := newCustomer("flaky", 503, 204), newCustomer("gone", 410), newCustomer("private", 204)
	outcomes := make(chan outbox.Outcome, 100)
	// All three are on loopback. Two are let through, to stand in for the internet.
	s, err := newSender(filepath.Join(dir, "outbox.db"), publicOnly(flaky.address(), gone.address()), func(o outbox.Outcome) { outcomes <- o })
	if err != nil {
		return err
	}
	defer s.box.Close()
	for _, c := range []*customer{flaky, gone, private} {
		defer c.Close()
		err := errors.Join(
			s.subscribe(c.name, c.URL+"/hooks", c.secret),
			s.publish(c.name, "order-42", "evt_1", []byte(`{"type": "order.created"}`)),
			s.publish(c.name, "order-42", "evt_2", []byte(`{"type": "order.paid"}`)))
		if err != nil {
			return err
		}
	}

	stopped := make(chan error, 1)
	go func() { stopped <- s.box.Run(ctx) }()
	for range 5 { // three attempts for the first customer, and one for each of the others
		select {
		case o := <-outcomes:
			fmt.Fprintln(out, o.Entry.Label, o.Entry.Key, o.Entry.Status, o.Entry.Reason)
		case err := <-stopped:
			return errors.Join(ctx.Err(), err)
		}
	}
	fmt.Fprintln(out, "\nLeft in the outbox:")
	for e, err := range s.box.List(ctx, 0) {
		if err != nil {
			return err
		}
		fmt.Fprintln(out, e.Label, e.Key, e.Status, e.Reason)
	}
	return nil
}
