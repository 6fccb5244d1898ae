package conformance

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox"
)

// groupTests run twice: under Run, and under Drain.
var groupTests = map[string]func(*rig){
	"groups keep their order through retries, across hosts and workers": func(r *rig) {
		const groups, each = 6, 25
		var (
			mu       sync.Mutex
			requests int
			next     [groups]int
			busy     [groups]atomic.Bool
		)
		handler := func(w http.ResponseWriter, req *http.Request) {
			var group, position int
			_, _ = fmt.Fscan(req.Body, &group, &position)
			assert.False(r, busy[group].Swap(true), "two of a group at once")
			defer busy[group].Store(false)
			mu.Lock()
			defer mu.Unlock()
			assert.Equal(r, next[group], position)
			if requests++; requests%5 == 0 {
				w.WriteHeader(http.StatusTooEarly)
			} else {
				next[group]++
			}
		}
		urls := []string{r.server(handler).URL, r.server(handler).URL}
		r.open(outbox.Config{Retry: steady.Retry{Attempts: 100, BaseDelay: time.Millisecond, MaxDelay: time.Millisecond}})
		r.deliver()
		r.deliver()
		var wg sync.WaitGroup
		for group := range groups {
			wg.Go(func() {
				for i := range each {
					_, err := r.box.EnqueueWith(Post(urls[i%2], fmt.Sprint(group, i)), outbox.Options{Group: fmt.Sprint("g", group), Label: fmt.Sprint(i % 3)})
					assert.NoError(r, err)
				}
			})
		}
		wg.Wait()
		for range groups * each {
			require.True(r, r.final().Delivered)
		}
		assert.Empty(r, r.list(0))
	},

	"a failed entry holds up its own group until it is replayed or deleted": func(r *rig) {
		var mended atomic.Bool
		s := r.server(func(w http.ResponseWriter, req *http.Request) {
			if !mended.Load() {
				obey(w, req)
			}
		})
		r.open(outbox.Config{})
		var heads, tails []outbox.Entry
		for _, group := range []string{"a", "ab"} {
			heads = append(heads, r.enqueueWith(Post(s.URL, "400 "+group), outbox.Options{Group: group}))
			middle := r.enqueueWith(Post(s.URL, "deleted"), outbox.Options{Group: group})
			tails = append(tails, r.enqueueWith(Post(s.URL, "tail "+group), outbox.Options{Group: group}))
			require.NoError(r, r.box.Delete(r.Context(), middle.ID))
		}
		assert.Equal(r, "behind entry "+heads[0].ID+" of its group", tails[0].Reason)
		r.enqueueWith(Post(s.URL, "free"), outbox.Options{Group: "c"})
		stop := r.deliver()
		for range 3 {
			r.outcome()
		}
		require.NoError(r, r.box.Replay(r.Context(), tails[0].ID), "which does not let it pass")
		stop()

		r.open(outbox.Config{})
		r.drain()
		assert.ElementsMatch(r, []string{"400 a", "400 ab", "free"}, s.Bodies())
		tail := r.get(tails[1].ID)
		assert.Equal(r, []any{outbox.Pending, "ab", heads[1].ID}, []any{tail.Status, tail.Group, tail.Behind})
		assert.Contains(r, tail.Reason, "which has failed")

		mended.Store(true)
		r.deliver()
		require.NoError(r, r.box.Replay(r.Context(), heads[0].ID))
		s.Await(r.T, 5)
		require.NoError(r, r.box.Delete(r.Context(), heads[1].ID))
		s.Await(r.T, 1)
		assert.Equal(r, []string{"400 a", "tail a", "tail ab"}, s.Bodies()[3:])
	},

	"a long group that waits holds up no other entry": func(r *rig) {
		s := r.server(obey)
		r.open(outbox.Config{Retry: slow, Concurrency: 1})
		for range 100 {
			r.enqueueWith(Post(s.URL, "425"), outbox.Options{Group: "stuck"})
		}
		r.enqueueWith(Post(s.URL, "other"), outbox.Options{Group: "other"})
		r.deliver()
		assert.True(r, r.final().Delivered)
		assert.Equal(r, []string{"425", "other"}, s.Bodies())
	},
}

