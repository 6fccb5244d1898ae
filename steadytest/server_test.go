package steadytest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	st "github.com/steady/steady/steadytest"
)

// inMemory runs test on both protocols, in virtual time.
func inMemory(t *testing.T, test func(*testing.T, st.Options)) {
	for _, h2 := range []bool{false, true} {
		t.Run(fmt.Sprintf("memory,h2=%v", h2), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, st.Options{InMemory: true, HTTP2: h2}) })
		})
	}
}

// everywhere also runs it on sockets.
func everywhere(t *testing.T, test func(*testing.T, st.Options)) {
	inMemory(t, test)
	for _, h2 := range []bool{false, true} {
		t.Run(fmt.Sprintf("socket,h2=%v", h2), func(t *testing.T) { test(t, st.Options{HTTP2: h2}) })
	}
}

type answer struct {
	status int
	header http.Header
	body   string
	err    error
}

func read(resp *http.Response, err error) answer {
	if err != nil {
		return answer{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header, string(body), err}
}

// post sends a POST, which net/http never replays by itself without a key.
func post(c *http.Client, url, body string) answer {
	return read(c.Post(url, "text/plain", strings.NewReader(body)))
}

func client(srv *st.Server) *http.Client { return &http.Client{Transport: srv.Transport()} }

var echo = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })

func TestScriptAndRecord(t *testing.T) {
	everywhere(t, func(t *testing.T, o st.Options) {
		srv := o.NewServer(t, st.Times(2, st.Status(503)), st.RetryAfter(429, 1500*time.Millisecond), st.Reset(), echo)
		c, big := client(srv), strings.Repeat("x", 1<<20)

		assert.Equal(t, "Service Unavailable", post(c, srv.URL+"/a?b=c", "one").body)
		assert.Equal(t, 503, post(c, srv.URL, "").status)
		assert.Equal(t, "2", post(c, srv.URL, "").header.Get("Retry-After"))
		if err := post(c, srv.URL, "").err; o.HTTP2 {
			assert.ErrorContains(t, err, "stream error")
		} else {
			assert.ErrorIs(t, err, syscall.ECONNRESET)
		}
		assert.Equal(t, "again", post(c, srv.URL, "again").body)
		assert.Len(t, post(c, srv.URL, big).body, len(big))

		got := srv.Requests()
		require.Len(t, got, 6)
		assert.Equal(t, "POST", got[0].Method)
		assert.Equal(t, "/a?b=c", got[0].URL.String())
		assert.Equal(t, "one", string(got[0].Body))
		assert.Equal(t, "text/plain", got[0].Header.Get("Content-Type"))
		assert.Equal(t, o.HTTP2, got[0].Proto == "HTTP/2.0")
		assert.Equal(t, 1, got[0].Conn)
		assert.Equal(t, o.HTTP2, got[4].Conn == got[3].Conn, "a reset costs only an HTTP/1.1 connection")
	})
}

func TestStatusesThatHaveNoBody(t *testing.T) {
	inMemory(t, func(t *testing.T, o st.Options) {
		for _, code := range []int{204, 304} {
			srv := o.NewServer(t, st.Status(code))
			got := read(client(srv).Get(srv.URL))
			assert.Equal(t, answer{status: code, header: got.header}, got)
		}
	})
}

func TestTimedSteps(t *testing.T) {
	inMemory(t, func(t *testing.T, o st.Options) {
		srv := o.NewServer(t, st.Times(0, st.Reset()), st.Hang(), st.Delay(time.Hour, st.Status(202)), st.For(time.Minute, st.Status(503)))
		c, start := client(srv), time.Now()
		c.Timeout = 2 * time.Hour

		assert.ErrorIs(t, post(c, srv.URL, "").err, context.DeadlineExceeded)
		assert.Equal(t, 202, post(c, srv.URL, "").status)
		assert.Equal(t, 3*time.Hour, time.Since(start))
		assert.Equal(t, 2*time.Hour, srv.Requests()[1].Time.Sub(start))

		time.Sleep(time.Hour)
		assert.Equal(t, 503, post(c, srv.URL, "").status)
		time.Sleep(59 * time.Second)
		assert.Equal(t, 503, post(c, srv.URL, "").status)
		time.Sleep(time.Second)
		assert.Equal(t, 200, post(c, srv.URL, "").status)
	})
}

