package steadytest

import (
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
)

// Idempotent makes h honour the Idempotency-Key header. The first request
// under a key runs h. A later one gets
//
//   - the same response, marked "Idempotent-Replayed: true";
//   - 409 while the first is still running;
//   - 422 if its method, target or body differs.
//
// A request with no key always runs h. A 408, 425, 429 or 5xx from h, or a
// panic, frees the key. The keys live in the returned handler, so use one
// value in every step: Script(Lose(orders), orders).
func Idempotent(h http.Handler) http.Handler {
	return &keyStore{next: h, runs: map[string]keyedRun{}}
}

type keyStore struct {
	next http.Handler

	mu   sync.Mutex
	runs map[string]keyedRun
}

type keyedRun struct {
	request  string
	response *httptest.ResponseRecorder // nil while it runs
}

func (s *keyStore) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	key := r.Header.Get("Idempotency-Key")
	if key == "" {
		s.next.ServeHTTP(w, r)
		return
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		abort()
	}
	request := fmt.Sprintf("%s %s %x", r.Method, r.RequestURI, sha256.Sum256(body))

	s.mu.Lock()
	first, seen := s.runs[key]
	if !seen {
		s.runs[key] = keyedRun{request: request}
	}
	s.mu.Unlock()

	switch {
	case !seen:
		replay(w, s.run(key, request, withBody(r, body)))
	case first.request != request:
		http.Error(w, "this key was used for another request", http.StatusUnprocessableEntity)
	case first.response == nil:
		http.Error(w, "a request with this key is in progress", http.StatusConflict)
	default:
		w.Header().Set("Idempotent-Replayed", "true")
		replay(w, first.response)
	}
}

func (s *keyStore) run(key, request string, r *http.Request) *httptest.ResponseRecorder {
	response, keep := httptest.NewRecorder(), false
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if keep {
			s.runs[key] = keyedRun{request, response}
		} else {
			delete(s.runs, key)
		}
	}()
	s.next.ServeHTTP(response, r)
	switch response.Code {
	case http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests:
	default:
		keep = response.Code < http.StatusInternalServerError
	}
	return response
}

func replay(w http.ResponseWriter, response *httptest.ResponseRecorder) {
	maps.Copy(w.Header(), response.Header().Clone())
	w.WriteHeader(response.Code)
	_, _ = w.Write(response.Body.Bytes()) // the client may have left
}
