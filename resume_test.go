package steady_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

const resumeTag = `ETag: "v1"`

var resumeData, resumeOther = resumeNoise(1, 1000), resumeNoise(2, 1000)

func resumeNoise(seed byte, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // never fails
	return string(data)
}

// resumeFile is an honest file server.
func resumeFile(data string, modified time.Time, lines ...string) http.Handler {
	return hintedWith(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "data.bin", modified, strings.NewReader(data))
	}), lines...)
}

var resumeV1 = resumeFile(resumeData, time.Time{}, resumeTag)

func resumeCut(n int64) http.Handler { return steadytest.CutBody(n, resumeV1) }

// resumeStream answers with no Content-Length.
func resumeStream(status int, body string, lines ...string) http.Handler {
	return hintedWith(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		w.(http.Flusher).Flush()
		_, _ = io.WriteString(w, body) // the client may have left
	}), lines...)
}

func resumePart(contentRange, body string, lines ...string) http.Handler {
	return hintedWith(steadytest.Respond(206, body), append(lines, "Content-Range: "+contentRange)...)
}

// resumeWithout hides a request header from h.
func resumeWithout(header string, h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del(header)
		h.ServeHTTP(w, r)
	})
}

func resumeGzip(s string) string {
	var buf bytes.Buffer
	w := gzip.NewWriter(&buf)
	_, _ = io.WriteString(w, s) // to memory
	w.Close()
	return buf.String()
}

func resumeRanges(srv *steadytest.Server) (ranges []string) {
	for _, req := range srv.Requests() {
		ranges = append(ranges, strings.Join(req.Header["Range"], " and "))
	}
	return ranges
}

// onEachDownload runs test on each protocol, against a server with these steps.
func onEachDownload(t *testing.T, name string, p steady.Policy, steps []http.Handler, test func(*testing.T, *rig, *steadytest.Server)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		onEachProtocol(t, func(t *testing.T, o steadytest.Options) {
			srv := o.NewServer(t, steps...)
			test(t, newRig(t, srv.Transport(), p), srv)
		})
	})
}

func resumeSteps(steps ...http.Handler) []http.Handler { return steps }

func assertDownload(t *testing.T, want string, got reply) {
	t.Helper()
	assert.NoError(t, got.err)
	assert.True(t, got.body == want, "got %d bytes that are not the %d wanted", len(got.body), len(want)) //nolint:testifylint // a diff of noise says nothing
}

func assertBrokenDownload(t *testing.T, want string, got reply) {
	t.Helper()
	assert.Error(t, got.err)
	assert.NotErrorIs(t, got.err, io.EOF, "it could pass for the end")
	assert.True(t, strings.HasPrefix(want, got.body), "wrong bytes among the %d that were read", len(got.body))
}

