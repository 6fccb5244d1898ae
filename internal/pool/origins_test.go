package pool

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/internal/host"
)

// A walk is one call's way through some origins.
type walk struct {
	*Origins
	call host.Call
}

func newWalk(names ...string) *walk {
	w, table, settings := new(walk), new(host.Table), &host.Settings{Stale: new(atomic.Bool)}
	w.call.Caller.Request = httptest.NewRequest(http.MethodGet, "/", nil)
	var targets []host.Target
	for _, name := range names {
		targets = append(targets, host.Target{Host: table.Get(&host.Key{Scheme: "http", Host: name}, w.call.Caller.Request), Settings: settings})
	}
	w.Origins, w.call.Target = NewOrigins(targets), targets[0]
	return w
}

func (w *walk) next(t *testing.T) string {
	var permit host.Permit
	require.Zero(t, w.Admit(&w.call, &permit))
	w.call.Return(&permit)
	return w.call.Host.Origin.Name
}

func TestUntriedOriginsComeFirstWithNoWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWalk("a", "b", "a", "c")
		for _, want := range []string{"a", "b"} {
			assert.Equal(t, want, w.next(t))
			wait, elsewhere, untried := w.Leave(&w.call, Failure{Backoff: time.Second})
			assert.True(t, wait == 0 && elsewhere && untried)
		}
		assert.Equal(t, "c", w.next(t))
		wait, _, untried := w.Leave(&w.call, Failure{Backoff: time.Second})
		assert.True(t, wait == time.Second && !untried)
		assert.Equal(t, "a", w.next(t))
		w.Stay()
		assert.Equal(t, "a", w.next(t))
	})
}

func TestOneOriginsHintOrLossDoesNotBindAnother(t *testing.T) {
	for _, f := range []Failure{{Hint: time.Hour}, {Out: true}} {
		synctest.Test(t, func(t *testing.T) {
			w := newWalk("a", "b")
			w.next(t)
			w.Leave(&w.call, f)
			assert.Equal(t, "b", w.next(t))
			assert.Equal(t, !f.Out, w.OpenElsewhere(&w.call))
			wait, elsewhere, _ := w.Leave(&w.call, Failure{Backoff: time.Second})
			assert.True(t, wait == time.Second && !elsewhere)
			assert.Equal(t, "b", w.next(t))
		})
	}
}
