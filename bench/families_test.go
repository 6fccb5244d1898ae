package bench

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"
)

// A family is one kind of trouble, whose particulars build draws at random.
type family struct {
	name, label string
	build       func(*world)
}

var families = []family{
	{"flaky", "1 to 50% of attempts fail", flakyWorld},
	{"blip", "Down for 0.2 to 5 s", blipWorld},
	{"outage", "A service meets an outage", outageWorld},
	{"restart", "A batch meets a restart", restartWorld},
	{"overload", "Capacity falls, and a queue grows", overloadWorld},
	{"bucket", "A token bucket", bucketWorld},
	{"window", "A fixed window", windowWorld},
	{"quota", "A quota in the headers", quotaWorld},
	{"throttle503", "Throttled by 503", throttle503World},
	{"concurrency", "A limit on concurrency", concurrencyWorld},
	{"random429", "429s at random", random429World},
	{"tokens", "A limit on LLM tokens", tokensWorld},
	{"surge", "Short surges over a limit", surgeWorld},
	{"impatient", "Some callers give up early", impatientWorld},
	{"excess", "Demand stays over a limit", excessWorld},
	{"tenant", "One tenant is over its limit", tenantWorld},
	{"poison", "Some requests always fail", poisonWorld},
}

func flakyWorld(w *world) {
	w.drawServiceOrPool()
	w.failAtRandom(w.between(0.01, 0.5), oneOf(w, serverError, unavailable, reply{err: errReset}))
}

func random429World(w *world) {
	w.drawServiceOrPool()
	w.failAtRandom(w.between(0.05, 0.55), oneOf(w, tooMany, tooManyNoHint, tooManyNoHint))
}

func (w *world) failAtRandom(share float64, bad reply) {
	w.describe("%.0f%% of attempts get %v", 100*share, bad)
	w.serve(func(a attempt) reply {
		if a.chance(share) {
			return bad
		}
		return w.succeed(a)
	})
}

// A downtime is how a server answers when it will be back after left.
type downtime func(left time.Duration) reply

func refusing(time.Duration) reply { return reply{err: errRefused, after: time.Millisecond} }
func hanging(time.Duration) reply  { return reply{err: errReset, after: 2 * time.Minute} }
func shedding(time.Duration) reply { return unavailable }
func announced(left time.Duration) reply {
	return reply{status: http.StatusServiceUnavailable, retryAfter: wholeSeconds(left)}
}

func blipWorld(w *world) {
	w.drawServiceOrPool()
	w.goDown(w.between(0.2, 5), oneOf(w, refusing, shedding, announced))
}

func outageWorld(w *world) {
	w.drawService(1, 100)
	w.ailing = true
	w.goDown(w.between(8, 60), oneOf(w, refusing, shedding, announced, hanging))
}

func restartWorld(w *world) {
	w.drawPool(1)
	w.goDown(w.between(5, 40), oneOf(w, refusing, shedding, announced))
}

func (w *world) goDown(length float64, answer downtime) {
	const from = 30 * sec
	to := from + seconds(length)
	w.describe("%.1f s of %v", length, answer(to-from))
	w.serve(func(a attempt) reply {
		if a.at >= from && a.at < to {
			return answer(to - a.at)
		}
		return w.succeed(a)
	})
}

func overloadWorld(w *world) {
	const from = 20 * sec
	w.drawService(20, 100)
	utilisation := 0.5 + 0.4*w.luck.Float64()
	healthy := w.service.rate / utilisation
	degraded, length := healthy*w.between(0.1, 0.5), w.between(5, 20)
	w.ailing, w.latency, w.attemptTimeout = true, seconds(1/healthy), oneOf(w, 0, sec, 2*sec)
	w.describe("capacity falls from %.3g/s to %.3g/s for %.0f s; attempt timeout %v", healthy, degraded, length, w.attemptTimeout)
	w.newHandler = func() handler { return new(fifo).degrading(healthy, degraded, from, from+seconds(length)) }
}

// A hint is what a server tells of its limit.
type hint string

const (
	noHint    hint = "no hint"
	fixedHint hint = "Retry-After: 1"
	trueHint  hint = "a true Retry-After"
	quotaHint hint = "a true Retry-After, and the quota on every response"
)

func (h hint) retryAfter(d decision) string {
	switch h {
	case noHint:
		return ""
	case fixedHint:
		return "1"
	}
	return wholeSeconds(d.retryIn)
}

func wholeSeconds(d time.Duration) string { return fmt.Sprint(int64((d + sec - 1) / sec)) }

