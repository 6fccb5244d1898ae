package steady_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// patterned is n bytes in which any shift or repeat shows.
func patterned(n int) string {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return string(b)
}

func fileWith(t *testing.T, content string) *os.File {
	t.Helper()
	name := filepath.Join(t.TempDir(), "upload")
	require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	f, err := os.Open(name)
	require.NoError(t, err)
	return f
}

// assertBodies checks that srv got n whole requests, each with the wanted body.
func assertBodies(t *testing.T, srv *steadytest.Server, n int, want string) {
	t.Helper()
	for _, req := range srv.Requests() {
		if req.Err == nil {
			n--
			assert.Equal(t, sha256.Sum256([]byte(want)), sha256.Sum256(req.Body), "%d bytes of %d", len(req.Body), len(want))
		}
	}
	assert.Zero(t, n, "requests that are missing")
}

func TestEveryKindOfBodyIsReplayed(t *testing.T) {
	content := patterned(300_000)
	for name, tc := range map[string]struct {
		retry steady.Retry
		body  func(*testing.T) io.Reader
	}{
		"string":       {steady.Retry{BufferBytes: steady.Off}, func(*testing.T) io.Reader { return strings.NewReader(content) }},
		"buffer":       {steady.Retry{BufferBytes: steady.Off}, func(*testing.T) io.Reader { return bytes.NewBufferString(content) }},
		"one shot":     {steady.Retry{}, func(*testing.T) io.Reader { return iotest.DataErrReader(oneShot(content)) }},
		"just fits":    {steady.Retry{BufferBytes: 300_000}, func(*testing.T) io.Reader { return oneShot(content) }},
		"spooled":      {steady.Retry{BufferBytes: 1000, SpoolBytes: 299_000}, func(*testing.T) io.Reader { return oneShot(content) }},
		"only spooled": {steady.Retry{BufferBytes: steady.Off, SpoolBytes: 1 << 20}, func(*testing.T) io.Reader { return oneShot(content) }},
		"file from an offset": {steady.Retry{BufferBytes: steady.Off}, func(t *testing.T) io.Reader {
			f := fileWith(t, "skip"+content)
			_, err := f.Seek(4, io.SeekStart)
			require.NoError(t, err)
			t.Cleanup(func() { assert.ErrorIs(t, f.Close(), os.ErrClosed) })
			return f
		}},
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
				srv := o.NewServer(t, steadytest.Status(503), steadytest.Reset(), steadytest.Status(200))
				got := newRig(t, srv.Transport(), steady.Policy{Retry: tc.retry}).do(newRequest(t, http.MethodPost, apiURL, tc.body(t)))
				assert.Equal(t, 200, got.status)
				assertBodies(t, srv, 3, content)
				synctest.Wait()
			})
		})
	}
}

func TestOSPipeIsRecordedThoughItIsAFile(t *testing.T) {
	pr, pw, err := os.Pipe()
	require.NoError(t, err)
	fmt.Fprint(pw, "order")
	pw.Close()
	srv := steadytest.NewServer(t, steadytest.Status(503), steadytest.Status(200))
	newRig(t, srv.Transport(), steady.Policy{Retry: steady.Retry{BaseDelay: steady.Off}}).do(newRequest(t, http.MethodPut, apiURL, pr))
	assertBodies(t, srv, 2, "order")
}

func TestBodyThatWasNotKeptIsSentOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		retry steady.Retry
		size  int
	}{
		"over the default": {steady.Retry{}, 4<<20 + 1},
		"over the buffer":  {steady.Retry{BufferBytes: 1000}, 1001},
		"over the spool":   {steady.Retry{BufferBytes: 1000, SpoolBytes: 100_000}, 101_001},
		"no buffer":        {steady.Retry{BufferBytes: steady.Off}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
				srv, content := o.NewServer(t, steadytest.Status(503), steadytest.Status(200)), patterned(tc.size)
				r, body := newRig(t, srv.Transport(), steady.Policy{Retry: tc.retry}), oneShot(content)
				r.observed()
				assert.Equal(t, reply{status: 503, body: "Service Unavailable"}, r.do(newRequest(t, http.MethodPost, apiURL, body)))
				synctest.Wait()
				assert.Len(t, srv.Requests(), 1)
				assertBodies(t, srv, 1, content)
				assert.Equal(t, "body", r.stopped())
				assert.Equal(t, 1, body.closed())
			})
		})
	}
}

