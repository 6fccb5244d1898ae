package steady_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

func Example() {
	shop := httptest.NewServer(steadytest.Script(steadytest.Status(503), steadytest.Status(201)))
	defer shop.Close()

	client := steady.NewClient()
	resp, err := client.Post(shop.URL, "application/json", strings.NewReader(`{"item": "tea"}`))
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 201 Created
}

// Put a Transport between any client and the transport that it has.
func ExampleTransport() {
	shop := httptest.NewTLSServer(steadytest.Script(steadytest.Status(502), steadytest.Status(200)))
	defer shop.Close()

	client := shop.Client()
	client.Transport = &steady.Transport{Base: client.Transport}
	resp, err := client.Get(shop.URL)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 200 OK
}

func ExampleTransport_observe() {
	shop := httptest.NewServer(steadytest.Script(steadytest.Status(429), steadytest.Status(503), steadytest.Status(200)))
	defer shop.Close()

	transport := &steady.Transport{Observe: func(_ context.Context, e steady.Event) {
		if e.Kind == steady.EventRetry {
			fmt.Printf("attempt %d got %d (%s)\n", e.Attempt, e.Status, e.Reason)
		}
	}}
	resp, err := (&http.Client{Transport: transport}).Get(shop.URL)
	if err != nil {
		log.Fatal(err)
	}
	resp.Body.Close()
	for _, host := range transport.Stats() {
		fmt.Println(host.Retries, "retries, breaker", host.Breaker)
	}
	// Output:
	// attempt 1 got 429 (rate_limit)
	// attempt 2 got 503 (status)
	// 2 retries, breaker closed
}

func ExampleTransport_Configure() {
	transport := &steady.Transport{}
	err := transport.Configure(steady.Config{
		Default: steady.Policy{Timeout: steady.Timeout{Attempt: 5 * time.Second}},
		Hosts: map[string]steady.Policy{
			"legacy.example.com": {Idempotency: steady.Idempotency{Mode: steady.NoKey}},
			"*.internal":         {Retry: steady.Retry{Attempts: 3}, Limit: steady.Limit{Concurrent: 16}},
		},
	})
	fmt.Println(err)

	// A mistake is refused, and the configuration above stays.
	fmt.Println(transport.Configure(steady.Config{Hosts: map[string]steady.Policy{
		"api.example.com": {Retry: steady.Retry{Multiplier: 0.5}},
	}}))
	// Output:
	// <nil>
	// steady: host "api.example.com": Retry.Multiplier is 0.5: want a number of at least 1
}

func ExampleWithPolicy() {
	shop := httptest.NewServer(steadytest.Script(steadytest.Status(503), steadytest.Status(200)))
	defer shop.Close()

	// A health check wants the first answer, whatever it is.
	ctx := steady.WithPolicy(context.Background(), steady.Policy{Retry: steady.Retry{Attempts: 1}})
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, shop.URL, nil)
	if err != nil {
		log.Fatal(err)
	}
	resp, err := steady.NewClient().Do(req)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 503 Service Unavailable
}

// Where a host ignores idempotency keys, a POST that may have run is not sent
// again, and the error says so.
func ExampleError() {
	shop := httptest.NewServer(steadytest.Lose(steadytest.Status(201)))
	defer shop.Close()

	transport := &steady.Transport{}
	if err := transport.Configure(steady.Config{Default: steady.Policy{Idempotency: steady.Idempotency{Mode: steady.NoKey}}}); err != nil {
		log.Fatal(err)
	}
	_, err := (&http.Client{Transport: transport}).Post(shop.URL, "text/plain", strings.NewReader("tea"))
	if e := (*steady.Error)(nil); errors.As(err, &e) && e.MaybeSent {
		fmt.Println("check whether the order was taken; attempts:", e.Attempts)
	}
	// Output: check whether the order was taken; attempts: 1
}

func ExampleBreaker() {
	shop := httptest.NewServer(steadytest.Status(500))
	defer shop.Close()

	transport := &steady.Transport{}
	if err := transport.Configure(steady.Config{Default: steady.Policy{
		Retry:   steady.Retry{Attempts: 1},
		Breaker: steady.Breaker{Failures: 2, Cooldown: time.Minute},
	}}); err != nil {
		log.Fatal(err)
	}
	for range 3 {
		switch resp, err := (&http.Client{Transport: transport}).Get(shop.URL); {
		case errors.Is(err, steady.ErrCircuitOpen):
			fmt.Println("not sent: the breaker is open")
		case err != nil:
			log.Fatal(err)
		default:
			resp.Body.Close()
			fmt.Println(resp.Status)
		}
	}
	// Output:
	// 500 Internal Server Error
	// 500 Internal Server Error
	// not sent: the breaker is open
}

// Some APIs report a passing fault in the body of a 200.
func ExampleRetry_classify() {
	shop := httptest.NewServer(steadytest.Script(steadytest.Respond(200, "error: throttled"), steadytest.Respond(200, "3 in stock")))
	defer shop.Close()

	transport := &steady.Transport{}
	if err := transport.Configure(steady.Config{Default: steady.Policy{Retry: steady.Retry{
		Classify: func(resp *http.Response, err error) steady.Verdict {
			if err == nil {
				if start, _ := io.ReadAll(io.LimitReader(resp.Body, 100)); bytes.Contains(start, []byte("throttled")) {
					return steady.VerdictRetry
				}
			}
			return steady.VerdictDefault
		},
	}}}); err != nil {
		log.Fatal(err)
	}
	resp, err := (&http.Client{Transport: transport}).Get(shop.URL)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	fmt.Println(string(body), err)
	// Output: 3 in stock <nil>
}