func TestResumeFinishes(t *testing.T) {
	old := resumeFile(resumeData, time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC))
	stream := resumeStream(200, resumeData, resumeTag)
	for _, k := range []struct {
		name   string
		steps  []http.Handler
		ranges []string // of the requests after the first
	}{
		{"uncut", resumeSteps(resumeV1), nil},
		{"cut again and again", resumeSteps(resumeCut(300)), []string{"bytes=300-", "bytes=600-", "bytes=900-"}},
		{"cut before the first byte", resumeSteps(resumeCut(0), resumeV1), []string{"bytes=0-"}},
		{"cut before the last byte", resumeSteps(resumeCut(999), resumeV1), []string{"bytes=999-"}},
		{"an old Last-Modified", resumeSteps(steadytest.CutBody(600, old)), []string{"bytes=600-"}},
		{"no length", resumeSteps(steadytest.CutBody(400, stream), resumeV1), []string{"bytes=400-"}},
		{"the whole again, where nothing was read", resumeSteps(resumeCut(0), resumeWithout("Range", resumeV1)), []string{"bytes=0-"}},
		{"the same with no length", resumeSteps(steadytest.CutBody(0, stream), stream), []string{"bytes=0-"}},
		{"a shorter part than was asked for", resumeSteps(resumeCut(400), resumePart("bytes 400-499/1000", resumeData[400:500], resumeTag), resumeV1), []string{"bytes=400-", "bytes=500-"}},
		{"a part that ends early", resumeSteps(resumeCut(400), resumeStream(206, resumeData[400:500], resumeTag, "Content-Range: bytes 400-999/1000"), resumeV1), []string{"bytes=400-", "bytes=500-"}},
		{"faults on the way", resumeSteps(resumeCut(400), steadytest.Reset(), steadytest.RetryAfter(503, time.Second), resumeV1), []string{"bytes=400-", "bytes=400-", "bytes=400-"}},
	} {
		for name, p := range map[string]steady.Policy{
			"default": {},
			"one at a time": {
				Limit: steady.Limit{Concurrent: 1}, Hedge: steady.Hedge{Max: 1, Delay: time.Second},
				Timeout: steady.Timeout{Attempt: time.Minute, Total: time.Hour, Idle: time.Minute},
			},
		} {
			onEachDownload(t, k.name+"/"+name, p, k.steps, func(t *testing.T, r *rig, srv *steadytest.Server) {
				req := newRequest(t, http.MethodGet, apiURL+"?v=1", nil)
				req.Header.Set("Authorization", "Bearer a")
				assertDownload(t, resumeData, r.do(req))
				assert.Equal(t, http.Header{"Authorization": {"Bearer a"}}, req.Header)
				assert.Equal(t, append([]string{""}, k.ranges...), resumeRanges(srv))
				for _, got := range srv.Requests()[1:] {
					assert.Contains(t, []string{`"v1"`, "Fri, 01 Jan 1999 00:00:00 GMT"}, got.Header.Get("If-Range"))
					assert.Equal(t, "Bearer a", got.Header.Get("Authorization"))
					assert.Equal(t, "/orders?v=1", got.URL.String())
				}
				assert.NotZero(t, r.get().status, "no place was left taken")
			})
		}
	}
}

func TestResumeCallersRange(t *testing.T) {
	for _, k := range []struct {
		header  http.Header
		status  int
		want    string
		resumed string
	}{
		{http.Header{"Range": {"bytes=100-299"}}, 206, resumeData[100:300], "bytes=150-299"},
		{http.Header{"Range": {"bytes=0-99"}}, 206, resumeData[:100], "bytes=50-99"},
		{http.Header{"Range": {"bytes=700-"}}, 206, resumeData[700:], "bytes=750-"},
		{http.Header{"Range": {"bytes=-200"}}, 206, resumeData[800:], "bytes=850-"},
		{http.Header{"Range": {"bytes=-5000"}}, 206, resumeData, "bytes=50-"},
		{http.Header{"Range": {"bytes=900-5000"}}, 206, resumeData[900:], "bytes=950-"},
		{http.Header{"range": {"bytes=100-299"}}, 206, resumeData[100:300], "bytes=150-299"},
		{http.Header{"Range": {"bytes=700-"}, "If-Range": {`"v1"`}}, 206, resumeData[700:], "bytes=750-"},
		{http.Header{"Range": {"bytes=700-"}, "If-Range": {`"v0"`}}, 200, resumeData, "bytes=50-"},
		{http.Header{"If-None-Match": {`"v0"`}}, 200, resumeData, "bytes=50-"},
	} {
		onEachDownload(t, fmt.Sprint(k.header), steady.Policy{}, resumeSteps(resumeCut(50), resumeV1), func(t *testing.T, r *rig, srv *steadytest.Server) {
			req := newRequest(t, http.MethodGet, apiURL, nil)
			req.Header = k.header.Clone()
			got := r.do(req)
			assertDownload(t, k.want, got)
			assert.Equal(t, k.status, got.status)
			assert.Equal(t, []string{k.resumed}, resumeRanges(srv)[1:])
			assert.Equal(t, k.header, req.Header)
		})
	}
	// Scripted, since whether ServeContent takes several ranges depends on GODEBUG.
	onEachDownload(t, "the only one of several that exists", steady.Policy{}, resumeSteps(
		steadytest.CutBody(50, resumePart("bytes 100-299/1000", resumeData[100:300], resumeTag)), resumeV1,
	), func(t *testing.T, r *rig, srv *steadytest.Server) {
		req := newRequest(t, http.MethodGet, apiURL, nil)
		req.Header.Set("Range", "bytes=100-299,5000-")
		assertDownload(t, resumeData[100:300], r.do(req))
		assert.Equal(t, []string{"bytes=100-299,5000-", "bytes=150-299"}, resumeRanges(srv))
	})
	onEachDownload(t, "of unknown size", steady.Policy{}, resumeSteps(
		steadytest.CutBody(50, resumePart("bytes 100-299/*", resumeData[100:300], resumeTag)),
		resumePart("bytes 150-299/*", resumeData[150:300], resumeTag),
	), func(t *testing.T, r *rig, _ *steadytest.Server) {
		req := newRequest(t, http.MethodGet, apiURL, nil)
		req.Header.Set("Range", "bytes=100-299")
		assertDownload(t, resumeData[100:300], r.do(req))
	})
}

