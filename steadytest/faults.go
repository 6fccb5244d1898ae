package steadytest

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"time"
)

// Status answers with code, and its text ("Service Unavailable") as the body.
func Status(code int) http.Handler {
	return Respond(code, http.StatusText(code))
}

// Respond answers with code and body. A 204 or a 304 has no body.
func Respond(code int, body string) http.Handler {
	if code == http.StatusNoContent || code == http.StatusNotModified {
		body = "" // HTTP/2 would send its length, and the client would miss it
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body) // the client may have left
	})
}

// Header adds a header to h's response.
func Header(name, value string, h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Add(name, value)
		h.ServeHTTP(w, r)
	})
}

// RetryAfter answers with code and a Retry-After of d, rounded up to seconds.
func RetryAfter(code int, d time.Duration) http.Handler {
	seconds := int64(d / time.Second)
	if d%time.Second > 0 {
		seconds++
	}
	return Header("Retry-After", strconv.FormatInt(seconds, 10), Status(code))
}

// Reset sends no answer. It resets the connection on HTTP/1.1, and the stream
// on HTTP/2.
func Reset() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			abort()
		}
		reset(conn)
	})
}

// Lose runs h and loses its response: the work is done, and the client sees a
// [Reset].
func Lose(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.ServeHTTP(httptest.NewRecorder(), r)
		Reset().ServeHTTP(w, r)
	})
}

// Hang never answers.
func Hang() http.Handler {
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		abort()
	})
}

// Delay waits for d and then runs h, unless the client leaves first.
func Delay(d time.Duration, h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !sleep(r.Context(), d) {
			abort()
		}
		h.ServeHTTP(w, r)
	})
}

// CutBody sends h's headers and the first n bytes of its body, and then breaks
// off. A body of n bytes or fewer arrives whole.
func CutBody(n int64, h http.Handler) http.Handler {
	return interrupt(n, h, func(context.Context) bool { return false })
}

// StallBody sends h's headers and the first n bytes of its body, and the rest
// after d. A body of n bytes or fewer does not stall.
func StallBody(n int64, d time.Duration, h http.Handler) http.Handler {
	return interrupt(n, h, func(ctx context.Context) bool { return sleep(ctx, d) })
}

// interrupt calls goOn after n bytes of h's body, and breaks off unless it agrees.
func interrupt(n int64, h http.Handler, goOn func(context.Context) bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		iw := &interruptedWriter{ResponseWriter: w, left: max(n, 0), goOn: func() bool { return goOn(ctx) }, cancel: cancel}
		h.ServeHTTP(iw, r.WithContext(ctx))
		if iw.broken {
			abort()
		}
	})
}

type interruptedWriter struct {
	http.ResponseWriter
	left   int64
	goOn   func() bool // nil once it was called
	cancel func()
	broken bool
}

func (w *interruptedWriter) Write(p []byte) (int, error) {
	if w.broken {
		return 0, io.ErrClosedPipe
	}
	if w.goOn == nil || int64(len(p)) <= w.left {
		w.left -= int64(len(p))
		return w.ResponseWriter.Write(p)
	}
	n, err := w.ResponseWriter.Write(p[:w.left])
	if err != nil {
		return n, err
	}
	w.Flush()
	w.broken, w.goOn = !w.goOn(), nil
	if w.broken {
		w.cancel()
	}
	rest, err := w.Write(p[n:])
	return n + rest, err
}

func (w *interruptedWriter) Flush() {
	_ = http.NewResponseController(w.ResponseWriter).Flush() // the next Write reports a failure
}

func (w *interruptedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// abort ends a response in a way that the client cannot take for complete.
func abort() { panic(http.ErrAbortHandler) }

func reset(conn net.Conn) {
	if tcp, ok := conn.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0) // fails only if it is closed already
	}
	conn.Close()
}
