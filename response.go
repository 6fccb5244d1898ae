package steady

import (
	"io"
	"time"
)

// flightBody is a response body that ends its flight at EOF or Close, and
// enforces Timeout.Idle.
type flightBody struct{ f *flight }

func (b flightBody) Read(p []byte) (int, error) {
	f := b.f
	switch {
	case f.stalled:
		return 0, errIdleTimeout
	case f.timer != nil:
		f.timer.Reset(f.idle)
	case f.idle > 0:
		f.timer = time.AfterFunc(f.idle, b.stall)
	}
	n, err := f.body.Read(p)
	if f.timer != nil && !f.timer.Stop() && err != io.EOF {
		f.stalled, err = true, errIdleTimeout
	}
	if err != nil {
		f.end()
	}
	return n, err
}

func (b flightBody) stall() {
	b.f.abort(errIdleTimeout)
	b.Close()
}

func (b flightBody) Close() error {
	if b.f.closed.Swap(true) {
		return nil
	}
	defer b.f.end()
	return b.f.body.Close()
}
