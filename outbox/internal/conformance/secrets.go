package conformance

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox"
)

const secret = "hunter2hunter2"

var keyA, keyB = bytes.Repeat([]byte("a"), 32), bytes.Repeat([]byte("b"), 16)

func (r *rig) stored() string {
	require.NoError(r, r.box.Close())
	return string(r.engine.Dump(r.T, r.place))
}

var secretTests = map[string]func(*rig){
	"a credential is refused": func(r *rig) {
		r.open(outbox.Config{})
		requests := []*http.Request{Post("http://me:"+secret+"@api.test", ""), Post("http://"+secret+"@api.test", "")}
		for _, name := range []string{
			"Authorization", "authorization", "Proxy-Authorization", "Cookie", "X-Api-Key", "X-Amz-Security-Token",
			"Ocp-Apim-Subscription-Key", "Cf-Access-Client-Secret", "X-Password",
		} {
			requests = append(requests, Post(nowhere, "", name, secret))
		}
		for _, req := range requests {
			_, err := r.box.Enqueue(req)
			require.ErrorIs(r, err, outbox.ErrCredential)
			assert.Regexp(r, "Config.Client.*Config.SealKeys", err.Error())
			assert.NotContains(r, err.Error(), secret)
		}
		assert.Empty(r, r.list(0))
	},

	"a credential added at delivery is not stored, even in a reason": func(r *rig) {
		r.open(outbox.Config{Retry: steady.Retry{Attempts: 1}, Client: failingClient(fmt.Errorf("token %s was refused", secret))})
		e := r.enqueue(Post(nowhere, "visible body"))
		r.drain()
		assert.Equal(r, "no response (*errors.errorString)", r.get(e.ID).Reason)
		assert.NotContains(r, r.stored(), secret)
		assert.Contains(r, r.stored(), "visible body", "or the dump proves nothing")
	},

	"a sealed entry shows only its host and key": func(r *rig) {
		s := r.server(drop, Answer(200))
		r.open(outbox.Config{SealKeys: [][]byte{keyA}, Retry: slow})
		request := func(body string) *http.Request {
			url := strings.Replace(s.URL, "//", "//me:"+secret+"@", 1) + "/" + secret + "?token=" + secret
			return Post(url, body, "Cookie", secret, "Idempotency-Key", "k")
		}
		e := r.enqueue(request(secret))
		r.drain()
		o := r.outcome()
		assert.NotContains(r, fmt.Sprint(o.Err, o.Entry, r.get(e.ID)), secret)
		assert.Equal(r, s.URL, e.URL)
		assert.NotContains(r, r.stored(), secret)

		r.open(outbox.Config{SealKeys: [][]byte{keyB, keyA}})
		assert.Equal(r, e.ID, r.enqueue(request(secret)).ID)
		_, err := r.box.Enqueue(request("other"))
		assert.ErrorIs(r, err, outbox.ErrKeyConflict)
		require.NoError(r, r.box.Replay(r.Context(), e.ID))
		r.drain()
		hit := s.Hits()[1]
		_, password, _ := (&http.Request{Header: hit.Header}).BasicAuth()
		assert.Equal(r, []string{secret, secret, secret}, []string{hit.Body, hit.Header.Get("Cookie"), password})
	},

	"a wrong or missing sealing key loses nothing": func(r *rig) {
		s := r.server()
		r.open(outbox.Config{SealKeys: [][]byte{keyA}})
		for range 20 {
			r.enqueue(Post(s.URL, "sealed"))
		}
		for _, keys := range [][][]byte{nil, {keyB}} {
			r.open(outbox.Config{SealKeys: keys})
			r.enqueue(Post(s.URL, "readable"))
			assert.ErrorIs(r, r.box.Drain(r.Context()), outbox.ErrSealed)
			waiting := r.list(outbox.Pending)
			require.Len(r, waiting, 20, "the readable one has gone past them")
			assert.Zero(r, spent(waiting))
			assert.Contains(r, waiting[19].Reason, "SealKeys")
		}
		r.open(outbox.Config{})
		stop := r.deliver()
		assert.ErrorIs(r, r.outcome().Err, outbox.ErrSealed)
		stop()

		r.open(outbox.Config{SealKeys: [][]byte{keyA}})
		r.drain()
		assert.Empty(r, r.list(0))
		assert.Len(r, s.Hits(), 22)
	},
}