func (w *world) limit(status int, h hint, newLimiter func() limiter) {
	w.describe("refuses with %d and %s", status, h)
	w.newHandler = func() handler {
		take := newLimiter()
		return func(a attempt) reply {
			d, r := take(a.at, 1), w.succeed(a)
			if !d.admitted {
				r = w.refuse(a, status, h.retryAfter(d))
			}
			if h == quotaHint {
				r.header = http.Header{}
				r.header.Set("X-RateLimit-Remaining", fmt.Sprint(int(d.remaining)))
				r.header.Set("X-RateLimit-Reset", wholeSeconds(d.fullIn))
			}
			return r
		}
	}
}

func (w *world) limitByBucket(status int, h hint, size, rate float64) {
	w.describe("a bucket of %.3g at %.3g/s", size, rate)
	w.limit(status, h, func() limiter { return bucketOf(size, rate) })
}

func (w *world) poolAgainstBucket(status int, h hint) {
	rate := w.drawPool(w.between(1.5, 50))
	size := max(rate*oneOf(w, 0.2, 1, 1, 10), 2)
	w.idealTime = (float64(w.pool.jobs) - size) / rate
	w.limitByBucket(status, h, size, rate)
}

func (w *world) limitByWindow(h hint, rate float64, period, elapsed time.Duration) {
	size := math.Ceil(rate * period.Seconds())
	resets := math.Ceil(float64(w.pool.jobs)/size) - 1
	w.idealTime = resets*period.Seconds() - elapsed.Seconds()
	w.describe("%g in each %v", size, period)
	w.limit(http.StatusTooManyRequests, h, func() limiter { return windowOf(size, period, elapsed) })
}

func bucketWorld(w *world) {
	w.poolAgainstBucket(http.StatusTooManyRequests, oneOf(w, noHint, fixedHint, trueHint))
}

// nginx's limit_req and S3 throttle with 503.
func throttle503World(w *world) {
	w.poolAgainstBucket(http.StatusServiceUnavailable, oneOf(w, noHint, noHint, fixedHint))
}

func windowWorld(w *world) {
	rate := w.drawPool(w.between(1.5, 50))
	period, h := oneOf(w, sec, sec, 10*sec, time.Minute), oneOf(w, noHint, fixedHint, trueHint, trueHint)
	if period == time.Minute {
		w.pool.jobs *= 2
		h = trueHint
	}
	w.limitByWindow(h, rate, period, time.Duration(w.luck.Int64N(int64(period))))
}

func quotaWorld(w *world) {
	if oneOf(w, true, false) {
		w.poolAgainstBucket(http.StatusTooManyRequests, quotaHint)
		return
	}
	rate, period := w.drawPool(w.between(1.5, 50)), oneOf(w, sec, 10*sec, time.Minute)
	w.pool.jobs += int(rate * (2 * period).Seconds())
	w.limitByWindow(quotaHint, rate, period, 0)
}

func concurrencyWorld(w *world) {
	pressure := w.between(1.5, 20)
	w.drawPool(pressure)
	slots, h := max(int(float64(w.pool.workers)/pressure), 1), oneOf(w, noHint, fixedHint)
	meanLatency := w.latency.Seconds() * math.Exp(latencySpread*latencySpread/2)
	w.idealTime = meanLatency * ratio(w.pool.jobs, slots)
	w.describe("%d requests at a time, %s", slots, h)
	w.newHandler = func() handler {
		busyUntil := make([]time.Duration, slots)
		return func(a attempt) reply {
			free := slices.IndexFunc(busyUntil, func(end time.Duration) bool { return end <= a.at })
			if free < 0 {
				return w.refuse(a, http.StatusTooManyRequests, h.retryAfter(decision{}))
			}
			r := w.succeed(a)
			busyUntil[free] = a.at + r.after
			return r
		}
	}
}