func TestLongBodyIsRetriedIfItHasNotLeft(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv, content := o.NewServer(t), patterned(100_000)
		srv.Down()
		time.AfterFunc(time.Millisecond, srv.Up)
		r := newRig(t, srv.Transport(), steady.Policy{Retry: steady.Retry{BufferBytes: steady.Off}})
		assert.Equal(t, 200, r.do(newRequest(t, http.MethodPost, apiURL, oneShot(content))).status)
		assertBodies(t, srv, 1, content)
	})
}

func TestEarlyAnswerIsFollowedByTheWholeBody(t *testing.T) {
	content := patterned(1 << 20)
	for name, request := range map[string]func(*testing.T) *http.Request{
		"string": func(t *testing.T) *http.Request {
			return newRequest(t, http.MethodPost, apiURL, strings.NewReader(content))
		},
		"one shot": func(t *testing.T) *http.Request { return newRequest(t, http.MethodPost, apiURL, oneShot(content)) },
		"file":     func(t *testing.T) *http.Request { return newRequest(t, http.MethodPost, apiURL, fileWith(t, content)) },
		"GetBody that rewinds one reader": func(t *testing.T) *http.Request {
			shared := strings.NewReader(content)
			req := newRequest(t, http.MethodPost, apiURL, io.NopCloser(shared))
			req.GetBody = func() (io.ReadCloser, error) {
				shared.Reset(content)
				return io.NopCloser(shared), nil
			}
			return req
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachSocket(t, func(t *testing.T, o steadytest.Options) {
				o.Stream = true
				srv := o.NewServer(t, steadytest.Times(3, steadytest.Status(503)), http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
					body, _ := io.ReadAll(req.Body)
					fmt.Fprint(w, string(body) == content)
				}))
				got := newRig(t, srv.Transport(), steady.Policy{Retry: steady.Retry{BaseDelay: steady.Off}}).do(request(t))
				require.NoError(t, got.err)
				assert.Equal(t, "true", got.body)
			})
		})
	}
}

func TestShortBodyNeverStandsInForTheWhole(t *testing.T) {
	for name, getBody := range map[string]func() (io.ReadCloser, error){
		"shorter": func() (io.ReadCloser, error) { return oneShot("ord"), nil },
		"empty":   func() (io.ReadCloser, error) { return oneShot(""), nil },
		"NoBody":  func() (io.ReadCloser, error) { return http.NoBody, nil },
		"nil":     func() (io.ReadCloser, error) { return nil, nil },
		"failing": func() (io.ReadCloser, error) { return nil, os.ErrNotExist },
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
				for i := range 16 { // each mix of four choices
					method, length := []string{"POST", "PUT"}[i&1], []int64{0, 5}[i>>1&1]
					fault := []http.Handler{steadytest.Status(503), steadytest.Reset()}[i>>2&1]
					srv := o.NewServer(t, steadytest.Status(200), fault, steadytest.Status(200))
					r := newRig(t, resendRoute{wrapped: i>>3 == 1}.base(srv.Transport()), steady.Policy{})
					r.post("order") // on a used connection net/http resends by itself
					req := newRequest(t, method, apiURL, oneShot("order"))
					req.Header.Set(keyHeader, "mine")
					req.GetBody, req.ContentLength = getBody, length
					assert.NotEqual(t, 200, r.do(req).status, "mix %04b", i)
					synctest.Wait()
					assertBodies(t, srv, 2, "order")
				}
			})
		})
	}
}

