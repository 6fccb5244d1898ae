// Prometheus calls a flaky server of its own through steady, and serves the
// transport's metrics in Prometheus's format until it is interrupted.
package main

import (
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/steady/steady"
	"github.com/steady/steady/otelsteady"
)

// instrument returns a handler that serves the metrics of transport.
func instrument(transport *steady.Transport) (http.Handler, error) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	provider := metric.NewMeterProvider(metric.WithReader(exporter))
	if _, err := otelsteady.Instrument(transport, otelsteady.Config{MeterProvider: provider}); err != nil {
		return nil, err
	}
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), nil
}

func main() {
	addr := flag.String("addr", "127.0.0.1:9464", "where to serve /metrics")
	flag.Parse()

	transport := new(steady.Transport)
	metrics, err := instrument(transport)
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", *addr)
	if err != nil {
		log.Fatal(err)
	}
	go callForever(&http.Client{Transport: transport}, httptest.NewServer(flaky(time.Now())).URL)

	fmt.Printf("curl http://%s/metrics\n", listener.Addr())
	http.Handle("GET /metrics", metrics)
	log.Fatal(http.Serve(listener, nil))
}

// flaky fails one request in five, and all of them for the last 10 s of every 30.
func flaky(start time.Time) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if rand.N(5) == 0 || time.Since(start)%(30*time.Second) > 20*time.Second {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
}

func callForever(client *http.Client, url string) {
	for range time.Tick(50 * time.Millisecond) {
		go func() {
			if resp, err := client.Get(url); err == nil { // the metrics count the failures
				resp.Body.Close()
			}
		}()
	}
}
