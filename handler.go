package steady

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/steady/steady/internal/hint"
)

// Handler keeps retries from multiplying across the tiers of a system. It wraps a
// server's handler. If a call made under a request's context has used up its
// retries or its host's budget, was refused by a breaker, is unsafe to repeat or was
// told not to retry, a 5xx answer to that request says so too, with "X-Should-Retry: false".
//
// The answer also has "X-Retries-Exhausted: true", which tells a queue such as the
// outbox that a much later attempt may still succeed.
func Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tw := &tierWriter{ResponseWriter: w}
		inner := r.WithContext(context.WithValue(r.Context(), tierKey{}, &tw.exhausted))
		// The server removes an upload's files, and outer middleware reads the pattern, from its own request.
		defer func() { r.MultipartForm, r.Pattern = inner.MultipartForm, inner.Pattern }()
		next.ServeHTTP(tw, inner)
	})
}

type tierKey struct{}

// tellTier tells a [Handler] above that to repeat its request would only repeat this call's retries.
func (c *call) tellTier(why Reason) {
	refused := why == ReasonCircuitOpen || why == ReasonBudget || why == ReasonServer || why == ReasonUnsafe
	if why == answered || !refused && c.admission.Attempts <= 1 {
		return
	}
	if exhausted, ok := c.req.Context().Value(tierKey{}).(*atomic.Bool); ok {
		exhausted.Store(true)
	}
}

// tierWriter marks a 5xx. It passes on the optional methods that handlers assert.
type tierWriter struct {
	http.ResponseWriter
	exhausted atomic.Bool
}

func (w *tierWriter) WriteHeader(status int) {
	if status >= 500 && w.exhausted.Load() {
		w.Header().Set("X-Should-Retry", "false")
		w.Header().Set(hint.ExhaustedHeader, "true")
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *tierWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
func (w *tierWriter) Flush()                      { _ = w.FlushError() } // Flusher has no way to report it
func (w *tierWriter) FlushError() error           { return http.NewResponseController(w.ResponseWriter).Flush() }

func (w *tierWriter) ReadFrom(r io.Reader) (int64, error) { return io.Copy(w.ResponseWriter, r) }

func (w *tierWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

// CloseNotify is deprecated, but some frameworks still assert it.
func (w *tierWriter) CloseNotify() <-chan bool {
	if notifier, ok := w.ResponseWriter.(interface{ CloseNotify() <-chan bool }); ok {
		return notifier.CloseNotify()
	}
	return nil
}
