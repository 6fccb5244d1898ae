package bench

import (
	"fmt"
	"net/http"
	"time"

	"github.com/steady/steady"
)

// A remedy is a setting of steady that is meant to avoid a weak spot.
type remedy struct {
	text string // as the docs give it
	steady.Config
}

func policy(text string, p steady.Policy) remedy { return remedy{text, steady.Config{Default: p}} }

func knownRate(rate float64) remedy {
	return policy(fmt.Sprintf("`Limit.Rate: %g`", rate), steady.Policy{Limit: steady.Limit{Rate: rate}})
}

func tenant(r *http.Request) string { return r.Header.Get("X-Tenant") }

var (
	noPacing    = policy("`Limit.Rate: Off`", steady.Policy{Limit: steady.Limit{Rate: steady.Off}})
	noHold      = policy("`Breaker.Hold: Off`", steady.Policy{Breaker: steady.Breaker{Hold: steady.Off}})
	noRetries   = policy("`Retry.Attempts: 1`", steady.Policy{Retry: steady.Retry{Attempts: 1}})
	moreRetries = policy("`Retry.Attempts: 10`", steady.Policy{Retry: steady.Retry{Attempts: 10}})
	timeLimit   = policy("`Timeout.Attempt: 1s`", steady.Policy{Timeout: steady.Timeout{Attempt: sec}})
	hairTrigger = policy("`Breaker.Failures: 1`, `Cooldown: 5s`", steady.Policy{Breaker: steady.Breaker{Failures: 1, Cooldown: 5 * sec}})
	noRestraint = policy("`Retry.Budget: Off`, `Breaker.Failures: Off`", steady.Policy{
		Retry: steady.Retry{Budget: steady.Off}, Breaker: steady.Breaker{Failures: steady.Off},
	})
	longHold = policy("`Breaker.Hold: 1m`, `Retry.Budget: Off`", steady.Policy{
		Breaker: steady.Breaker{Hold: time.Minute}, Retry: steady.Retry{Budget: steady.Off},
	})
	byTenant = remedy{"`Partition` by tenant", steady.Config{Partition: tenant}}
)

// remedies has the text of the remedy that each weak spot was run with.
var remedies = map[string]string{}