func TestResumeIsNotTried(t *testing.T) {
	tagged := func(status int) http.Handler { return hintedWith(steadytest.Respond(status, resumeData), resumeTag) }
	old, now := time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, k := range []struct {
		name, method, body string
		header             http.Header
		retry              steady.Retry
		server             http.Handler
	}{
		{name: "no validator", server: resumeFile(resumeData, time.Time{})},
		{name: "a weak ETag", server: resumeFile(resumeData, old, `ETag: W/"v1"`)},
		{name: "an unquoted ETag", server: resumeFile(resumeData, old, "ETag: v1")},
		{name: "a fresh Last-Modified", server: resumeFile(resumeData, now)},
		{name: "no ranges", server: hintedWith(tagged(200), "Accept-Ranges: none")},
		{name: "an error", server: tagged(404)},
		{name: "a POST", method: http.MethodPost, server: resumeV1},
		{name: "a GET with a body", body: "query", server: resumeV1},
		{
			name: "several ranges", header: http.Header{"Range": {"bytes=0-99,500-599"}},
			server: hintedWith(tagged(206), "Content-Type: multipart/byteranges; boundary=a"),
		},
		{name: "a range at odds with its length", server: resumePart("bytes 0-499/1000", resumeData, resumeTag)},
		{name: "decompressed by the base", server: resumeFile(resumeGzip(resumeData), old, resumeTag, "Content-Encoding: gzip")},
		{
			name: "compressed as it is sent", header: http.Header{"Accept-Encoding": {"gzip"}},
			server: resumeStream(200, resumeGzip(resumeData), resumeTag, "Content-Encoding: gzip"),
		},
		{name: "Resumes is off", retry: steady.Retry{Resumes: steady.Off}, server: resumeV1},
		{name: "one attempt", retry: steady.Retry{Attempts: 1}, server: resumeV1},
	} {
		steps := resumeSteps(steadytest.CutBody(200, k.server), k.server)
		onEachDownload(t, k.name, steady.Policy{Retry: k.retry}, steps, func(t *testing.T, r *rig, srv *steadytest.Server) {
			req := newRequest(t, k.method, apiURL, strings.NewReader(k.body))
			if k.header != nil {
				req.Header = k.header
			}
			got := r.do(req)
			assert.NotZero(t, got.status)
			assert.Error(t, got.err)
			assert.Len(t, srv.Requests(), 1)
		})
	}
}

func TestResumeStoredGzip(t *testing.T) {
	packed := resumeGzip(resumeData)
	stored := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Range") == "" { // ServeContent gives the length only of an encoded range
			w.Header().Set("Content-Length", strconv.Itoa(len(packed)))
		}
		resumeFile(packed, time.Time{}, resumeTag, "Content-Encoding: gzip").ServeHTTP(w, r)
	})
	onEachDownload(t, "asked for by the caller", steady.Policy{}, resumeSteps(steadytest.CutBody(300, stored)), func(t *testing.T, r *rig, _ *steadytest.Server) {
		req := newRequest(t, http.MethodGet, apiURL, nil)
		req.Header.Set("Accept-Encoding", "gzip")
		assertDownload(t, packed, r.do(req))
	})
}