func TestCutBody(t *testing.T) {
	everywhere(t, func(t *testing.T, o st.Options) {
		endless := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			for r.Context().Err() == nil {
				fmt.Fprint(w, "ab")
			}
		})
		hello := st.Respond(200, "hello")
		srv := o.NewServer(t, st.CutBody(0, hello), st.CutBody(3, hello), st.CutBody(5, endless), st.CutBody(5, hello))
		c := client(srv)
		for _, want := range []string{"", "hel", "ababa"} {
			got := post(c, srv.URL, "")
			assert.Equal(t, 200, got.status)
			assert.Equal(t, want, got.body)
			assert.Error(t, got.err)
		}
		assert.NoError(t, post(c, srv.URL, "").err)
	})
}

func TestStallBody(t *testing.T) {
	inMemory(t, func(t *testing.T, o st.Options) {
		srv := o.NewServer(t, st.StallBody(2, time.Hour, st.Respond(200, "hello")))
		start := time.Now()
		resp, err := client(srv).Get(srv.URL)
		require.NoError(t, err)
		_, err = io.ReadFull(resp.Body, make([]byte, 2))
		require.NoError(t, err)
		assert.Zero(t, time.Since(start))
		assert.Equal(t, "llo", read(resp, nil).body)
		assert.Equal(t, time.Hour, time.Since(start))
	})
}

func TestCloseEndsABlockedRead(t *testing.T) {
	inMemory(t, func(t *testing.T, o st.Options) {
		srv := o.NewServer(t, st.StallBody(2, time.Hour, st.Respond(200, "hello")))
		start := time.Now()
		resp, err := client(srv).Get("https://api.example.com")
		require.NoError(t, err)
		time.AfterFunc(time.Second, func() { resp.Body.Close() })
		body, err := io.ReadAll(resp.Body)
		assert.Error(t, err)
		assert.Equal(t, "he", string(body))
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestEndOfTestReleasesHandlers(t *testing.T) {
	inMemory(t, func(t *testing.T, o st.Options) {
		done := make(chan answer)
		t.Cleanup(func() { assert.Error(t, (<-done).err) })
		srv := o.NewServer(t, st.Hang())
		go func() { done <- post(client(srv), srv.URL, "") }()
		synctest.Wait()
	})
}

func TestDownAndUp(t *testing.T) {
	everywhere(t, func(t *testing.T, o st.Options) {
		var srv atomic.Pointer[st.Server]
		crash := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { srv.Load().Down() })
		s := o.NewServer(t, crash, st.Status(201))
		srv.Store(s)

		assert.Error(t, post(client(s), s.URL, "").err)
		assert.ErrorIs(t, post(client(s), s.URL, "").err, syscall.ECONNREFUSED)
		s.Up()
		assert.Equal(t, 201, post(client(s), s.URL, "").status)
		assert.Len(t, s.Requests(), 2)
	})
}

func TestAnyClientReachesASocket(t *testing.T) {
	srv := st.NewServer(t)
	c := &http.Client{Transport: new(http.Transport)}
	srv.Down()
	assert.Error(t, post(c, srv.URL, "").err)
	srv.Up()
	assert.Equal(t, 200, post(c, srv.URL, "").status)
	assert.Len(t, srv.Requests(), 1)
}

func TestTransportRoutes(t *testing.T) {
	everywhere(t, func(t *testing.T, o st.Options) {
		a, b := o.NewServer(t, st.Respond(200, "a")), o.NewServer(t, st.Respond(200, "b"))
		c := client(a)
		assert.Equal(t, "b", post(c, b.URL, "").body)
		assert.Equal(t, "a", post(c, "https://api.example.test/", "").body)
		assert.Equal(t, "a", post(c, "https://api.example.test/", "").body)
		require.Len(t, a.Requests(), 2)
		assert.Equal(t, "api.example.test", a.Requests()[0].Host)
		assert.Equal(t, o.HTTP2, a.Requests()[0].Proto == "HTTP/2.0")
	})
}

func TestBrokenUploadUsesNoStep(t *testing.T) {
	inMemory(t, func(t *testing.T, o st.Options) {
		srv := o.NewServer(t, st.Status(201), st.Status(500))
		body, feed := io.Pipe()
		go func() {
			fmt.Fprint(feed, "part")
			time.Sleep(time.Second)
			feed.CloseWithError(errors.New("disk"))
		}()
		assert.Error(t, read(client(srv).Post(srv.URL, "", body)).err)
		synctest.Wait()
		require.Len(t, srv.Requests(), 1)
		assert.Equal(t, "part", string(srv.Requests()[0].Body))
		assert.Error(t, srv.Requests()[0].Err)
		assert.Equal(t, 201, post(client(srv), srv.URL, "").status)
	})
}

func TestStreamIsFullDuplex(t *testing.T) {
	everywhere(t, func(t *testing.T, o st.Options) {
		o.Stream = true
		srv := o.NewServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			rc := http.NewResponseController(w)
			assert.NoError(t, rc.EnableFullDuplex())
			assert.NoError(t, rc.Flush())
			echo(w, r)
		}))
		body, feed := io.Pipe()
		resp, err := client(srv).Post(srv.URL, "", iotest.OneByteReader(body))
		require.NoError(t, err)
		fmt.Fprint(feed, "late")
		feed.Close()
		assert.Equal(t, "late", read(resp, nil).body)
		assert.Nil(t, srv.Requests()[0].Body)
	})
}

