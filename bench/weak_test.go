package bench

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"
)

// weakSpot runs f for bare, go-retryablehttp and steady under set, and for
// steady with the remedy.
func weakSpot(t *testing.T, measure string, set setting, fix remedy, f func(*cell)) {
	var entries []entry
	for _, sub := range selected(t) {
		if sub.Name == bare.Name || sub.Name == retryable.Name || sub.Name == ours.Name {
			entries = append(entries, entry{sub, set})
		}
	}
	if wanted(ours) {
		set.name, set.Steady = "remedy", fix.Config
		remedies[measure] = fix.text
		entries = append(entries, entry{ours, set})
	}
	simulateEach(t, measure, entries, f)
}

// outcome puts what callers and the server saw.
func (c *cell) outcome(prefix string, srv *server, cs calls) {
	c.Put(prefix+"ok_pct", cs.okPct())
	c.Put(prefix+"attempts", ratio(srv.attempts, len(cs)))
	c.Put(prefix+"p50_ms", cs.latency(0.5))
	c.Put(prefix+"p99_ms", cs.latency(0.99))
}

// minute puts the outcome of a minute at 200 calls a second.
func (c *cell) minute(prefix string, srv *server) {
	c.outcome(prefix, srv, openLoop(200, 60*sec, get(c.client(srv))))
}

// A few workers may never reach a rate whose fall would show that pacing is ineffective.
func TestWeakFewWorkers(t *testing.T) {
	weakSpot(t, "fewworkers", defaults, noPacing, func(c *cell) {
		_, failed, span := batch{workers: 20, jobs: 400, redo: true}.run(get(c.client(flaky(0.5, tooMany))))
		c.Put("failed", float64(failed))
		c.Put("time_s", span)
	})
}

// One tenant, named in a header, makes 60% of the calls and is allowed 50 a second.
func TestWeakHiddenLimit(t *testing.T) {
	weakSpot(t, "hiddenlimit", defaults, byTenant, func(c *cell) {
		big := func(id int) bool { return draw(drawRoute, id, 0) < 0.6 }
		limit := tokenBucket(50)
		srv := newServer(func(a attempt) reply {
			if tenant(a.req) == "big" && !limit.admits(a.at) {
				return tooMany
			}
			return reply{}
		})
		rt := c.client(srv)
		cs := openLoop(200, 60*sec, func(ctx context.Context, id int) bool {
			r := newCall(ctx, id, http.MethodGet, simURL, nil)
			if big(id) {
				r.Header.Set("X-Tenant", "big")
			}
			return send(rt, r)
		})
		others := cs.where(func(id int, _ call) bool { return !big(id) })
		c.Put("others_ok_pct", others.okPct())
		c.Put("others_p99_ms", others.latency(0.99))
		c.Put("attempts", ratio(srv.attempts, len(cs)))
	})
}

// A server at 80% load refuses connections for 3 s.
func TestWeakRestart(t *testing.T) {
	const from, to = 10 * sec, 13 * sec
	weakSpot(t, "restart", defaults.withTimeout("defaults", sec), noHold, func(c *cell) {
		for _, clients := range []int{1, 20} {
			var q fifo
			srv := newServer(func(a attempt) reply {
				if a.at >= from && a.at < to {
					return reply{err: errRefused, after: time.Millisecond}
				}
				return q.serve(a, capacity)
			})
			cs := openLoop(0.8*capacity, 140*sec, c.fleet(srv, clients))
			p := fmt.Sprintf("%d-clients/", clients)
			c.Put(p+"goodput_pct", cs.okPct())
			c.Put(p+"recover_s", cs.recovery(to))
			c.Put(p+"peak_queue_s", q.worst.Seconds())
		}
	})
}

// Demand is 10% over capacity, and the excess gets a 503.
func TestWeakShedding(t *testing.T) {
	weakSpot(t, "shedding", defaults, noRetries, func(c *cell) {
		c.minute("", limited(tokenBucket(200/1.1), unavailable, new(int)))
	})
}

func TestWeakMostlyFailing(t *testing.T) {
	weakSpot(t, "mostlyfailing", defaults, noRestraint, func(c *cell) {
		c.minute("70pct/", flaky(0.7, unavailable))
		c.minute("90pct/", flaky(0.9, unavailable))
		c.minute("50pct-hint-2s/", flaky(0.5, reply{status: http.StatusServiceUnavailable, retryAfter: "2"}))
	})
}

