package bench

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// The quick checks are short simulations of steady on its defaults, which run
// without -measure. Its jitter is not seeded, so their bounds leave more room
// than the targets do: they catch a broken law.

func quick(t *testing.T, name string, check func(*testing.T, *cell)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		synctest.Test(t, func(t *testing.T) {
			check(t, &cell{t: t, sub: ours, cfg: defaults.config})
			time.Sleep(time.Minute) // let abandoned attempts end
		})
	})
}

// oneAttempt is the longest that a call takes if nothing delays it, in ms.
const oneAttempt = 12.0

func getPath(rt http.RoundTripper, path func(id int) string) caller {
	return func(ctx context.Context, id int) bool {
		return send(rt, newCall(ctx, id, http.MethodGet, "http://a.test"+path(id), nil))
	}
}

func itemPath(id int) string { return fmt.Sprint("/items/", id) }

func TestQuickFailures(t *testing.T) {
	for share, want := range map[float64]float64{0.2: 99.8, 0.5: 95} {
		quick(t, fmt.Sprint("retries save calls when attempts fail at ", share), func(t *testing.T, c *cell) {
			assert.GreaterOrEqual(t, openLoop(200, 25*sec, get(c.client(flaky(share, unavailable)))).okPct(), want)
		})
	}
	quick(t, "a blip fails no call", func(t *testing.T, c *cell) {
		hits := 0
		srv := down(2*sec, 5*sec, &hits)
		assert.Zero(t, openLoop(200, 8*sec, get(c.client(srv))).failed())
		assert.Less(t, hits, 60)
		assert.Zero(t, srv.unclosed.Load())
	})
	quick(t, "an outage spares the host and ends at once", func(t *testing.T, c *cell) {
		const from, to = 2 * sec, 22 * sec
		hits := 0
		cs := openLoop(200, 26*sec, get(c.client(down(from, to, &hits))))
		assert.LessOrEqual(t, ratio(hits, len(cs.started(from, to))), 0.06)
		assert.Zero(t, cs.started(to+sec/2, time.Hour).failed())
	})
	quick(t, "an overloaded host recovers", func(t *testing.T, c *cell) {
		c.cfg.AttemptTimeout = sec
		srv := newServer(new(fifo).degrading(capacity, 0.3*capacity, 2*sec, 12*sec))
		assert.Zero(t, openLoop(0.8*capacity, 25*sec, c.fleet(srv, 20)).started(18*sec, time.Hour).failed())
	})
	quick(t, "a slow host is served soon after an outage", func(t *testing.T, c *cell) {
		srv := newServer(func(a attempt) reply {
			if a.at >= 40*sec && a.at < 60*sec {
				return unavailable
			}
			return reply{after: 30 * sec}
		})
		cs := arrivals{rate: 10, length: 100 * sec, deadline: time.Minute}.run(get(c.client(srv)))
		assert.Zero(t, cs.started(65*sec, time.Hour).failed())
	})
	quick(t, "a failing route fails no call to another", func(t *testing.T, c *cell) {
		healthy := func(id int, _ call) bool { return id%100 == 0 }
		srv := newServer(func(a attempt) reply {
			if a.req.URL.Path == "/ok" {
				return reply{}
			}
			return serverError
		})
		cs := openLoop(100, 20*sec, getPath(c.client(srv), func(id int) string {
			if healthy(id, call{}) {
				return "/ok"
			}
			return itemPath(id)
		}))
		assert.Zero(t, cs.where(healthy).failed())
	})
	quick(t, "hedging cuts the tail", func(t *testing.T, c *cell) {
		c.cfg.Hedge = true
		srv := flaky(0.02, reply{after: sec})
		cs := openLoop(200, 20*sec, get(c.client(srv)))
		assert.LessOrEqual(t, cs.latency(0.99), 25.0)
		assert.LessOrEqual(t, ratio(srv.attempts, len(cs)), 1.053)
	})
}

