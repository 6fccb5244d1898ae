package bench

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/steady/steady/bench/internal/plot"
	"github.com/steady/steady/bench/internal/report"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPlots(t *testing.T) {
	subjects := []subject{bare, retryable, retryableBreaker, ours}
	if len(selected(t)) < len(everyone) || *docs == "" {
		t.Skip("the plots need -docs and every subject")
	}
	for _, k := range []struct {
		name   string
		set    setting
		figure plot.Figure
		run    func(*cell)
	}{
		{"outage", defaults, plot.Figure{
			Title: "Outage: the server answers 503 for 60 s (shaded)", Seconds: 150, From: 10, To: 70, MaxLoad: 1000,
		}, func(c *cell) { outage(c, 60*sec) }},
		{"overload", defaults.withTimeout("defaults", sec), plot.Figure{
			Title:   "Overload: the server's capacity (dashed) falls to 30% for 10 s (shaded)",
			Seconds: 140, From: 10, To: 20, MaxLoad: 1000, Capacity: capacity,
		}, func(c *cell) { overload(c, "", 20) }},
		{"ratelimit", defaults, plot.Figure{
			Title:   "Rate limit: 200 workers do 2,000 jobs at 50 requests a second (dashed)",
			Seconds: 50, MaxLoad: 400, Capacity: 50,
		}, func(c *cell) { rateLimit(c, "", tokenBucket, 50, batch{workers: 200, jobs: 2000, redo: true}) }},
	} {
		t.Run(k.name, func(t *testing.T) {
			lines, entries := make([]timeline, len(subjects)), make([]entry, len(subjects))
			for i, s := range subjects {
				entries[i] = entry{lines[i].watch(s), k.set}
			}
			if slices.ContainsFunc(inBubbles(t, entries, k.run), (*report.Row).Empty) {
				t.Skip("a subject did not run")
			}
			for i, s := range subjects {
				k.figure.Columns = append(k.figure.Columns, lines[i].column(s))
			}
			writePlot(t, k.name, k.figure.SVG())
		})
	}
}

func writePlot(t *testing.T, name string, svg []byte) {
	if *docs == "" {
		return
	}
	path := filepath.Join(*docs, name+".svg")
	require.NoError(t, os.WriteFile(path, svg, 0o644))
	fmt.Println("wrote", path)
}

func surveyFigure(trials []trial) plot.Survey {
	figure := plot.Survey{Title: fmt.Sprintf("%d random worlds in simulation, each client on its defaults", len(trials))}
	for _, f := range families {
		figure.Families = append(figure.Families, f.label)
	}
	for _, sub := range surveyed {
		all := summarise(trials, allFamilies, sub.Name)
		drawn := plot.Subject{Name: sub.Name, BeatenPct: 100 * ratio(all.beaten, all.worlds), Harmed: all.harmed}
		for _, f := range families {
			s := summarise(trials, f.name, sub.Name)
			drawn.Success, drawn.Requests = append(drawn.Success, s.okPct), append(drawn.Requests, s.requests)
		}
		figure.Subjects = append(figure.Subjects, drawn)
	}
	return figure
}

// A timeline counts, for each second, the requests that reach the server and
// the calls that start.
type timeline struct {
	mu      sync.Mutex
	start   time.Time
	seconds []tally
}

type tally struct{ requests, calls, ok int }

func (l *timeline) count(at time.Time, add func(*tally)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := int(at.Sub(l.start) / sec)
	for len(l.seconds) <= i {
		l.seconds = append(l.seconds, tally{})
	}
	add(&l.seconds[i])
}

// watch returns s with a counter on each side of it.
func (l *timeline) watch(s subject) subject {
	return subject{s.Name, func(base http.RoundTripper, c config) http.RoundTripper {
		l.start = time.Now() // all instances are made before the first call
		rt := s.New(roundTripFunc(func(r *http.Request) (*http.Response, error) {
			l.count(time.Now(), func(n *tally) { n.requests++ })
			return base.RoundTrip(r)
		}), c)
		return roundTripFunc(func(r *http.Request) (*http.Response, error) {
			start := time.Now()
			resp, err := rt.RoundTrip(r)
			l.count(start, func(n *tally) {
				n.calls++
				if err == nil && resp.StatusCode == http.StatusOK {
					n.ok++
				}
			})
			return resp, err
		})
	}}
}

func (l *timeline) column(s subject) plot.Column {
	col := plot.Column{Name: s.Name, Highlight: s.Name == ours.Name}
	requests, failed := 0, 0
	for _, n := range l.seconds {
		col.Load = append(col.Load, float64(n.requests))
		col.Success = append(col.Success, 100*ratio(n.ok, n.calls))
		requests, failed = requests+n.requests, failed+n.calls-n.ok
	}
	col.LoadNote, col.SuccessNote = fmt.Sprint(requests, " in all"), fmt.Sprint(failed, " failed")
	return col
}

// One short simulation, so that the harness cannot rot between runs of the measures.
func TestTimelineOfABlip(t *testing.T) {
	var l timeline
	hits := 0
	inBubbles(t, []entry{{l.watch(bare), defaults}}, func(c *cell) {
		cs := openLoop(100, 4*sec, get(c.client(down(sec, 2*sec, &hits))))
		assert.Equal(c.t, hits, cs.failed())
	})
	col := l.column(bare)
	assert.Equal(t, []float64{100, 0, 100}, col.Success[:3])
	assert.Equal(t, float64(hits), col.Load[1])
	assert.Equal(t, "400 in all", col.LoadNote)
}