// A 3 s blip every minute, at one call a second.
func TestWeakQuietBlip(t *testing.T) {
	during := func(at time.Duration) bool { return at%time.Minute >= 57*sec }
	weakSpot(t, "quietblip", defaults, moreRetries, func(c *cell) {
		srv := newServer(func(a attempt) reply {
			if during(a.at) {
				return unavailable
			}
			return reply{}
		})
		cs := openLoop(1, 100*time.Minute, get(c.client(srv))).where(func(_ int, c call) bool { return during(c.at) })
		c.Put("ok_pct", cs.okPct())
		c.Put("p99_ms", cs.latency(0.99))
	})
}

func TestWeakHighLimit(t *testing.T) {
	weakSpot(t, "highlimit", defaults, knownRate(500), func(c *cell) {
		b := batch{workers: 200, jobs: 10_000, redo: true}
		rateLimit(c, "bucket/", tokenBucket, 500, b)
		rateLimit(c, "window/", fixedWindow, 500, b)
	})
}

// Each client sees too little of the overload to learn of it soon.
func TestWeakManyClients(t *testing.T) {
	weakSpot(t, "manyclients", defaults.withTimeout("defaults", sec), hairTrigger, func(c *cell) {
		overload(c, "100-clients/", 100)
		overload(c, "500-clients/", 500)
	})
}

// A host whose calls take 30 s is out for a minute: it answers 503 at once, or
// hangs until the attempt times out.
func TestWeakSlowHost(t *testing.T) {
	const from, to = 60 * sec, 120 * sec
	weakSpot(t, "slowhost", defaults.withTimeout("defaults", 40*sec), noRestraint, func(c *cell) {
		for _, k := range []struct {
			name string
			bad  reply
		}{{"503/", unavailable}, {"hang/", reply{after: time.Hour}}} {
			hits := 0
			srv := newServer(func(a attempt) reply {
				if a.at >= from && a.at < to {
					hits++
					return k.bad
				}
				return reply{after: 30 * sec}
			})
			cs := arrivals{rate: 10, length: 300 * sec, deadline: 120 * sec}.run(get(c.client(srv)))
			c.Put(k.name+"attempts", ratio(hits, len(cs.started(from, to))))
			c.Put(k.name+"recover_s", cs.recovery(to))
			c.Put(k.name+"failed_after", float64(cs.started(to, time.Hour).failed()))
			c.Put(k.name+"ok_pct", cs.okPct())
		}
	})
}

// The calls in the first 5 s of a long outage all fail. How soon are they told?
func TestWeakSlowFailure(t *testing.T) {
	weakSpot(t, "slowfailure", defaults, noHold, func(c *cell) {
		cs := openLoop(200, 15*sec, get(c.client(down(10*sec, time.Hour, new(int)))))
		var ms []float64
		for _, call := range cs.started(10*sec, time.Hour) {
			ms = append(ms, call.took.Seconds()*1000)
		}
		c.Put("p50_ms", median(ms))
		c.Put("max_ms", quantile(ms, 1))
	})
}

// Calls near the end of an outage could outlast it, but the hold is long over.
func TestWeakOutageEnd(t *testing.T) {
	const from, to = 2 * sec, 22 * sec
	weakSpot(t, "outageend", defaults, longHold, func(c *cell) {
		cs := openLoop(200, 25*sec, get(c.client(down(from, to, new(int)))))
		c.Put("ok_pct", cs.started(to-5*sec, to).okPct())
	})
}

// A host hangs for 30 s, and only the callers' deadlines end the attempts.
func TestWeakHang(t *testing.T) {
	const from, to = 10 * sec, 40 * sec
	weakSpot(t, "hang", defaults, timeLimit, func(c *cell) {
		hits := 0
		cs := openLoop(200, 70*sec, get(c.client(newServer(func(a attempt) reply {
			if a.at >= from && a.at < to {
				hits++
				return reply{after: time.Hour}
			}
			return reply{}
		}))))
		c.Put("attempts", ratio(hits, len(cs.started(from, to))))
		c.Put("recover_s", cs.recovery(to))
	})
}
