package main

import (
	"context"
	"encoding/json"
	"log"
	"net/http"
	"os"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/steady/steady"
	"github.com/steady/steady/redislimit"
)

const vendorVar, redisVar, workersVar = "FLEET_VENDOR", "FLEET_REDIS", "FLEET_WORKERS"

// A report is what a replica prints when the jobs have run out.
type report struct{ Calls, Done, Failed, Trips, Outages int64 }

func runReplica() {
	var r report
	transport := &steady.Transport{Observe: func(_ context.Context, e steady.Event) {
		if e.Kind == steady.EventLimiter && e.Err != nil {
			atomic.AddInt64(&r.Outages, 1)
		}
	}}
	if addr := os.Getenv(redisVar); addr != "" {
		logging.Disable() // go-redis would log each failed dial
		client := redis.NewClient(&redis.Options{Addr: addr})
		if err := client.Ping(context.Background()).Err(); err != nil {
			log.Fatal(err)
		}
		client.AddHook(tripCounter{&r.Trips})
		transport.Limiter = redislimit.New(client, "example")
	}
	if err := transport.Configure(steady.Config{Default: steady.Policy{Limit: steady.Limit{FleetRate: rate}}}); err != nil {
		log.Fatal(err)
	}

	client, url := &http.Client{Transport: transport}, os.Getenv(vendorVar)
	if _, err := http.Get(url + "/start"); err != nil {
		log.Fatal(err)
	}
	workers, _ := strconv.Atoi(os.Getenv(workersVar))
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() { work(client, url, &r) })
	}
	wg.Wait()
	if err := json.NewEncoder(os.Stdout).Encode(r); err != nil {
		log.Fatal(err)
	}
}

// work does jobs until the vendor has none left.
func work(client *http.Client, url string, r *report) {
	for range jobs {
		status := 0
		if resp, err := client.Get(url + "/job"); err == nil {
			status = resp.StatusCode
			resp.Body.Close()
		}
		atomic.AddInt64(&r.Calls, 1)
		switch status {
		case http.StatusGone:
			return
		case http.StatusOK:
			atomic.AddInt64(&r.Done, 1)
		default:
			atomic.AddInt64(&r.Failed, 1)
		}
	}
}

// tripCounter counts the commands that go-redis sends.
type tripCounter struct{ n *int64 }

func (c tripCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		atomic.AddInt64(c.n, 1)
		return next(ctx, cmd)
	}
}

func (tripCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (tripCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