// resumeLies are answers to "bytes=400-" that do not continue resumeData.
var resumeLies = map[string]http.Handler{
	"changed":                    resumeFile(resumeOther, time.Time{}, `ETag: "v2"`),
	"changed, ignoring If-Range": resumeWithout("If-Range", resumeFile(resumeOther, time.Time{}, `ETag: "v2"`)),
	"a weak validator":           resumeWithout("If-Range", resumeFile(resumeOther, time.Time{}, `ETag: W/"v1"`)),
	"no validator":               resumeWithout("If-Range", resumeFile(resumeOther, time.Time{})),
	"grown, under the same ETag": resumeFile(resumeOther+"more", time.Time{}, resumeTag),
	"shrunk":                     resumeFile(resumeOther[:300], time.Time{}, resumeTag),
	"a whole 200":                resumeWithout("Range", resumeV1),
	"a 200 with a range":         hintedWith(steadytest.Respond(200, resumeData), resumeTag, "Content-Range: bytes 400-999/1000"),
	"an earlier offset":          resumePart("bytes 399-999/1000", resumeData[399:], resumeTag),
	"a later offset":             resumePart("bytes 401-999/1000", resumeData[401:], resumeTag),
	"another length":             resumePart("bytes 400-999/1000", resumeData, resumeTag),
	"more than its range":        resumeStream(206, resumeData[400:]+"more", resumeTag, "Content-Range: bytes 400-499/1000"),
	"past the end":               resumePart("bytes 400-1399/1000", resumeOther, resumeTag),
	"no size":                    resumePart("bytes 400-999/*", resumeOther[400:], resumeTag),
	"no range":                   resumePart("", resumeOther[400:], resumeTag),
	"another unit":               resumePart("items 400-999/1000", resumeOther[400:], resumeTag),
	"another encoding":           resumePart("bytes 400-999/1000", resumeOther[400:], resumeTag, "Content-Encoding: br"),
	"a redirect":                 hinted(302, "Location: /elsewhere"),
	"not modified":               hinted(304, resumeTag),
	"gone":                       steadytest.Status(404),
	"failing":                    steadytest.Status(503),
}

func TestResumeNeverSplices(t *testing.T) {
	for name, lie := range resumeLies {
		onEachDownload(t, name, steady.Policy{Limit: steady.Limit{Concurrent: 1}}, resumeSteps(resumeCut(400), lie), func(t *testing.T, r *rig, srv *steadytest.Server) {
			resp, err := r.client().Get(apiURL)
			require.NoError(t, err)
			body, err := io.ReadAll(resp.Body)
			assertBrokenDownload(t, resumeData, reply{body: string(body), err: err})
			sent := len(srv.Requests())

			n, again := resp.Body.Read(make([]byte, 1))
			assert.Zero(t, n)
			assert.Equal(t, err, again)
			assert.Len(t, srv.Requests(), sent)

			resp.Body.Close()
			assert.NotErrorIs(t, r.getWith(within(t, time.Minute)).err, steady.ErrRateLimited, "a place was left taken")
		})
	}
	day := func(n int) time.Time { return time.Date(1999, 1, n, 0, 0, 0, 0, time.UTC) }
	onEachDownload(t, "another Last-Modified", steady.Policy{}, resumeSteps(
		steadytest.CutBody(400, resumeFile(resumeData, day(1))), resumeWithout("If-Range", resumeFile(resumeOther, day(2))),
	), func(t *testing.T, r *rig, _ *steadytest.Server) {
		got := r.get()
		assertBrokenDownload(t, resumeData, got)
		assert.ErrorContains(t, got.err, "the resource has changed")
	})
}

