package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"runtime/metrics"
	"strconv"
	"sync"
	"time"

	"github.com/steady/steady"
)

const uploadCount, uploadSize = 2_000, 4 << 20

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// uploads prints the client's peak heap, garbage included. The server is another process.
func uploads() error {
	// For each HTTP/2 upload net/http takes a buffer of the server's frame size, up to 512 KiB.
	// The protocol's default is 16 KiB, and that of Go's server 1 MiB.
	for _, frame := range []int{0, 16 << 10, 1 << 20} {
		http2, wire := frame > 0, protocol(frame > 0)
		if http2 {
			wire += fmt.Sprintf(" with frames of %d KiB", frame>>10)
		}
		for _, name := range []string{"bare", "steady"} {
			base := steady.DefaultBase()
			base.Proxy, base.Protocols = nil, new(http.Protocols)
			base.Protocols.SetHTTP1(!http2)
			base.Protocols.SetUnencryptedHTTP2(http2)
			client := &http.Client{Transport: base}
			if name == "steady" {
				client.Transport = &steady.Transport{Base: base}
			}
			peak, failed, err := measureUploads(client, frame)
			if err != nil {
				return err
			}
			base.CloseIdleConnections()
			fmt.Printf("%s, %s: %d one-shot uploads of %d MiB peak at %d MiB of heap; %d fail\n",
				wire, name, uploadCount, uploadSize>>20, peak>>20, failed)
		}
	}
	return nil
}

func measureUploads(client *http.Client, frame int) (peak uint64, failed int, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, 0, err
	}
	sink := exec.Command(self, "-sink", strconv.Itoa(frame))
	out, err := sink.StdoutPipe()
	if err := errors.Join(err, sink.Start()); err != nil {
		return 0, 0, err
	}
	defer func() {
		_ = sink.Process.Kill()
		_ = sink.Wait() // it reports the kill
	}()
	var url string
	if _, err := fmt.Fscanln(out, &url); err != nil {
		return 0, 0, err
	}

	runtime.GC()
	runtime.GC() // the second empties net/http's pools
	results := make(chan bool, uploadCount)
	var calls sync.WaitGroup
	for range uploadCount {
		calls.Go(func() {
			resp, err := client.Post(url, "application/octet-stream", io.LimitReader(zeros{}, uploadSize))
			results <- err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
		})
	}
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	for ; len(results) < uploadCount; time.Sleep(time.Millisecond) {
		metrics.Read(heap)
		peak = max(peak, heap[0].Value.Uint64())
	}
	calls.Wait()
	for range uploadCount {
		if !<-results {
			failed++
		}
	}
	return peak, failed, nil
}

// serveUploads answers none until all have come, or a minute has passed, so that all are in flight at once.
func serveUploads(frame int) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Printf("http://%s\n", listener.Addr())
	var (
		mu   sync.Mutex
		seen int
	)
	all := make(chan struct{})
	server := &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n, _ := io.Copy(io.Discard, r.Body); n != uploadSize {
			w.WriteHeader(http.StatusBadRequest)
		}
		mu.Lock()
		seen++
		if seen == uploadCount {
			close(all)
		}
		mu.Unlock()
		select {
		case <-all:
		case <-time.After(time.Minute):
		}
	})}
	server.HTTP2 = &http.HTTP2Config{MaxReadFrameSize: frame}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	return server.Serve(listener)
}
