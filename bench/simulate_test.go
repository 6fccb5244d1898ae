package bench

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/bench/internal/report"
)

// seed is that of the simulations that are running. It changes only between them.
var seed uint64 = 1

// An entry is one subject under one setting.
type entry struct {
	subject
	setting
}

// A cell is an entry at work inside its own synctest bubble.
type cell struct {
	*report.Row
	t   *testing.T
	sub subject
	cfg config
}

// client makes a fresh instance of the subject.
func (c *cell) client(base http.RoundTripper) http.RoundTripper {
	rt := c.sub.New(base, c.cfg)
	c.cfg.Seed += 1 << 32
	return rt
}

// fleet spreads calls at random over n instances.
func (c *cell) fleet(base http.RoundTripper, n int) caller {
	clients := make([]caller, n)
	for i := range clients {
		clients[i] = get(c.client(base))
	}
	return anyOf(clients)
}

// simulate runs f for each subject and setting.
func simulate(t *testing.T, measure string, settings []setting, f func(*cell)) {
	var entries []entry
	for _, set := range settings {
		for _, sub := range selected(t) {
			entries = append(entries, entry{sub, set})
		}
	}
	simulateEach(t, measure, entries, f)
}

// simulateEach runs f for each entry and seed, and publishes a table for each
// seed. Later seeds leave out the peers' tuned settings, which only the first
// table shows, to keep a full run short.
func simulateEach(t *testing.T, measure string, entries []entry, f func(*cell)) {
	for i := range seeds {
		seed = seeds[i]
		if i == 1 {
			entries = slices.DeleteFunc(entries, func(e entry) bool {
				return e.Name != ours.Name && !e.Defaults && !e.Hedge
			})
		}
		publish(t, measure, inBubbles(t, entries, f))
	}
	seed = seeds[0]
}

// inBubbles runs f in virtual time for each entry.
func inBubbles(t *testing.T, entries []entry, f func(*cell)) []*report.Row {
	var rows []*report.Row
	t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
		for _, e := range entries {
			r := &report.Row{Subject: e.Name, Setting: e.name}
			rows = append(rows, r)
			e.Seed = seed
			t.Run(e.Name+","+e.name, func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) {
					f(&cell{r, t, e.subject, e.config})
					time.Sleep(time.Minute) // let abandoned attempts end
				})
			})
		}
	})
	return rows
}