func TestResumeNeedsProgress(t *testing.T) {
	p := steady.Policy{Retry: steady.Retry{Resumes: 3, Jitter: steady.NoJitter}}
	onEachDownload(t, "none", p, resumeSteps(resumeCut(400), resumeCut(0)), func(t *testing.T, r *rig, srv *steadytest.Server) {
		got := r.observed().get()
		assertBrokenDownload(t, resumeData, got)
		assert.ErrorContains(t, got.err, "Retry.Resumes")
		assert.Len(t, srv.Requests(), 4)
		assert.Equal(t, 600*time.Millisecond, got.took)
		assert.Len(t, r.events(steady.EventResume), 3)
	})
	onEachDownload(t, "a byte now and then", p, resumeSteps(
		resumeCut(0), resumeCut(0), resumeCut(0), resumeCut(1), resumeCut(0), resumeCut(0), resumeV1,
	), func(t *testing.T, r *rig, _ *steadytest.Server) { assertDownload(t, resumeData, r.get()) })
	onEachDownload(t, "no wait into the deadline", p, resumeSteps(resumeCut(0)), func(t *testing.T, r *rig, _ *steadytest.Server) {
		got := r.getWith(within(t, 500*time.Millisecond))
		assertBrokenDownload(t, resumeData, got)
		assert.Equal(t, 200*time.Millisecond, got.took)
	})
	onEachDownload(t, "under another Transport", p, resumeSteps(resumeCut(400), resumeCut(0)), func(t *testing.T, r *rig, srv *steadytest.Server) {
		assertBrokenDownload(t, resumeData, newRig(t, r.Transport, p).get())
		assert.Len(t, srv.Requests(), 4)
	})
}

func TestResumeAfterAStall(t *testing.T) {
	p := steady.Policy{Timeout: steady.Timeout{Idle: 5 * time.Second, Total: time.Second}}
	onEachDownload(t, "past Timeout.Total", p, resumeSteps(steadytest.StallBody(300, time.Hour, resumeV1)), func(t *testing.T, r *rig, _ *steadytest.Server) {
		got := r.get()
		assertDownload(t, resumeData, got)
		assert.Equal(t, 15*time.Second, got.took)
	})
	onEachDownload(t, "for good", p, resumeSteps(steadytest.StallBody(0, time.Hour, resumeV1)), func(t *testing.T, r *rig, _ *steadytest.Server) {
		got := r.get()
		assert.ErrorContains(t, got.err, "Timeout.Idle")
		assert.True(t, os.IsTimeout(got.err))
	})
}

func TestResumeRidesOutARestart(t *testing.T) {
	p := steady.Policy{Retry: steady.Retry{Jitter: steady.NoJitter}}
	onEachDownload(t, "of 2 s", p, resumeSteps(steadytest.StallBody(400, time.Hour, resumeV1), resumeV1), func(t *testing.T, r *rig, srv *steadytest.Server) {
		time.AfterFunc(time.Second, srv.Down)
		time.AfterFunc(3*time.Second, srv.Up)
		assertDownload(t, resumeData, r.get())
	})
}

