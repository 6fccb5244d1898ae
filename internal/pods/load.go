package pods

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
)

// A Load is workers that each make one call after another, GETs and POSTs in turn.
type Load struct {
	Client  *http.Client
	URL     string
	Workers int

	begun, ended, failed atomic.Int64
	firstErr             atomic.Pointer[error]
}

// Run makes n calls.
func (l *Load) Run(n int) *Load {
	last := l.begun.Load() + int64(n)
	return l.while(func(i int64) bool { return i <= last })
}

// During makes calls until do returns.
func (l *Load) During(do func()) *Load {
	var over atomic.Bool
	go func() {
		defer over.Store(true)
		do()
	}()
	return l.while(func(int64) bool { return !over.Load() })
}

func (l *Load) while(more func(call int64) bool) *Load {
	var workers sync.WaitGroup
	for range l.Workers {
		workers.Go(func() {
			for i := l.begun.Add(1); more(i); i = l.begun.Add(1) {
				if err := l.call(i); err != nil {
					l.failed.Add(1)
					l.firstErr.CompareAndSwap(nil, &err)
				}
				l.ended.Add(1)
			}
		})
	}
	workers.Wait()
	return l
}

func (l *Load) call(i int64) (err error) {
	var resp *http.Response
	if i%2 == 0 {
		resp, err = l.Client.Post(l.URL, "text/plain", strings.NewReader("order"))
	} else {
		resp, err = l.Client.Get(l.URL)
	}
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil || resp.StatusCode == http.StatusOK {
		return err
	}
	return fmt.Errorf("status %d", resp.StatusCode)
}

// Calls is the number that have ended.
func (l *Load) Calls() int64 { return l.ended.Load() }

// Failed is the number that did not get a whole 200.
func (l *Load) Failed() int64 { return l.failed.Load() }

// Err is the first failure, or nil.
func (l *Load) Err() error {
	if err := l.firstErr.Load(); err != nil {
		return *err
	}
	return nil
}
