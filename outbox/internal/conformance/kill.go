package conformance

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox"
)

const workerEnv = "OUTBOX_TEST_WORKER"

var tireless = outbox.Config{Retry: steady.Retry{Attempts: 1000, BaseDelay: 5 * time.Millisecond, MaxDelay: 100 * time.Millisecond}}

// BeWorker turns the test binary into a worker, if it was started as one. TestMain calls it first.
func BeWorker(e Engine) {
	way := os.Getenv(workerEnv)
	if way == "" {
		return
	}
	place, url, name := os.Args[1], os.Args[2], os.Args[3]
	go func() { // never outlive the test
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	box, err := e.Open(place, tireless)
	if err != nil {
		panic(err)
	}
	if way == "open" {
		fmt.Println("opened")
		select {}
	}
	for g := 0; url != "" && g < 4; g++ {
		go enqueueForever(box, url, fmt.Sprintf("%s.%d", name, g), g%2 == 0)
	}
	if way == "send" {
		_, _, err := box.Send(Post(os.Args[3], "x"), outbox.Options{})
		panic(err)
	}
	if way == "drain" {
		panic(box.Drain(context.Background()))
	}
	panic(box.Run(context.Background()))
}

// enqueueForever prints the body of each request that Enqueue or Send acknowledges.
func enqueueForever(box Outbox, url, name string, grouped bool) {
	ticks := time.Tick(5 * time.Millisecond)
	for i := 0; ; i++ {
		<-ticks
		body := fmt.Sprintf("%s.%d", name, i)
		req := Post(url, body)
		if i%2 == 0 {
			req.Header.Set("Idempotency-Key", body)
		}
		var opts outbox.Options
		if grouped {
			opts.Group = name
			req.Header.Set("Position", strconv.Itoa(i))
		}
		if store(box, req, opts, i%3 == 0) {
			fmt.Println(body)
		}
	}
}

// store reports whether the outbox took the request on.
func store(box Outbox, req *http.Request, opts outbox.Options, now bool) bool {
	if !now {
		_, err := box.EnqueueWith(req, opts)
		return err == nil
	}
	resp, _, err := box.Send(req, opts)
	if err != nil {
		return errors.Is(err, outbox.ErrQueued)
	}
	resp.Body.Close()
	return true
}

// A worker is a process that enqueues and delivers.
type worker struct {
	cmd  *exec.Cmd
	acks chan struct{}
	kill func() (acked []string)
}

func startWorker(t *testing.T, way, place, url, name string) *worker {
	w := &worker{cmd: exec.Command(os.Args[0], place, url, name), acks: make(chan struct{}, 1<<20)}
	stderr := new(bytes.Buffer)
	w.cmd.Env, w.cmd.Stderr = append(os.Environ(), workerEnv+"="+way), stderr
	_, err := w.cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := w.cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, w.cmd.Start())

	lines := make(chan []string)
	go func() {
		var acked []string
		for s := bufio.NewScanner(stdout); s.Scan(); w.acks <- struct{}{} {
			acked = append(acked, s.Text())
		}
		close(w.acks)
		lines <- acked
	}()
	w.kill = sync.OnceValue(func() []string {
		assert.NoError(t, w.cmd.Process.Kill())
		acked := <-lines
		_ = w.cmd.Wait()
		assert.Empty(t, stderr.String(), "the worker ended by itself, or raced")
		return acked
	})
	t.Cleanup(func() { w.kill() })
	return w
}

// await waits for n more acknowledgements.
func (w *worker) await(t *testing.T, n int) {
	for range n {
		Receive(t, w.acks)
	}
}

// A Ledger is a server that honours idempotency keys, and is sometimes unavailable.
type Ledger struct {
	mu      sync.Mutex
	rand    *rand.Rand
	done    map[string]bool // by key; false while it is running
	runs    map[string]int  // by body
	repeats int

	last     map[string]int // by group: the position that last ran
	disorder []string       // bodies that ran after a later one of their group
}

