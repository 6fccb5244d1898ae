package bench

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestFaultFlaky(t *testing.T) {
	simulate(t, "flaky", both, func(c *cell) {
		for _, load := range []struct {
			rate float64
			d    time.Duration
		}{{200, 60 * sec}, {1, 2000 * sec}} {
			for _, pct := range []float64{5, 20, 50} {
				srv := flaky(pct/100, unavailable)
				cs := openLoop(load.rate, load.d, get(c.client(srv)))
				p := fmt.Sprintf("%gpct@%g/", pct, load.rate)
				c.Put(p+"ok_pct", cs.okPct())
				c.Put(p+"attempts", ratio(srv.attempts, len(cs)))
				c.Put(p+"p99_ms", cs.latency(0.99))
			}
		}
	})
}

func TestFaultBlip(t *testing.T) {
	simulate(t, "blip", both, func(c *cell) {
		srv := down(10*sec, 11*sec, new(int))
		cs := openLoop(200, 30*sec, get(c.client(srv)))
		c.Put("calls", float64(len(cs)))
		c.Put("failed", float64(cs.failed()))
		c.Put("attempts", float64(srv.attempts))
		c.Put("unclosed_bodies", float64(srv.unclosed.Load()))
	})
}

func TestFaultOutage(t *testing.T) {
	simulate(t, "outage", both, func(c *cell) {
		// 60 s is a multiple of the usual open periods, so a breaker can probe
		// just after recovery by luck. The second length breaks that.
		for _, length := range []time.Duration{60 * sec, 67500 * time.Millisecond} {
			outage(c, length)
		}
	})
}

// outage answers 503 for a time, from the tenth second on.
func outage(c *cell, length time.Duration) {
	from, to, hits := 10*sec, 10*sec+length, 0
	cs := openLoop(200, to+80*sec, get(c.client(down(from, to, &hits))))
	p := fmt.Sprintf("%gs/", length.Seconds())
	c.Put(p+"attempts", ratio(hits, len(cs.started(from, to))))
	c.Put(p+"recover_s", cs.recovery(to))
	c.Put(p+"failed_after", float64(cs.started(to, time.Hour).failed()))
}

func TestFaultOverload(t *testing.T) {
	settings := []setting{
		defaults.withTimeout("defaults", sec),
		tuned.withTimeout("tuned", sec),
		tuned.withTimeout("tuned-no-timeout", 0), // control
	}
	simulate(t, "overload", settings, func(c *cell) { overload(c, "", 20) })
}

// overload cuts a server at 80% load to 30% of its capacity for 10 s.
func overload(c *cell, prefix string, clients int) {
	const from, to = 10 * sec, 20 * sec
	var q fifo
	srv := newServer(q.degrading(capacity, 0.3*capacity, from, to))
	cs := openLoop(0.8*capacity, 140*sec, c.fleet(srv, clients))
	c.Put(prefix+"goodput_pct", cs.okPct())
	c.Put(prefix+"recover_s", cs.recovery(to))
	c.Put(prefix+"attempts", ratio(srv.attempts, len(cs)))
	c.Put(prefix+"peak_queue_s", q.worst.Seconds())
}

func TestFaultRateLimit(t *testing.T) {
	simulate(t, "ratelimit", both, func(c *cell) {
		for _, lim := range []struct {
			name string
			new  func(float64) limiter
		}{{"bucket", tokenBucket}, {"window", fixedWindow}} {
			// With redo all jobs get done, so the times can be compared.
			for _, mode := range []string{"once", "redo"} {
				rateLimit(c, lim.name+"-"+mode+"/", lim.new, 50, batch{workers: 200, jobs: 2000, redo: mode == "redo"})
			}
		}
	})
}

// rateLimit runs a batch against a limit of rate requests a second.
func rateLimit(c *cell, prefix string, limit func(float64) limiter, rate float64, b batch) {
	refused := 0
	done, failed, span := b.run(get(c.client(limited(limit(rate), tooMany, &refused))))
	c.Put(prefix+"failed", float64(failed))
	c.Put(prefix+"429_per_ok", ratio(refused, done))
	c.Put(prefix+"x_ideal", span*rate/float64(b.jobs))
}