func TestResumeIsInterrupted(t *testing.T) {
	for when, next := range map[string][]http.Handler{
		"in the first body": {steadytest.StallBody(400, time.Hour, resumeV1)},
		"in the backoff":    {resumeCut(400), resumeCut(0)},
		"in a hint":         {resumeCut(400), steadytest.RetryAfter(503, time.Minute)},
		"in the request":    {resumeCut(400), steadytest.Hang()},
		"in a later body":   {resumeCut(400), steadytest.StallBody(100, time.Hour, resumeV1)},
	} {
		p := steady.Policy{Retry: steady.Retry{BaseDelay: time.Minute, Jitter: steady.NoJitter}, Limit: steady.Limit{Concurrent: 1}}
		for _, how := range []string{"Close", "cancel"} {
			onEachDownload(t, how+" "+when, p, next, func(t *testing.T, r *rig, srv *steadytest.Server) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				resp, err := r.RoundTrip(newRequest(t, http.MethodGet, apiURL, nil).WithContext(ctx))
				require.NoError(t, err)
				defer resp.Body.Close()
				start := time.Now()
				time.AfterFunc(time.Second, map[string]func(){"Close": func() { resp.Body.Close() }, "cancel": cancel}[how])

				body, err := io.ReadAll(resp.Body)
				assertBrokenDownload(t, resumeData, reply{body: string(body), err: err})
				assert.Equal(t, how == "cancel", errors.Is(err, context.Canceled), err)
				assert.Equal(t, time.Second, time.Since(start))
				time.Sleep(time.Hour)
				assert.Len(t, srv.Requests(), len(next))

				r.getWith(within(t, time.Second))
				assert.Greater(t, len(srv.Requests()), len(next), "a place was left taken")
			})
		}
	}
	onEachDownload(t, "Client.Timeout", steady.Policy{}, resumeSteps(resumeCut(400), steadytest.Hang()), func(t *testing.T, r *rig, _ *steadytest.Server) {
		resp, err := (&http.Client{Transport: r.Transport, Timeout: time.Second}).Get(apiURL)
		require.NoError(t, err)
		defer resp.Body.Close()
		_, err = io.ReadAll(resp.Body)
		assert.True(t, os.IsTimeout(err), err)
	})
}

func TestResumeAfterARedirect(t *testing.T) {
	steps := resumeSteps(hinted(302, "Location: http://cdn.example.net/file?sig=1"), resumeCut(600))
	onEachDownload(t, "to another host", steady.Policy{}, steps, func(t *testing.T, r *rig, srv *steadytest.Server) {
		req := newRequest(t, http.MethodGet, apiURL, nil)
		req.Header.Set("Authorization", "Bearer a")
		resp, err := r.client().Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		assertDownload(t, resumeData, reply{body: string(body), err: err})

		got := srv.Requests()
		require.Len(t, got, 3)
		assert.Equal(t, "cdn.example.net/file?sig=1", got[2].Host+got[2].URL.String())
		assert.Empty(t, got[2].Header.Get("Authorization"))
	})
}

func TestResumeAndTheBasesOwnErrors(t *testing.T) {
	checksum := errors.New("bad checksum")
	for _, k := range []struct {
		name      string
		after     int
		err, want error
	}{
		{"a break after the last byte", 1000, io.ErrUnexpectedEOF, nil},
		{"a verdict after the last byte", 1000, checksum, checksum},
		{"a permanent error", 400, steady.Permanent(checksum), checksum},
	} {
		t.Run(k.name, func(t *testing.T) {
			body := &countedBody{Reader: io.MultiReader(strings.NewReader(resumeData[:k.after]), iotest.ErrReader(k.err))}
			base := &stub{answer: func(int, *http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Etag": {`"v1"`}}, ContentLength: 1000, Body: body}, nil
			}}
			assert.ErrorIs(t, newRig(t, base, steady.Policy{}).get().err, k.want)
			assert.Equal(t, 1, base.sent())
			assert.Equal(t, 1, body.closed())
		})
	}
	resetAtEnd := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		resumeV1.ServeHTTP(w, r)
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	onEachDownload(t, "a reset after the last byte", steady.Policy{}, resumeSteps(resetAtEnd), func(t *testing.T, r *rig, srv *steadytest.Server) {
		assertDownload(t, resumeData, r.get())
		assert.Len(t, srv.Requests(), 1)
	})
}