// timeTests run twice: under Run, and under Drain.
var timeTests = map[string]func(*rig){
	"NotBefore is waited for": func(r *rig) {
		soon, far := time.Now().Add(200*time.Millisecond).Truncate(time.Microsecond), time.Now().Add(time.Hour).Truncate(time.Second)
		s := r.server(func(http.ResponseWriter, *http.Request) { assert.False(r, time.Now().Before(soon)) })
		r.open(outbox.Config{})
		r.deliver()
		later := r.enqueueWith(Post(s.URL, "far"), outbox.Options{NotBefore: far})
		r.enqueueWith(Post(s.URL, "soon"), outbox.Options{NotBefore: soon})
		r.outcome()
		assert.Equal(r, []string{"soon"}, s.Bodies())
		assert.WithinDuration(r, far, r.get(later.ID).NextAttempt, time.Second)
	},

	"an entry expires, wherever it waits": func(r *rig) {
		s := r.server()
		r.open(outbox.Config{})
		head := r.enqueueWith(Post(s.URL, "head"), outbox.Options{Group: "g", NotBefore: time.Now().Add(time.Hour)})
		soon := time.Now().Add(100 * time.Millisecond).Truncate(time.Microsecond)
		behind := r.enqueueWith(Post(s.URL, "behind"), outbox.Options{Group: "g", Expires: soon})
		assert.True(r, soon.Equal(behind.Expires))
		r.deliver()
		past := r.enqueueWith(Post(s.URL, "past"), outbox.Options{Expires: time.Now().Add(-time.Hour)})
		for range 2 {
			o := r.outcome()
			assert.ErrorIs(r, o.Err, outbox.ErrExpired)
			assert.Equal(r, []any{outbox.Failed, "expired", 0, "POST"}, []any{o.Entry.Status, o.Entry.Reason, o.Entry.Attempts, o.Entry.Method})
		}
		assert.Empty(r, s.Hits())

		for _, e := range []outbox.Entry{behind, past} {
			require.NoError(r, r.box.Replay(r.Context(), e.ID))
		}
		assert.True(r, r.outcome().Delivered)
		require.NoError(r, r.box.Delete(r.Context(), head.ID))
		assert.True(r, r.outcome().Delivered)
		assert.Equal(r, []string{"past", "behind"}, s.Bodies())
	},

	"RetryFor ends by age, and Replay starts the age again": func(r *rig) {
		const age = 300 * time.Millisecond
		r.open(outbox.Config{Retry: steady.Retry{BaseDelay: time.Hour, Jitter: steady.NoJitter}, RetryFor: age})
		e := r.enqueue(Post(r.server(Answer(425)).URL, "x"))
		for range 2 {
			start, stop := time.Now(), r.deliver()
			failed := r.final().Entry
			stop()
			assert.Equal(r, outbox.Failed, failed.Status)
			assert.GreaterOrEqual(r, failed.Attempts, 2, "the last attempt is brought forward to the end of the time")
			assert.Greater(r, time.Since(start), age/2)
			require.NoError(r, r.box.Replay(r.Context(), e.ID))
		}
	},

	"KeepFailed removes only old failures": func(r *rig) {
		s := r.server(obey)
		r.open(outbox.Config{Retry: slow, KeepFailed: time.Hour})
		r.enqueueWith(Post(s.URL, "400"), outbox.Options{Group: "g"})
		r.enqueueWith(Post(s.URL, "next"), outbox.Options{Group: "g"})
		waiting := r.enqueue(Post(s.URL, "425"))
		r.drain()
		r.drain()
		assert.Len(r, r.list(0), 3)
		r.open(outbox.Config{KeepFailed: time.Nanosecond})
		r.deliver()
		assert.True(r, r.outcome().Delivered)
		assert.Equal(r, []outbox.Entry{r.get(waiting.ID)}, r.list(0))
	},
}