// A few workers meet a limit that gives no hint.
func TestFaultSmallPool(t *testing.T) {
	simulate(t, "smallpool", []setting{defaults}, func(c *cell) {
		for _, k := range []struct {
			name  string
			limit limiter
			batch
		}{
			{"4-bucket-2/", tokenBucket(2), batch{workers: 4, jobs: 300}},
			{"16-window-25/", fixedWindow(25), batch{workers: 16, jobs: 1500}},
		} {
			refused := 0
			done, failed, _ := k.run(get(c.client(limited(k.limit, tooManyNoHint, &refused))))
			c.Put(k.name+"failed", float64(failed))
			c.Put(k.name+"429_per_ok", ratio(refused, done))
		}
	})
}

func TestFaultTail(t *testing.T) {
	fixed, auto := tuned, tuned
	fixed.name, fixed.Hedge, fixed.HedgeDelay = "hedge-50ms", true, 50*time.Millisecond
	auto.name, auto.Hedge = "hedge-auto", true
	settings := []setting{defaults, tuned, tuned.withTimeout("timeout-50ms", 50*time.Millisecond), fixed, auto}
	simulate(t, "tail", settings, func(c *cell) {
		srv := flaky(0.02, reply{after: sec})
		cs := openLoop(200, 100*sec, get(c.client(srv)))
		c.Put("ok_pct", cs.okPct())
		c.Put("p99_ms", cs.latency(0.99))
		c.Put("p99.9_ms", cs.latency(0.999))
		c.Put("extra_load_pct", 100*ratio(srv.attempts-len(cs), len(cs)))
	})
}

func TestFaultBadRoute(t *testing.T) {
	simulate(t, "badroute", both, func(c *cell) {
		for _, k := range []struct {
			name        string
			route, host float64 // share of a.test's calls on /bad; share of calls to the dead b.test
			split       bool    // the user keeps one instance for each host
		}{
			{"route", 0.1, 0, false},
			{"host", 0, 0.5, false},
			{"both", 0.1, 0.5, false},
			{"both-split", 0.1, 0.5, true},
		} {
			url := func(id int) string {
				switch {
				case draw(drawHost, id, 0) < k.host:
					return "http://b.test/ok"
				case draw(drawRoute, id, 0) < k.route:
					return "http://a.test/bad"
				}
				return simURL
			}
			hits := 0
			srv := newServer(func(a attempt) reply {
				switch {
				case a.req.URL.Host == "b.test":
					hits++
					return reply{err: errRefused, after: time.Millisecond}
				case a.req.URL.Path == "/bad":
					hits++
					return serverError
				}
				return reply{}
			})
			rt := c.client(srv)
			byHost := map[string]http.RoundTripper{"a.test": rt, "b.test": rt}
			if k.split {
				byHost["b.test"] = c.client(srv)
			}
			cs := openLoop(200, 60*sec, func(ctx context.Context, id int) bool {
				r := newCall(ctx, id, http.MethodGet, url(id), nil)
				return send(byHost[r.URL.Host], r)
			})
			healthy := cs.where(func(id int, _ call) bool { return url(id) == simURL })
			c.Put(k.name+"/healthy_ok_pct", healthy.okPct())
			c.Put(k.name+"/bad_attempts", ratio(hits, len(cs)-len(healthy)))
		}
	})
}

func TestFaultLostResponse(t *testing.T) {
	simulate(t, "lostresponse", both, func(c *cell) {
		for _, keyed := range []string{"nokey", "callerkey"} {
			for _, name := range []string{"A", "B"} {
				seen, effects := map[string]bool{}, map[int]int{}
				srv := newServer(func(a attempt) reply {
					key := a.req.Header.Get("Idempotency-Key")
					if name == "B" || key == "" || !seen[key] {
						seen[key] = true
						effects[a.call]++
					}
					if a.chance(0.05) {
						return reply{err: errReset}
					}
					return reply{}
				})
				rt := c.client(srv)
				cs := openLoop(200, 50*sec, func(ctx context.Context, id int) bool {
					r := newCall(ctx, id, http.MethodPost, simURL, strings.NewReader(payload))
					if keyed == "callerkey" {
						r.Header.Set("Idempotency-Key", strconv.Itoa(id))
					}
					return send(rt, r)
				})
				dups := 0
				for id, call := range cs {
					dups += max(effects[id]-1, 0)
					if call.ok && effects[id] == 0 {
						c.t.Fatalf("call %d succeeded and had no effect: two calls shared a key", id)
					}
				}
				p := keyed + "-" + name + "/"
				c.Put(p+"duplicates", float64(dups))
				c.Put(p+"failed", float64(cs.failed()))
			}
		}
	})
}