func TestResumeGivesExactBytesOrAnError(t *testing.T) {
	liars := []string{
		"changed", "changed, ignoring If-Range", "a weak validator", "no validator", "grown, under the same ETag",
		"a whole 200", "an earlier offset", "a later offset", "another length", "no range", "another encoding", "gone",
	}
	for seed := range uint64(300) {
		inBubble(t, fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			steps, honest := resumeSteps(resumeCut(random.Int64N(300))), true
			for range random.IntN(5) { // too few to use up Attempts or Resumes
				faults := resumeSteps(resumeCut(0), resumeCut(random.Int64N(300)), steadytest.Reset(), steadytest.Status(503),
					steadytest.Hang(), steadytest.StallBody(random.Int64N(300), time.Hour, resumeV1))
				if random.IntN(5) == 0 {
					faults, honest = resumeSteps(resumeLies[liars[random.IntN(len(liars))]]), false
				}
				steps = append(steps, faults[random.IntN(len(faults))])
			}
			srv := steadytest.Options{InMemory: true, HTTP2: seed%2 == 0}.NewServer(t, append(steps, resumeV1)...)
			r := newRig(t, srv.Transport(), steady.Policy{
				Timeout: steady.Timeout{Attempt: time.Second, Idle: time.Second},
				Limit:   steady.Limit{Concurrent: random.IntN(2)},
			})
			req, want := newRequest(t, http.MethodGet, apiURL, nil), resumeData
			if from, to := random.IntN(500), 500+random.IntN(500); random.IntN(2) == 0 {
				req.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", from, to))
				want = want[from : to+1]
			}
			resp, err := r.RoundTrip(req)
			require.NoError(t, err)
			defer resp.Body.Close()

			var got reply
			for buf := make([]byte, 400); got.err == nil; {
				var n int
				n, got.err = resp.Body.Read(buf[:random.IntN(len(buf))])
				got.body += string(buf[:n])
			}
			if errors.Is(got.err, io.EOF) {
				assertDownload(t, want, reply{body: got.body})
			} else {
				assertBrokenDownload(t, want, got)
				assert.False(t, honest, "an honest server's file did not arrive: %v", got.err)
			}
		})
	}
}

// resumeRing is a large file that repeats a block whose length is a prime.
type resumeRing []byte

func (r resumeRing) at(offset int64) []byte { return r[offset%int64(len(r)):] }

func TestResumeGibibyteInFlatMemory(t *testing.T) {
	const cuts = 100
	size := int64(1 << 30)
	if testing.Short() || underRaceDetector() {
		size /= 16 // the race detector checks each byte, several times
	}
	ring := resumeRing(resumeNoise(3, 1_000_003))
	file := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var from int64
		status := http.StatusOK
		if _, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from); err == nil {
			status = http.StatusPartialContent
			w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, size-1, size))
		}
		w.Header().Set("Etag", `"v1"`)
		w.Header().Set("Content-Length", fmt.Sprint(size-from))
		w.WriteHeader(status)
		for from < size {
			block := ring.at(from)
			n, err := w.Write(block[:min(int64(len(block)), size-from)])
			if from += int64(n); err != nil {
				return
			}
		}
	})
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	onEachSocket(t, func(t *testing.T, o steadytest.Options) {
		var peak int64
		srv := o.NewServer(t, steadytest.Times(cuts, steadytest.CutBody(size/(cuts+1), file)), file)
		base := srv.Transport()
		base.HTTP2 = &http.HTTP2Config{MaxReadFrameSize: 1 << 20}
		before := heap()
		resp, err := newRig(t, base, steady.Policy{}).client().Get(srv.URL)
		require.NoError(t, err)
		defer resp.Body.Close()

		var read int64
		for buf := make([]byte, 256<<10); err == nil; {
			var n int
			want := ring.at(read)
			n, err = resp.Body.Read(buf[:min(len(buf), len(want))])
			if !bytes.Equal(buf[:n], want[:n]) {
				t.Fatalf("wrong bytes at %d", read)
			}
			if step := size / 16; read/step != (read+int64(n))/step {
				peak = max(peak, heap()-before)
			}
			read += int64(n)
		}
		assert.Equal(t, io.EOF, err)
		assert.Equal(t, size, read)
		assert.Len(t, srv.Requests(), cuts+1)
		assert.Less(t, peak, int64(16<<20))
		t.Logf("%d MiB grew the heap by %d KiB at most", size>>20, peak>>10)
	})
}

