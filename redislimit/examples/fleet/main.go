// Fleet runs 20 processes against a vendor that accepts 200 requests a second: on
// their own, with one limit in Redis, and with Redis killed and restarted in mid-run.
// It starts its own Redis, and installs one with apt-get if there is none.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"text/tabwriter"

	"github.com/steady/steady/redislimit/internal/redistest"
)

const (
	processes = 20
	rate      = 200
	jobs      = 2000
)

func main() {
	if os.Getenv(vendorVar) != "" {
		runReplica()
		return
	}
	fmt.Printf("%d processes share %d jobs and a limit of %d requests a second.\n\n", processes, jobs, rate)
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(out, "fleet\tfailed\trefused\tlimit used\tjobs of a process\ttrips to Redis a call")
	for _, s := range []scenario{alone, shared, interrupted} {
		fmt.Printf("running %s...\n", s)
		r, err := run(s)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Fprintf(out, "%s\t%d\t%.1f%%\t%.0f%%\t%d to %d\t%.2f\n",
			s, r.Failed, 100*r.refused, 100*r.used, slices.Min(r.done), slices.Max(r.done), float64(r.Trips)/float64(r.Calls))
	}
	fmt.Println()
	out.Flush()
}

type scenario string

const (
	alone       scenario = "with no shared limit"
	shared      scenario = "with Redis"
	interrupted scenario = "with Redis killed and restarted"
)

type result struct {
	report                // of all processes together
	done          []int64 // by each
	refused, used float64 // shares of the requests, and of the limit
}

func run(s scenario) (r result, err error) {
	v, redisAddr := newVendor(), ""
	if s != alone {
		redis, err := redistest.Start()
		if err != nil {
			return r, err
		}
		defer redis.Kill()
		redisAddr = redis.Addr
		if s == interrupted {
			v.milestones = map[int]func() error{jobs / 4: func() error { redis.Kill(); return nil }, jobs / 2: redis.Restart}
		}
	}
	server := httptest.NewServer(v)
	defer server.Close()

	reports, errs := make([]report, processes), make([]error, processes)
	var wg sync.WaitGroup
	for i := range processes {
		wg.Go(func() { reports[i], errs[i] = spawn(server.URL, redisAddr, 2+i) })
	}
	wg.Wait()
	for _, p := range reports {
		r.Calls, r.Failed, r.Trips, r.Outages = r.Calls+p.Calls, r.Failed+p.Failed, r.Trips+p.Trips, r.Outages+p.Outages
		r.done = append(r.done, p.Done)
	}
	r.refused, r.used = v.shares()
	return r, errors.Join(append(errs, v.err)...)
}

// spawn runs this program again, as a replica.
func spawn(vendorURL, redisAddr string, workers int) (r report, err error) {
	self, err := os.Executable()
	if err != nil {
		return r, err
	}
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), vendorVar+"="+vendorURL, redisVar+"="+redisAddr, workersVar+"="+strconv.Itoa(workers))
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return r, err
	}
	return r, json.Unmarshal(out, &r)
}