func TestQuickLimits(t *testing.T) {
	for name, path := range map[string]func(id int) string{
		"one route":   itemPath,
		"many routes": func(id int) string { return fmt.Sprintf("/%c%c", 'a'+id%26, 'a'+id/26%26) },
	} {
		quick(t, "a pool finds the limit of "+name, func(t *testing.T, c *cell) {
			refused := 0
			do := getPath(c.client(limited(tokenBucket(50), tooMany, &refused)), path)
			_, failed, span := batch{workers: 200, jobs: 2000}.run(do)
			assert.LessOrEqual(t, failed, 10)
			assert.Less(t, refused, 600)
			assert.Less(t, span, 44.0)

			time.Sleep(10 * time.Minute)
			_, failed, span = batch{workers: 40, jobs: 40}.run(do)
			assert.Zero(t, failed)
			assert.LessOrEqual(t, 1000*span, oneAttempt, "pacing ends by itself")
		})
	}
	quick(t, "a small pool finds a low limit with no hint", func(t *testing.T, c *cell) {
		refused := 0
		_, failed, _ := batch{workers: 4, jobs: 200}.run(get(c.client(limited(tokenBucket(2), tooManyNoHint, &refused))))
		assert.LessOrEqual(t, failed, 10)
		assert.Less(t, refused, 320)
	})
	quick(t, "a pool follows a limit that is lowered", func(t *testing.T, c *cell) {
		before, after, refused := bucketOf(5, 300), bucketOf(5, 60), 0
		done, failed, _ := batch{workers: 16, jobs: 3000}.run(get(c.client(limited(func(at time.Duration, cost float64) decision {
			if at < 5*sec {
				return before(at, cost)
			}
			return after(at, cost)
		}, tooMany, &refused))))
		assert.LessOrEqual(t, failed, 10)
		assert.Less(t, ratio(refused, done), 0.3)
	})
	quick(t, "a surge is queued", func(t *testing.T, c *cell) {
		refused := 0
		cs := arrivals{rate: 40, length: 8 * sec, deadline: time.Minute}.run(get(c.client(limited(tokenBucket(20), tooMany, &refused))))
		assert.Zero(t, cs.failed())
		assert.Less(t, refused, len(cs))
	})
	quick(t, "pacing delays no other route or credential", pacingLeavesOthersAlone)
	quick(t, "one request that is always refused delays no other", func(t *testing.T, c *cell) {
		cs := openLoop(50, 10*sec, getPath(c.client(newServer(func(a attempt) reply {
			if a.call == 13 {
				return tooMany
			}
			return reply{}
		})), itemPath))
		assert.Equal(t, 1, cs.failed())
		assert.LessOrEqual(t, cs.latency(1), oneAttempt)
	})
	quick(t, "random refusals are not paced for long", func(t *testing.T, c *cell) {
		cs := openLoop(200, 30*sec, get(c.client(flaky(0.4, tooMany))))
		assert.LessOrEqual(t, cs.started(20*sec, time.Hour).latency(0.5), oneAttempt)
		assert.Greater(t, cs.okPct(), 98.0)
	})
}

func pacingLeavesOthersAlone(t *testing.T, c *cell) {
	limit := tokenBucket(20)
	rt := c.client(newServer(func(a attempt) reply {
		if a.req.URL.Path == "/search" && a.req.Header.Get("Authorization") == "busy" && !limit.admits(a.at) {
			return tooMany
		}
		return reply{}
	}))
	as := func(credential, path string) caller {
		return func(ctx context.Context, id int) bool {
			r := newCall(ctx, id, http.MethodGet, "http://a.test"+path, nil)
			r.Header.Set("Authorization", credential)
			return send(rt, r)
		}
	}
	var job sync.WaitGroup
	job.Go(func() {
		time.Sleep(2 * sec)
		_, failed, _ := batch{workers: 50, jobs: 300}.run(as("busy", "/search"))
		assert.LessOrEqual(t, failed, 5, "the limited job is paced, though most traffic is healthy")
	})
	others := openLoop(200, 15*sec, anyOf([]caller{as("quiet", "/search"), as("busy", "/items")}))
	job.Wait()
	assert.Zero(t, others.failed())
	assert.LessOrEqual(t, others.latency(1), oneAttempt)
}
