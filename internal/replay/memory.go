package replay

import (
	"bytes"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
)

// inMemory reports whether http.NewRequest made the body from bytes or a
// string. Its readers are then independent, and cannot fail or block.
func inMemory(req *http.Request) bool {
	return req.GetBody != nil && reflect.TypeOf(req.Body) == stock.body &&
		slices.Contains(stock.getters, reflect.ValueOf(req.GetBody).Pointer())
}

// unread is the length of the rest of a body that is inMemory.
func unread(body io.ReadCloser) int64 {
	if r, ok := reflect.ValueOf(body).Field(0).Interface().(interface{ Len() int }); ok {
		return int64(r.Len())
	}
	return 0
}

var stock = func() (s struct {
	body    reflect.Type
	getters []uintptr
},
) {
	for _, r := range []io.Reader{strings.NewReader("."), bytes.NewReader([]byte(".")), bytes.NewBufferString(".")} {
		req, _ := http.NewRequest(http.MethodPut, "/", r)
		s.body, s.getters = reflect.TypeOf(req.Body), append(s.getters, reflect.ValueOf(req.GetBody).Pointer())
	}
	return s
}()

// CountRewinds wraps the GetBody of a request whose body is in memory, to count
// in n the times that a base sends it again. That costs less than a trace. A base
// that asks for a copy before it has read the body only wants to sign it.
func CountRewinds(req *http.Request, n *atomic.Int32) {
	body, get := req.Body, req.GetBody
	req.GetBody = func() (io.ReadCloser, error) {
		if unread(body) < req.ContentLength {
			n.Add(1)
		}
		return get()
	}
}