func TestFaultInTheCallersBodyIsNotTheHosts(t *testing.T) {
	errDisk := errors.New("disk on fire")
	for name, tc := range map[string]struct {
		body   func() io.Reader
		length int64
		want   string
	}{
		"read error":           {func() io.Reader { return io.MultiReader(oneShot("ord"), iotest.ErrReader(errDisk)) }, 0, "disk on fire"},
		"a timeout of its own": {func() io.Reader { return iotest.ErrReader(os.ErrDeadlineExceeded) }, 0, "reading the request body"},
		"too short":            {func() io.Reader { return oneShot("ord") }, 5, "3 bytes"},
		"too long":             {func() io.Reader { return oneShot("orders") }, 5, "6 bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
				r := newRig(t, o.NewServer(t, steadytest.Hang()).Transport(), steady.Policy{})
				req := newRequest(t, http.MethodPost, apiURL, tc.body())
				req.ContentLength = tc.length
				e := steadyError(t, r.do(req).err)
				assert.ErrorContains(t, e, tc.want)
				assert.Equal(t, 1, e.Attempts)
				assert.Zero(t, r.host().Failures)
			})
		})
	}
}

func TestTrailerSetDuringTheUploadIsSent(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
		srv := o.NewServer(t, steadytest.Status(503), http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			fmt.Fprint(w, req.Trailer.Get("Checksum"))
		}))
		pr, pw := io.Pipe()
		req := newRequest(t, http.MethodPost, apiURL, pr)
		req.Trailer = http.Header{"Checksum": nil}
		go func() {
			fmt.Fprint(pw, "order")
			req.Trailer.Set("Checksum", "42")
			pw.Close()
		}()
		assert.Equal(t, "42", newRig(t, srv.Transport(), steady.Policy{}).do(req).body)
	})
}

func TestBodyIsNotReadAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &io.LimitedReader{R: zeros{}, N: 1000}
		newRig(t, &stub{answer: func(_ int, req *http.Request) (*http.Response, error) {
			_, err := io.ReadFull(req.Body, make([]byte, 10))
			synctest.Wait()
			return newResponse(503), err
		}}, steady.Policy{}).do(newRequest(t, http.MethodPost, apiURL, source))
		assert.EqualValues(t, 990, source.N)
	})
}

func TestBodyIsClosedOnceWhenNothingIsSent(t *testing.T) {
	for name, spoil := range map[string]func(*testing.T, *rig, *http.Request) *http.Request{
		"cancelled": func(t *testing.T, _ *rig, req *http.Request) *http.Request { return req.WithContext(within(t, 0)) },
		"no URL":    func(_ *testing.T, _ *rig, req *http.Request) *http.Request { req.URL = nil; return req },
		"bad policy": func(t *testing.T, _ *rig, req *http.Request) *http.Request {
			return req.WithContext(steady.WithPolicy(t.Context(), steady.Policy{Retry: steady.Retry{Attempts: -2}}))
		},
		"breaker open": func(_ *testing.T, r *rig, req *http.Request) *http.Request { r.get(); return req },
	} {
		inBubble(t, name, func(t *testing.T) {
			r, body := newRig(t, stubStatuses(503), textbook(1, time.Hour)), oneShot("order")
			e := steadyError(t, r.do(spoil(t, r, newRequest(t, http.MethodPost, apiURL, body))).err)
			assert.Zero(t, e.Attempts)
			assert.False(t, e.MaybeSent)
			assert.Equal(t, 1, body.closed())
		})
	}
}

