package steady_test

import (
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/steady/steady"
)

func TestNoBudgetRetriesAHostThatMostlyFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		luck := rand.New(rand.NewPCG(1, 2))
		r := newRig(t, baseFunc(func(*http.Request) (*http.Response, error) {
			mu.Lock()
			defer mu.Unlock()
			if luck.Float64() < 0.7 {
				return newResponse(503), nil
			}
			return newResponse(200), nil
		}), steady.Policy{Retry: steady.Retry{Budget: steady.Off}, Breaker: steady.Breaker{Failures: steady.Off}})
		assert.Greater(t, offer(t, []*rig{r}, 100, 30, 10*time.Second), 2100, "six attempts give 88% of 3,000, and one 30%")
	})
}
