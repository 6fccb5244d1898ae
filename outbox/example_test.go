package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"github.com/steady/steady/outbox"
)

func Example() {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println("received", r.Header.Get("Idempotency-Key"))
	}))
	defer server.Close()
	dir, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(dir)

	box, err := outbox.Open(filepath.Join(dir, "outbox.db"), outbox.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()

	req, _ := http.NewRequest(http.MethodPost, server.URL, strings.NewReader(`{"order": 42}`))
	req.Header.Set("Idempotency-Key", "order-42")
	entry, err := box.Enqueue(req)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(entry.Status)

	// A program that stays up calls Run instead.
	if err := box.Drain(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// pending
	// received order-42
}

func ExampleOutbox_Send() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/busy" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	dir, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(dir)
	box, err := outbox.Open(filepath.Join(dir, "outbox.db"), outbox.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()

	for _, path := range []string{"/orders", "/busy"} {
		req, _ := http.NewRequest(http.MethodPost, server.URL+path, strings.NewReader(`{"order": 42}`))
		switch resp, entry, err := box.Send(req, outbox.Options{}); {
		case errors.Is(err, outbox.ErrQueued):
			fmt.Println("queued:", entry.Reason)
		case err != nil:
			log.Fatal(err)
		default:
			resp.Body.Close()
			fmt.Println("answered:", resp.Status)
		}
	}
	// Output:
	// answered: 200 OK
	// queued: HTTP 503 Service Unavailable
}