func TestStreamAnswersEarly(t *testing.T) {
	inMemory(t, func(t *testing.T, o st.Options) {
		o.Stream = true
		srv := o.NewServer(t, st.Status(503))
		body := strings.NewReader(strings.Repeat("x", 8<<20))
		assert.Equal(t, 503, read(client(srv).Post(srv.URL, "", body)).status)
		synctest.Wait()
		assert.Positive(t, body.Len())
	})
}

func TestIdempotent(t *testing.T) {
	inMemory(t, func(t *testing.T, o st.Options) {
		var runs atomic.Int32
		take := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "order ", runs.Add(1)) })
		orders := st.Idempotent(st.Script(st.Status(503), st.Reset(), st.Delay(time.Second, take)))
		srv := o.NewServer(t, st.Times(2, orders), st.Lose(orders), orders)
		send := func(key, body string) answer {
			req, _ := http.NewRequest(http.MethodPost, srv.URL, strings.NewReader(body))
			req.Header.Set("Idempotency-Key", key)
			return read(client(srv).Do(req))
		}

		assert.Equal(t, 503, send("k", "tea").status)
		assert.Error(t, send("k", "tea").err)
		lost := make(chan answer)
		go func() { lost <- send("k", "tea") }()
		synctest.Wait()
		assert.Equal(t, 409, send("k", "tea").status)
		assert.Error(t, (<-lost).err)

		again := send("k", "tea")
		assert.Equal(t, "order 1", again.body)
		assert.Equal(t, "true", again.header.Get("Idempotent-Replayed"))
		assert.Equal(t, 422, send("k", "coffee").status)
		assert.Equal(t, "order 2", send("other", "tea").body)
		assert.Equal(t, "order 3", send("", "tea").body)
		assert.Equal(t, "order 4", send("", "tea").body)
	})
}
