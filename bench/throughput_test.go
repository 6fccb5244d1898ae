package bench

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady/bench/internal/report"
)

func TestCostThroughput(t *testing.T) {
	subjects := bareFirst(t)
	const (
		workers, rounds = 64, 21
		slice           = 150 * time.Millisecond
		maxPerWorker    = 2000 // for each slice
	)
	srv := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, payload) }))
	defer srv.Close()
	base := &http.Transport{MaxIdleConnsPerHost: 2 * workers}
	defer base.CloseIdleConnections()

	run := func(s subject) float64 {
		rt := s.New(base, tuned.config)
		ctx, cancel := context.WithTimeout(t.Context(), callDeadline)
		defer cancel()
		var done atomic.Int64
		var wg sync.WaitGroup
		start := time.Now()
		for range workers {
			wg.Go(func() {
				for i := 0; i < maxPerWorker && time.Since(start) < slice; i++ {
					if !send(rt, newCall(ctx, 0, http.MethodGet, srv.URL, nil)) {
						t.Errorf("%s: a call failed", s.Name)
						return
					}
					done.Add(1)
				}
			})
		}
		wg.Wait()
		return float64(done.Load()) / time.Since(start).Seconds()
	}
	run(bare) // opens the connections
	rps := make([][]float64, len(subjects))
	for round := range rounds {
		for j := range subjects {
			i := (j + round) % len(subjects)
			rps[i] = append(rps[i], run(subjects[i]))
		}
	}
	var rows []*report.Row
	for i, s := range subjects {
		var rel []float64
		for round, v := range rps[i] {
			rel = append(rel, v/rps[0][round])
		}
		r := &report.Row{Subject: s.Name, Setting: tuned.name}
		r.Put("req_per_s", median(rps[i]))
		r.Put("x_bare", median(rel))
		r.Put("x_bare_q1", quantile(rel, 0.25))
		r.Put("x_bare_q3", quantile(rel, 0.75))
		rows = append(rows, r)
	}
	publish(t, "throughput", rows)
}
