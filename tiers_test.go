package steady_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

// tier is a service that calls the next one, and answers with status if that fails.
func tier(next *rig, status int) http.Handler {
	return steady.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if next.getWith(r.Context()).status != http.StatusOK {
			w.WriteHeader(status)
		}
	}))
}

func TestPoisonRecordIsRetriedAtOneTierOnly(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		unprotected := steady.Policy{Breaker: steady.Breaker{Failures: steady.Off}, Retry: steady.Retry{Attempts: 6, Budget: steady.Off}}
		last := o.NewServer(t, steadytest.Status(500))
		second := o.NewServer(t, tier(newRig(t, last.Transport(), unprotected), 502))
		first := o.NewServer(t, tier(newRig(t, second.Transport(), unprotected), 500))
		assert.Equal(t, 500, newRig(t, first.Transport(), unprotected).get().status)
		assert.Equal(t, []int{1, 1, 6}, []int{len(first.Requests()), len(second.Requests()), len(last.Requests())})
	})
}

func TestHandlerMarksOnlyWhatRetriesCannotMend(t *testing.T) {
	for name, k := range map[string]struct {
		policy   steady.Policy
		statuses []int
		before   int // calls
		answer   int
		marked   bool
	}{
		"retries used up":    {policy: withAttempts(2), statuses: []int{503}, answer: 500, marked: true},
		"an open breaker":    {policy: textbook(1, time.Hour), statuses: []int{503}, before: 1, answer: 503, marked: true},
		"not a 5xx":          {policy: withAttempts(2), statuses: []int{503}, answer: 429},
		"no retry was made":  {policy: withAttempts(1), statuses: []int{503}, answer: 500},
		"the call was heard": {statuses: []int{503, 404}, answer: 500},
	} {
		inBubble(t, name, func(t *testing.T) {
			next := newRig(t, stubStatuses(k.statuses...), k.policy)
			for range k.before {
				next.get()
			}
			w := httptest.NewRecorder()
			tier(next, k.answer).ServeHTTP(w, newRequest(t, http.MethodGet, "/", nil))
			assert.Equal(t, k.marked, w.Result().Header.Get("X-Should-Retry") == "false")
		})
	}
}

func TestQueueTriesAnExhaustedTierAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := httptest.NewRecorder()
		tier(newRig(t, stubStatuses(503), steady.Policy{}), 502).ServeHTTP(w, newRequest(t, http.MethodGet, "/", nil))
		require.Equal(t, "false", w.Header().Get("X-Should-Retry"))
		_, again := steady.Retry{}.Next(1, w.Result(), nil)
		assert.True(t, again)
	})
}

func TestHandlerKeepsTheWritersAbilities(t *testing.T) {
	srv := httptest.NewServer(steady.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		assert.NoError(t, http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Minute)))
		_, err := w.(io.ReaderFrom).ReadFrom(strings.NewReader("copied"))
		assert.NoError(t, err)
		w.(http.Flusher).Flush()
		conn, _, err := w.(http.Hijacker).Hijack()
		if assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "hijacked")
			conn.Close()
		}
	})))
	defer srv.Close()
	conn, err := net.Dial("tcp", srv.Listener.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, newRequest(t, http.MethodGet, srv.URL, nil).Write(conn))
	raw, err := io.ReadAll(bufio.NewReader(conn))
	require.NoError(t, err)
	assert.Regexp(t, `(?s)^HTTP/1.1 200 .*copied.*hijacked$`, string(raw))
}

func TestHandlerHidesNothingFromTheServer(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /upload", func(_ http.ResponseWriter, r *http.Request) { assert.NoError(t, r.ParseMultipartForm(1<<20)) })
	req := httptest.NewRequest(http.MethodPost, "/upload", strings.NewReader("--b--\r\n"))
	req.Header.Set("Content-Type", "multipart/form-data; boundary=b")
	steady.Handler(mux).ServeHTTP(httptest.NewRecorder(), req)
	assert.NotNil(t, req.MultipartForm, "or its temporary files would stay")
	assert.Equal(t, "POST /upload", req.Pattern)
}
