package outbox_test

import (
	"bytes"
	"net/http"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox"
	"github.com/steady/steady/outbox/internal/conformance"
)

// allocated is all that f allocates, which is no less than the most that it holds at once.
func allocated(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestLargeBodiesAreSeldomCopied(t *testing.T) {
	const entries, size = 16, 4 << 20
	body, dead := make([]byte, size), conformance.NewServer(t, conformance.Answer(503))
	for _, keys := range [][][]byte{nil, {make([]byte, 32)}} {
		transport := new(steady.Transport)
		require.NoError(t, transport.Configure(steady.Config{Default: steady.Policy{Breaker: steady.Breaker{Failures: 1, Cooldown: time.Hour}}}))
		box := open(t, newPath(t), outbox.Config{SealKeys: keys, Client: &http.Client{Transport: transport}})
		enqueue(t, box, dead.URL, "opens the breaker")
		require.NoError(t, box.Drain(t.Context()))

		assert.Less(t, allocated(func() {
			enqueueAll(t, box, entries, func(int) (*http.Request, outbox.Options) {
				req, _ := http.NewRequest(http.MethodPost, dead.URL, bytes.NewReader(body))
				return req, outbox.Options{}
			})
		}), 3*entries*size)
		assert.Less(t, allocated(func() {
			for range 5 {
				require.NoError(t, box.Drain(t.Context()))
			}
			assert.Len(t, conformance.List(t, box, outbox.Pending), entries+1)
		}), size, "an entry that cannot leave is not read")
	}
}