func TestLargeUploadsStayOutOfMemory(t *testing.T) {
	size := int64(256 << 20)
	if underRaceDetector() { // which is slow for each byte
		size = 32 << 20
	}
	fromPipe := func(*testing.T) io.Reader {
		pr, pw := io.Pipe()
		go func() {
			_, err := io.CopyN(pw, zeros{}, size)
			pw.CloseWithError(err)
		}()
		return pr
	}
	fromFile := func(t *testing.T) io.Reader {
		f := fileWith(t, "")
		require.NoError(t, os.Truncate(f.Name(), size))
		return f
	}
	for name, tc := range map[string]struct {
		body     func(*testing.T) io.Reader
		spool    int64
		requests int64
	}{
		"pipe":         {fromPipe, 0, 1},
		"spooled pipe": {fromPipe, size, 2},
		"file":         {fromFile, 0, 2},
	} {
		t.Run(name, func(t *testing.T) {
			var received atomic.Int64
			sink := func(status int) http.HandlerFunc {
				return func(w http.ResponseWriter, req *http.Request) {
					n, _ := io.Copy(io.Discard, req.Body)
					received.Add(n)
					w.WriteHeader(status)
				}
			}
			srv := steadytest.Options{Stream: true}.NewServer(t, sink(503), sink(200))
			r := newRig(t, srv.Transport(), steady.Policy{Retry: steady.Retry{BaseDelay: steady.Off, SpoolBytes: tc.spool}})
			req := newRequest(t, http.MethodPut, apiURL, tc.body(t))

			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			require.NoError(t, r.do(req).err)
			runtime.ReadMemStats(&after)
			t.Logf("allocated %d KiB", (after.TotalAlloc-before.TotalAlloc)>>10)
			assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(12<<20), "all that was allocated, garbage included")
			assert.Equal(t, tc.requests*size, received.Load())
		})
	}
}

// openSpools returns the modes of this process's open files in dir.
func openSpools(dir string) (modes []os.FileMode) {
	fds, _ := filepath.Glob("/proc/self/fd/*")
	for _, fd := range fds {
		target, _ := os.Readlink(fd)
		if info, err := os.Stat(fd); err == nil && strings.HasPrefix(target, dir+"/") {
			modes = append(modes, info.Mode())
		}
	}
	return modes
}

func TestSpoolIsPrivateAndGoneOnEveryPath(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it looks for open files in /proc")
	}
	for name, end := range map[string]func(cancel func()) (*http.Response, error){
		"success":   func(func()) (*http.Response, error) { return newResponse(200), nil },
		"exhausted": func(func()) (*http.Response, error) { return newResponse(503), nil },
		"error":     func(func()) (*http.Response, error) { return nil, io.EOF },
		"cancelled": func(cancel func()) (*http.Response, error) { cancel(); return newResponse(503), nil },
		"panic":     func(func()) (*http.Response, error) { panic("base") },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			t.Setenv("TMPDIR", dir)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
				_, _ = io.Copy(io.Discard, req.Body)
				assert.Equal(t, []os.FileMode{0o600}, openSpools(dir))
				resp, err := end(cancel)
				req.Body.Close()
				return resp, err
			}), steady.Policy{Retry: steady.Retry{Attempts: 2, BaseDelay: steady.Off, BufferBytes: 1, SpoolBytes: 100}})
			call := func() { r.do(newRequest(t, http.MethodPost, apiURL, oneShot("order")).WithContext(ctx)) }
			if name == "panic" {
				assert.Panics(t, call)
			} else {
				call()
			}
			assert.Empty(t, openSpools(dir))
			left, err := os.ReadDir(dir)
			require.NoError(t, err)
			assert.Empty(t, left)
		})
	}
}

func TestUploadGoesOnIfItCannotBeSpooled(t *testing.T) {
	for _, name := range []string{"TMPDIR", "TMP"} {
		t.Setenv(name, filepath.Join(t.TempDir(), "missing"))
	}
	srv, content := steadytest.NewServer(t, steadytest.Status(503)), patterned(100_000)
	r := newRig(t, srv.Transport(), steady.Policy{Retry: steady.Retry{BufferBytes: 1000, SpoolBytes: 1 << 20}})
	assert.Equal(t, 503, r.do(newRequest(t, http.MethodPost, apiURL, oneShot(content))).status)
	assertBodies(t, srv, 1, content)
}

func TestCancelWhileTheBodyIsStillBeingRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pr, pw := io.Pipe()
		defer pw.Close()
		r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
			go func() { _, _ = io.Copy(io.Discard, req.Body) }()
			synctest.Wait()
			return nil, io.ErrUnexpectedEOF
		}), steady.Policy{Retry: steady.Retry{BaseDelay: steady.Off}})
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(50*time.Millisecond, cancel)
		req := newRequest(t, http.MethodPut, apiURL, io.NopCloser(pr)).WithContext(ctx)
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(pr), nil }
		assert.ErrorIs(t, r.do(req).err, context.Canceled)
	})
}