// Calls cost 100 to 1,900 tokens, and a minute's quota is 10 to 300 calls' worth.
func tokensWorld(w *world) {
	const meanCost = 1000
	w.drawPool(1)
	callsAMinute, h := w.between(10, 300), oneOf(w, noHint, quotaHint)
	w.pool.workers, w.pool.jobs, w.pool.deadline = int(w.between(8, 64)), max(int(5*callsAMinute), 300), 0
	w.clients, w.latency = oneOf(w, 1, 1, 4), seconds(w.between(1, 8))
	w.idealTime = 60 * (float64(w.pool.jobs) - callsAMinute) / callsAMinute
	quota := meanCost * callsAMinute
	w.describe("%.0f tokens a minute, %s", quota, h)
	w.newHandler = func() handler {
		take := bucketOf(quota, quota/60)
		return func(a attempt) reply {
			d, r := take(a.at, meanCost*(0.1+1.8*draw(drawCost, a.call, 0))), w.succeed(a)
			if !d.admitted {
				r = reply{status: http.StatusTooManyRequests, retryAfter: h.retryAfter(d)}
			}
			if h == quotaHint {
				r.header = http.Header{}
				r.header.Set("X-RateLimit-Remaining-Tokens", fmt.Sprint(int(d.remaining)))
				r.header.Set("X-RateLimit-Reset-Tokens", d.fullIn.Round(time.Millisecond).String())
			}
			return r
		}
	}
}

// Demand is half the limit. Every 30 s a surge brings 2 to 6 s of the limit more than the limit allows.
func surgeWorld(w *world) {
	w.drawService(2, 30)
	w.service.deadline = oneOf(w, 15*sec, 30*sec)
	usual := w.service.rate
	limit, length := 2*usual, w.between(0.2, 4)
	peak := limit + limit*w.between(2, 6)/length
	w.service.rateAt = func(at time.Duration) float64 {
		if into := at%(30*sec) - 10*sec; into > 0 && into < seconds(length) {
			return peak
		}
		return usual
	}
	w.describe("surges of %.3g/s for %.2g s", peak, length)
	w.limitByBucket(http.StatusTooManyRequests, oneOf(w, noHint, fixedHint, trueHint), limit, limit)
}

func impatientWorld(w *world) {
	w.drawService(5, 100)
	w.service.deadline, w.latency = 30*sec, seconds(w.between(0.05, 3))
	run := int(w.between(3, 20))
	w.hurried = func(id int) bool { return id%100 < run }
	w.describe("the first %d of each 100 calls give up early", run)
	w.serve(w.succeed)
}

func excessWorld(w *world) {
	w.drawService(4, 40)
	w.service.length, w.steadyState = 4*time.Minute, true
	rate := w.service.rate / w.between(1.3, 4)
	status := oneOf(w, http.StatusTooManyRequests, http.StatusTooManyRequests, http.StatusServiceUnavailable)
	w.limitByBucket(status, oneOf(w, noHint, fixedHint), max(rate, 2), rate)
}

// One of eight tenants makes 20 to 80% of the calls, and 2 to 10 times what it may.
func tenantWorld(w *world) {
	w.drawService(10, 60)
	w.steadyState = true
	share, namedIn := w.between(0.2, 0.8), oneOf(w, "Authorization", "X-Tenant", "the path")
	rate := share * w.service.rate / w.between(2, 10)
	greedy := func(id int) bool { return draw(drawRoute, id, 0) < share }
	w.describe("a tenant named in %s makes %.0f%% of the calls and is allowed %.3g/s", namedIn, 100*share, rate)
	w.prepare = func(id int, r *http.Request) {
		account := fmt.Sprint(4001 + id%7)
		if greedy(id) {
			account = "4000"
		}
		if namedIn == "the path" {
			r.URL.Path = "/accounts/" + account + "/invoices"
		} else {
			r.Header.Set(namedIn, account)
		}
	}
	w.newHandler = func() handler {
		limit := bucketOf(max(rate, 2), rate)
		return func(a attempt) reply {
			if greedy(a.call) && !limit.admits(a.at) {
				return tooMany
			}
			return w.succeed(a)
		}
	}
}

// The requests that always fail have routes of their own, or are records among the others.
func poisonWorld(w *world) {
	w.drawServiceOrPool()
	share, noise := w.between(0.05, 0.7), oneOf(w, 0, 0.05)
	badPaths := []string{"/reports/sales", "/reports/stock", "/reports/staff"}[:oneOf(w, 0, 1, 3)]
	poisoned := func(id int) bool { return draw(drawRoute, id, 0) < share }
	w.describe("%.0f%% of calls always get 500, on paths %v; %.0f%% of other attempts get 503", 100*share, badPaths, 100*noise)
	w.prepare = func(id int, r *http.Request) {
		r.URL.Path = fmt.Sprint("/records/", id)
		if len(badPaths) > 0 && poisoned(id) {
			r.URL.Path = badPaths[id%len(badPaths)]
		}
	}
	w.serve(func(a attempt) reply {
		switch {
		case poisoned(a.call):
			return serverError
		case a.chance(noise):
			return unavailable
		}
		return w.succeed(a)
	})
}
