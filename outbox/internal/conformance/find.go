package conformance

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/outbox"
)

// find collects the ids that match f, a few to a page.
func (r *rig) find(f outbox.Filter) (ids []string) {
	r.Helper()
	for cursor := ""; ; {
		page, err := r.box.Find(r.Context(), f, cursor, 7)
		require.NoError(r, err)
		for _, e := range page.Entries {
			ids = append(ids, e.ID)
		}
		if cursor = page.Next; cursor == "" {
			return ids
		}
		require.Len(r, page.Entries, 7)
	}
}

func matches(f outbox.Filter, e outbox.Entry) bool {
	return (f.Status == 0 || f.Status == e.Status) && (f.Host == "" || strings.EqualFold(f.Host, e.Host)) &&
		(f.Label == "" || f.Label == e.Label) && e.CreatedAt.After(f.CreatedAfter) &&
		(f.CreatedBefore.IsZero() || e.CreatedAt.Before(f.CreatedBefore))
}

// mixture stores entries of three hosts and three labels, of which some have failed and two are in flight.
func (r *rig) mixture() (entries []outbox.Entry) {
	s := r.server(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/hang" {
			Hang(w, req)
		}
		obey(w, req)
	})
	r.open(outbox.Config{Client: Redirect(s), Retry: slow, Timeout: time.Hour})
	for i := range 150 {
		url, body := []string{"http://a.test", "http://a.test:81", "http://b.test"}[i%3], []string{"400", "425"}[i%2]
		if i == 20 || i == 140 {
			url += "/hang"
		}
		entries = append(entries, r.enqueueWith(Post(url, body), outbox.Options{Label: []string{"", "x", "xy", "x", "x"}[i%5]}))
	}
	r.deliver()
	for range 148 {
		r.outcome()
	}
	s.Await(r.T, 150)
	for i, e := range entries {
		entries[i] = r.get(e.ID)
	}
	return entries
}

