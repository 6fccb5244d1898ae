package httpx

import (
	"io"
	"net/http"
	"sync"
	"time"
)

// uploadStep bounds one Read, so that a slow link shows its progress often.
const uploadStep = 32 << 10

// An uploadWatch notices an upload that has stopped moving. The base reads the next
// bytes when it has written the last, so the time between two Reads is the network's.
// The time within one is that of the caller's reader, and does not count.
type uploadWatch struct {
	idle  time.Duration
	timer *time.Timer

	mu            sync.Mutex
	over, stalled bool
}

func watchUpload(req *http.Request, idle time.Duration, abort func()) *uploadWatch {
	w := &uploadWatch{idle: idle}
	w.timer = time.AfterFunc(time.Hour, func() {
		w.mu.Lock()
		stalled := !w.over
		w.over, w.stalled = true, w.stalled || stalled
		w.mu.Unlock()
		if stalled {
			abort()
		}
	})
	w.timer.Stop()
	req.Body = &watchedUpload{body: req.Body, watch: w}
	if get := req.GetBody; get != nil {
		req.GetBody = func() (io.ReadCloser, error) {
			body, err := get()
			if err != nil {
				return nil, err
			}
			return &watchedUpload{body: body, watch: w}, nil
		}
	}
	return w
}

// stop ends the watch, and reports false if the upload had stalled.
func (w *uploadWatch) stop() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.over = true
	w.timer.Stop()
	return !w.stalled
}

type watchedUpload struct {
	body   io.ReadCloser
	watch  *uploadWatch
	closed bool // under the watch's lock
}

func (u *watchedUpload) Read(p []byte) (int, error) {
	w := u.watch
	w.timer.Stop()
	n, err := u.body.Read(p[:min(len(p), uploadStep)])
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil && !w.over && !u.closed {
		w.timer.Reset(w.idle)
	}
	return n, err
}

func (u *watchedUpload) Close() error {
	u.watch.mu.Lock()
	u.closed = true
	u.watch.timer.Stop()
	u.watch.mu.Unlock()
	return u.body.Close()
}
