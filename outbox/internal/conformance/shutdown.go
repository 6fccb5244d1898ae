package conformance

import (
	"context"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady/outbox"
)

var shutdownTests = map[string]func(*rig){
	"Close ends Run and Drain, and keeps every entry": func(r *rig) {
		r.open(outbox.Config{})
		ended := make(chan error)
		for _, deliver := range []func(context.Context) error{r.box.Drain, r.box.Run} {
			s := r.server(Hang)
			for range 20 {
				r.enqueue(Post(s.URL, "x"))
			}
			go func() { ended <- deliver(r.Context()) }()
			s.Await(r.T, 8)
		}
		closed := r.box
		r.open(outbox.Config{})
		assert.ErrorIs(r, Receive(r.T, ended), outbox.ErrClosed)
		assert.ErrorIs(r, Receive(r.T, ended), outbox.ErrClosed)
		assert.Len(r, r.list(outbox.Pending), 40)
		assert.Zero(r, spent(r.list(0)))

		ctx := r.Context()
		_, enqueueErr := closed.Enqueue(Post(nowhere, ""))
		_, getErr := closed.Get(ctx, "1")
		_, _, sendErr := closed.Send(Post(nowhere, ""), outbox.Options{})
		_, statsErr := closed.Stats(ctx)
		for _, err := range []error{
			enqueueErr, getErr, sendErr, statsErr, closed.Run(ctx), closed.Drain(ctx),
			closed.Replay(ctx, "1"), closed.Delete(ctx, "1"), listError(ctx, closed, 0),
		} {
			assert.ErrorIs(r, err, outbox.ErrClosed)
		}
	},

	"an ended context sends nothing": func(r *rig) {
		s := r.server()
		r.open(outbox.Config{})
		r.enqueue(Post(s.URL, "x"))
		ctx, cancel := context.WithCancel(r.Context())
		cancel()
		assert.NoError(r, r.box.Run(ctx))
		assert.ErrorIs(r, r.box.Drain(ctx), context.Canceled)
		assert.Empty(r, s.Hits())
	},

	"a 409 is final after a clean restart": func(r *rig) {
		r.open(outbox.Config{})
		r.enqueue(Post(r.server().URL, "x"))
		r.drain()
		e := r.enqueue(Post(r.server(Answer(409)).URL, "x"))
		r.open(outbox.Config{})
		r.drain()
		assert.Equal(r, outbox.Failed, r.get(e.ID).Status)
	},

	"a crash spends no attempt, and a 409 after it is not final": func(r *rig) {
		for _, way := range []string{"run", "drain"} {
			r.sub(way, func(r *rig) {
				s := r.server(Hang, Answer(409), Answer(200))
				r.open(outbox.Config{})
				e := r.enqueue(Post(s.URL, "x"))
				require.NoError(r, r.box.Close())
				w := startWorker(r.T, way, r.place, "", "")
				s.Await(r.T, 1)
				w.kill()
				r.engine.Lapse(r.T, r.place)
				r.expectResumed(e.ID)
			})
		}
		r.sub("send", func(r *rig) {
			s := r.server(Hang, Answer(409), Answer(200))
			w := startWorker(r.T, "send", r.place, "", s.URL)
			s.Await(r.T, 1)
			w.kill()
			r.engine.Lapse(r.T, r.place)
			r.expectResumed("1")
			assert.Equal(r, s.Hits()[0], s.Hits()[2])
		})
	},
}