var findTests = map[string]func(*rig){
	"Find, Count and Stats agree with the entries": func(r *rig) {
		entries := r.mixture()
		assert.Equal(r, outbox.Stats{
			Pending: 75, Processing: 2, Failed: 73, Oldest: entries[1].CreatedAt, OldestFailed: entries[0].CreatedAt,
		}, r.stats())
		for status := range outbox.Failed + 1 {
			for _, host := range []string{"", "A.test", "b.test", "none.test"} {
				for _, label := range []string{"", "x", "xy"} {
					for _, span := range [][2]time.Time{{}, {entries[30].CreatedAt, entries[141].CreatedAt}} {
						f := outbox.Filter{Status: status, Host: host, Label: label, CreatedAfter: span[0], CreatedBefore: span[1]}
						var want []string
						for _, e := range entries {
							if matches(f, e) {
								want = append(want, e.ID)
							}
						}
						require.Equal(r, want, r.find(f), "%+v", f)
						n, err := r.box.Count(r.Context(), f)
						require.NoError(r, err)
						require.Len(r, want, n, "%+v", f)
					}
				}
			}
		}
	},

	"ReplayAll and DeleteAll change what matches, and nothing else": func(r *rig) {
		s, ctx := r.server(Answer(400)), r.Context()
		r.open(outbox.Config{})
		for i := range 600 {
			r.enqueueWith(Post(s.URL, ""), outbox.Options{Label: fmt.Sprint(min(i%3, 1))})
		}
		r.drain()
		waiting := r.enqueueWith(Post(s.URL, ""), outbox.Options{Label: "1", NotBefore: time.Now().Add(time.Hour)})
		n, err := r.box.ReplayAll(ctx, outbox.Filter{Status: outbox.Failed, Label: "1"})
		require.NoError(r, err)
		assert.Equal(r, []int{400, 401, 200}, []int{n, r.stats().Pending, r.stats().Failed})
		assert.Equal(r, waiting, r.get(waiting.ID))

		n, err = r.box.DeleteAll(ctx, outbox.Filter{Label: "1", CreatedBefore: waiting.CreatedAt})
		require.NoError(r, err)
		assert.Equal(r, []int{400, 1, 200}, []int{n, r.stats().Pending, r.stats().Failed})
		n, err = r.box.DeleteAll(ctx, outbox.Filter{})
		require.NoError(r, err)
		assert.Equal(r, 201, n)
		assert.Zero(r, r.stats())
	},

	"the counts and the groups stay right through any changes": func(r *rig) {
		random, ctx := rand.New(rand.NewPCG(5, 6)), r.Context()
		s := r.server(obey)
		cfg := outbox.Config{Retry: slow, OnOutcome: func(context.Context, outbox.Outcome) {}}
		r.open(cfg)
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		for range 25 {
			for range random.IntN(40) {
				opts := outbox.Options{Group: pick("", "", "g", "h"), Label: pick("", "a", "b")}
				if random.IntN(10) == 0 {
					opts.Expires = time.Now().Add(-time.Hour)
				}
				r.enqueueWith(Post(s.URL, pick("200", "200", "400", "425")), opts)
			}
			var err error
			switch f := (outbox.Filter{Status: outbox.Status(random.IntN(4)), Label: pick("", "a", "b", "b")}); random.IntN(4) {
			case 0:
				_, err = r.box.DeleteAll(ctx, f)
			case 1:
				_, err = r.box.ReplayAll(ctx, f)
			case 2:
				r.open(cfg)
			}
			require.NoError(r, err)
			r.drain()

			counts, first := map[outbox.Status]int{}, map[string]string{}
			for _, e := range r.list(0) {
				counts[e.Status]++
				require.Equal(r, first[e.Group], e.Behind)
				if e.Group != "" && e.Behind == "" {
					first[e.Group] = e.ID
				}
				require.False(r, e.Status == outbox.Pending && e.Behind == "" && e.Attempts == 0, "entry %s was passed over", e.ID)
			}
			stats := r.stats()
			require.Equal(r, []int{counts[outbox.Pending], 0, counts[outbox.Failed]}, []int{stats.Pending, stats.Processing, stats.Failed})
		}
	},

	"a bad search is refused": func(r *rig) {
		r.open(outbox.Config{})
		find := func(f outbox.Filter, cursor string, size int) error {
			_, err := r.box.Find(r.Context(), f, cursor, size)
			return err
		}
		assert.ErrorContains(r, find(outbox.Filter{Status: -1}, "", 0), "Status(-1)")
		assert.ErrorContains(r, find(outbox.Filter{Label: "\x00"}, "", 0), "NUL")
		assert.ErrorContains(r, find(outbox.Filter{}, "", 1001), "1001")
		for _, cursor := range []string{"7", "x.1", "-1.1", "9223372036854775807.1"} {
			assert.ErrorContains(r, find(outbox.Filter{}, cursor, 0), "cursor")
		}
		assert.NoError(r, find(outbox.Filter{Label: "'; --", Host: "%"}, "", 0))
	},

	"limited access creates nothing, sends nothing, and needs no keys": func(r *rig) {
		for _, access := range []outbox.Access{outbox.ReadOnly, outbox.Manage, outbox.ReadOnly} {
			_, err := r.engine.Open(r.place, outbox.Config{Access: access})
			require.ErrorIs(r, err, fs.ErrNotExist)
		}
		s, ctx := r.server(Answer(400)), r.Context()
		r.open(outbox.Config{SealKeys: [][]byte{keyA}})
		e := r.enqueueWith(Post(s.URL, "x"), outbox.Options{Label: "acme"})
		r.drain()
		want := r.get(e.ID)
		want.Method, want.URL = "", ""
		before := r.stored()

		for _, access := range []outbox.Access{outbox.ReadOnly, outbox.Manage} {
			r.open(outbox.Config{Access: access})
			assert.Equal(r, []outbox.Entry{want}, r.list(outbox.Failed))
			assert.Len(r, r.history(e.ID), 1)
			_, enqueueErr := r.box.Enqueue(Post(s.URL, "x"))
			_, _, sendErr := r.box.Send(Post(s.URL, "x"), outbox.Options{})
			refusals := []error{enqueueErr, sendErr, r.box.Run(ctx), r.box.Drain(ctx)}
			if access == outbox.ReadOnly {
				_, allErr := r.box.DeleteAll(ctx, outbox.Filter{})
				refusals = append(refusals, allErr, r.box.Replay(ctx, e.ID), r.box.Delete(ctx, e.ID))
				assert.Equal(r, before, r.stored())
			}
			for _, err := range refusals {
				assert.ErrorIs(r, err, outbox.ErrReadOnly)
			}
		}
		require.NoError(r, r.box.Replay(ctx, e.ID))
		assert.Empty(r, r.get(e.ID).Reason, "its keys are not this reader's concern")
		require.NoError(r, r.box.Delete(ctx, e.ID))
		assert.Len(r, s.Hits(), 1)
	},
}