func TestResumeCost(t *testing.T) {
	const old = "Last-Modified: Fri, 01 Jan 1999 00:00:00 GMT"
	assertFreeGET(t, 200, 1000, hintDate, "Content-Type: text/plain")
	assertFreeGET(t, 200, 1000, hintDate, `ETag: W/"v1"`, old)
	assertFreeGET(t, 200, 1000, hintDate, "Last-Modified: Fri, 25 Dec 2026 19:00:00 GMT")
	assertFreeGET(t, 200, 1000, hintDate, "Last-Modified: Fri, 01 Jan 1999 00:00:00 UTC")
	assertFreeGET(t, 200, 1000, resumeTag, "Accept-Ranges: none")
	assertFreeGET(t, 200, -1, resumeTag, "Content-Encoding: gzip")
	assertFreeGET(t, 206, 1000, resumeTag, "Content-Type: multipart/byteranges; boundary=a")

	assert.EqualValues(t, 1, allocationsOfGET(t, 200, 1000, resumeTag))
	assert.EqualValues(t, 1, allocationsOfGET(t, 200, 1000, hintDate, old))
	assert.EqualValues(t, 1, allocationsOfGET(t, 206, 10, resumeTag, "Content-Range: bytes 0-9/1000"))
}

func TestResumeOutlastsARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const content = "0123456789"
		file := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("ETag", `"v1"`)
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
		})
		srv := steadytest.Options{InMemory: true}.NewServer(t,
			steadytest.CutBody(4, file), steadytest.Times(4, steadytest.Status(http.StatusBadGateway)), file)
		transport := &steady.Transport{Base: srv.Transport()}
		require.NoError(t, transport.Configure(steady.Config{Default: steady.Policy{Retry: steady.Retry{Attempts: 2}}}))

		resp, err := (&http.Client{Transport: transport}).Get(srv.URL)
		require.NoError(t, err)
		defer resp.Body.Close()
		got, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Equal(t, content, string(got))
	})
}

func TestResumeObeysTheHintThatEndedATry(t *testing.T) {
	p := steady.Policy{Retry: steady.Retry{Attempts: 1, Resumes: 5, Jitter: steady.NoJitter}}
	for name, refusal := range map[string]http.Handler{
		"503":           steadytest.RetryAfter(503, 30*time.Second),
		"429":           steadytest.RetryAfter(429, 30*time.Second),
		"a spent quota": hinted(403, "X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 30"),
	} {
		onEachDownload(t, name, p, resumeSteps(resumeCut(400), refusal, resumeCut(400), resumeV1), func(t *testing.T, r *rig, _ *steadytest.Server) {
			got := r.get()
			assertDownload(t, resumeData, got)
			assert.Equal(t, 30200*time.Millisecond, got.took)
		})
	}
	for name, hint := range map[string]time.Duration{"past MaxRetryAfter": 2 * time.Minute, "past the deadline": time.Minute} {
		onEachDownload(t, name, p, resumeSteps(resumeCut(400), steadytest.RetryAfter(503, hint), resumeV1), func(t *testing.T, r *rig, srv *steadytest.Server) {
			got := r.getWith(within(t, 2*hint-time.Minute+time.Millisecond))
			assertBrokenDownload(t, resumeData, got)
			assert.Zero(t, got.took)
			assert.Len(t, srv.Requests(), 2)
		})
	}
}

func TestResumeErrorNeverPassesForTheEnd(t *testing.T) {
	inBubble(t, "the server hangs up on each resumption", func(t *testing.T) {
		hangUp := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		srv := steadytest.Options{InMemory: true}.NewServer(t, resumeCut(400), hangUp)
		got := newRig(t, srv.Transport(), steady.Policy{Breaker: steady.Breaker{Failures: steady.Off}}).get()
		assertBrokenDownload(t, resumeData, got)
		assert.ErrorIs(t, got.err, io.ErrUnexpectedEOF)
		assert.ErrorIs(t, steadyError(t, got.err), io.EOF)
	})
}