// NewLedger returns one that has run nothing.
func NewLedger() *Ledger {
	return &Ledger{rand: rand.New(rand.NewPCG(3, 4)), done: map[string]bool{}, runs: map[string]int{}, last: map[string]int{}}
}

// ServeHTTP implements http.Handler.
func (l *Ledger) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body, err := io.ReadAll(req.Body)
	key := req.Header.Get("Idempotency-Key")
	l.mu.Lock()
	defer l.mu.Unlock()
	done, seen := l.done[key]
	switch {
	case err != nil || l.rand.IntN(20) == 0:
		w.WriteHeader(http.StatusServiceUnavailable)
	case seen:
		l.repeats++
		if !done {
			w.WriteHeader(http.StatusConflict)
		}
	default:
		l.done[key] = false
		l.runs[string(body)]++
		if position, err := strconv.Atoi(req.Header.Get("Position")); err == nil {
			group := string(body[:bytes.LastIndexByte(body, '.')])
			if position < l.last[group] {
				l.disorder = append(l.disorder, string(body))
			}
			l.last[group] = position
		}
		work := time.After(time.Duration(l.rand.IntN(5000)) * time.Microsecond) // so that kills land inside it
		l.mu.Unlock()
		<-work
		l.mu.Lock()
		l.done[key] = true
	}
}

// Kill sends SIGKILL 50 times, at random moments, to workers that enqueue and deliver. Every entry that
// was acknowledged must then arrive, and run once, in the order of its group.
// halfway, unless it is nil, is called in mid-run.
func Kill(t *testing.T, e Engine, place string, workers int, halfway func()) {
	const kills = 50
	random := rand.New(rand.NewPCG(1, 2))
	l := NewLedger()
	server := httptest.NewServer(l)
	defer server.Close()

	crew := make([]*worker, workers)
	var acked []string
	for i := range kills + workers {
		if w := crew[i%workers]; w != nil {
			if random.IntN(5) > 0 { // the rest die young, some inside Open
				w.await(t, 1+random.IntN(60))
			}
			<-time.After(time.Duration(random.IntN(20_000)) * time.Microsecond)
			acked = append(acked, w.kill()...)
		}
		crew[i%workers] = startWorker(t, "run", place, server.URL, fmt.Sprint(i))
		if i == kills/2 && halfway != nil {
			for _, w := range crew {
				w.await(t, 40)
			}
			halfway()
		}
	}
	for _, w := range crew {
		acked = append(acked, w.kill()...)
	}

	r := &rig{T: t, engine: e, place: place}
	cfg := tireless
	cfg.OnOutcome = func(context.Context, outbox.Outcome) {}
	r.open(cfg)
	stop, lastKill := r.deliver(), time.Now()
	for ticks := time.Tick(100 * time.Millisecond); !isEmpty(r); <-ticks {
		require.Less(t, time.Since(lastKill), 2*Patience, "entries are left")
	}
	stop()

	l.mu.Lock()
	t.Logf("%d acknowledged, %d run, %d repeats absorbed by their keys; empty %v after the last kill",
		len(acked), len(l.runs), l.repeats, time.Since(lastKill).Round(time.Millisecond))
	assert.Greater(t, len(acked), kills)
	assert.NotEmpty(t, l.last)
	assert.Empty(t, l.disorder)
	assert.Positive(t, l.repeats, "no kill landed in mid-request")
	l.mu.Unlock()
	l.Audit(t, acked)
}

// Audit checks that each body that was acknowledged has run, and none twice. A body has two dots.
func (l *Ledger) Audit(t *testing.T, acked []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, body := range acked {
		require.Positive(t, l.runs[body], body)
	}
	for body, n := range l.runs {
		require.Equal(t, 1, n, body)
		require.Equal(t, 2, strings.Count(body, "."), "a body was torn")
	}
}

func isEmpty(r *rig) bool {
	for e, err := range r.box.List(r.Context(), 0) {
		require.NoError(r, err)
		require.NotEqual(r, outbox.Failed, e.Status, e.Reason)
		return false
	}
	return true
}
