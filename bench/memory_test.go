package bench

import (
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady/bench/internal/report"
)

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func heapBytes() uint64 {
	s := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(s)
	return s[0].Value.Uint64()
}

// peakHeap is the most that heap objects, live or not yet swept, grew by in f,
// in MiB to one decimal. It samples each millisecond and when f returns.
func peakHeap(f func()) float64 {
	runtime.GC()
	before := heapBytes()
	peak, stop := before, make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		tick := time.NewTicker(time.Millisecond)
		defer tick.Stop()
		for {
			select {
			case <-stop:
				return
			case <-tick.C:
				peak = max(peak, heapBytes())
			}
		}
	})
	f()
	after := heapBytes()
	close(stop)
	wg.Wait()
	return math.Round(float64(max(peak, after)-before)/(1<<20)*10) / 10
}

func TestCostMemory(t *testing.T) {
	const size = 256 << 20
	var entries []entry
	for _, s := range selected(t) {
		entries = append(entries, entry{s, tuned})
	}
	if wanted(ours) {
		spool := tuned
		spool.name, spool.Steady.Default.Retry.SpoolBytes = "remedy", size
		entries = append(entries, entry{ours, spool})
	}
	path := filepath.Join(t.TempDir(), "upload")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(path, size); err != nil {
		t.Fatal(err)
	}
	// upload PUTs the body to a sink that reads all of it, and answers 503 the
	// first fail times.
	upload := func(s entry, kind string, fail int64) bool {
		body := io.LimitReader(zeros{}, size)
		if kind == "file" {
			f, err := os.Open(path)
			if err != nil {
				t.Fatal(err)
			}
			defer f.Close()
			body = f
		}
		var tries atomic.Int64
		rt := s.New(roundTripFunc(func(r *http.Request) (*http.Response, error) {
			n, err := io.Copy(io.Discard, r.Body)
			switch {
			case err != nil || n != size:
				return answer(r, 400), nil
			case tries.Add(1) <= fail:
				return answer(r, 503), nil
			}
			return answer(r, 200), nil
		}), s.config)
		r := newCall(t.Context(), 0, "PUT", simURL, body)
		if kind == "file" {
			r.ContentLength = size
		}
		return send(rt, r)
	}
	var rows []*report.Row
	for _, s := range entries {
		r := &report.Row{Subject: s.Name, Setting: s.name}
		for _, kind := range []string{"stream", "file"} {
			r.Put(kind+"/peak_MiB", peakHeap(func() {
				if !upload(s, kind, 0) {
					t.Errorf("%s: the %s upload failed", s.Name, kind)
				}
			}))
			runtime.GC()
			survives := 0.0
			if upload(s, kind, 1) {
				survives = 1
			}
			r.Put(kind+"/survives_503", survives)
		}
		rows = append(rows, r)
	}
	publish(t, "memory", rows)
}
