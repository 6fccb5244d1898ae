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

// A Usage notes what a base does with a body that is in memory. That costs less than a trace.
type Usage struct {
	body            io.ReadCloser
	length          int64
	copied, rewound atomic.Bool
}

// Watch wraps the GetBody of req, which must be a copy of ours.
func (u *Usage) Watch(req *http.Request) {
	u.body, u.length = req.Body, req.ContentLength
	get := req.GetBody
	req.GetBody = func() (io.ReadCloser, error) {
		u.copied.Store(true)
		if unread(u.body) < u.length { // a base that asks before it has read only wants to sign
			u.rewound.Store(true)
		}
		return get()
	}
}

// Resent reports whether the base read the body, and then asked for it again.
func (u *Usage) Resent() bool { return u.rewound.Load() }

// Untouched reports whether the body was watched, and the base neither read nor
// copied it. The base must be done with it.
func (u *Usage) Untouched() bool {
	return u.body != nil && !u.copied.Load() && unread(u.body) == u.length
}
