package compat

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

const s3Attempts = 3 // the SDK's default

func s3Client(t *testing.T, srv *s3Server, options ...func(*s3.Options)) *s3.Client {
	cfg := aws.Config{
		Region:       s3Region,
		BaseEndpoint: &srv.URL,
		Credentials:  aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return s3Credentials, nil }),
		Retryer:      func() aws.Retryer { return retry.AddWithMaxBackoffDelay(retry.NewStandard(), time.Millisecond) },
	}
	transport := &steady.Transport{Base: srv.Client().Transport}
	err := transport.Configure(steady.Config{Default: steady.Policy{
		Idempotency: steady.Idempotency{Mode: steady.NoKey},
	}})
	require.NoError(t, err)
	client := s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.HTTPClient = &http.Client{
			Transport:     transport,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}
		o.UsePathStyle = true
	})
	return s3.New(client.Options(), options...)
}

func withoutRetries(o *s3.Options) { o.Retryer = aws.NopRetryer{} }

var (
	s3Bucket, s3Key = aws.String("pantry"), aws.String("green tea/no+1.txt")
	s3Content       = bytes.Repeat([]byte("0123456789abcdef"), 1<<14)
	s3SlowDown      = s3Error(503, "SlowDown")
	s3OK            = steadytest.Respond(200, "")

	s3Object = steadytest.Header("ETag", `"v1"`, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(s3Content))
	}))
)

func putObject(ctx context.Context, client *s3.Client, body io.Reader) error {
	_, err := client.PutObject(ctx, &s3.PutObjectInput{Bucket: s3Bucket, Key: s3Key, Body: body})
	return err
}

// assertSigned checks that n requests came, each with a valid signature and the whole payload.
func assertSigned(t *testing.T, srv *s3Server, n int, payload io.Reader) {
	t.Helper()
	want, err := digestOf(payload)
	require.NoError(t, err)
	require.Len(t, srv.received(), n)
	for _, r := range srv.received() {
		assert.NoError(t, r.err)
		assert.Equal(t, want, r.digest)
	}
}

func assertS3Code(t *testing.T, err error, code string) {
	t.Helper()
	var typed smithy.APIError
	require.ErrorAs(t, err, &typed)
	assert.Equal(t, code, typed.ErrorCode())
}

func TestS3(t *testing.T) {
	for name, tt := range map[string]struct {
		options []func(*s3.Options)
		want    int
	}{
		"the SDK retries": {want: s3Attempts},
		"steady retries":  {[]func(*s3.Options){withoutRetries}, attempts},
	} {
		for _, tls := range []bool{false, true} {
			put := func(t *testing.T, n int, steps ...http.Handler) error {
				srv := newS3Server(t, tls, steps...)
				err := putObject(quick(t), s3Client(t, srv, tt.options...), bytes.NewReader(s3Content))
				assertSigned(t, srv, n, bytes.NewReader(s3Content))
				return err
			}
			t.Run(fmt.Sprintf("%s/tls=%t", name, tls), func(t *testing.T) {
				require.NoError(t, put(t, 3, steadytest.Reset(), s3SlowDown, s3OK))
				assertS3Code(t, put(t, tt.want, s3SlowDown), "SlowDown")
				require.ErrorAs(t, put(t, tt.want, steadytest.Reset()), new(*steady.Error))
			})
		}
	}
}

func TestS3SignsEachOfItsOwnAttempts(t *testing.T) {
	srv := newS3Server(t, false, s3SlowDown, s3Error(404, "NoSuchKey"))

	_, err := s3Client(t, srv).GetObject(quick(t), &s3.GetObjectInput{Bucket: s3Bucket, Key: s3Key})

	require.ErrorAs(t, err, new(*types.NoSuchKey))
	assertSigned(t, srv, 2, http.NoBody)
	assert.Contains(t, srv.received()[1].header.Get("Amz-Sdk-Request"), "attempt=2")
}

func TestS3ServerRefusesAChangedRequest(t *testing.T) {
	srv := newS3Server(t, false, s3OK)
	client := s3Client(t, srv, func(o *s3.Options) {
		next := o.HTTPClient
		o.HTTPClient = smithyhttp.ClientDoFunc(func(req *http.Request) (*http.Response, error) {
			req.Header.Set("Amz-Sdk-Request", "attempt=2; max=3")
			return next.Do(req)
		})
	})
	assertS3Code(t, putObject(quick(t), client, strings.NewReader("tea")), "SignatureDoesNotMatch")
}

func TestS3InjectedKeyKeepsTheSignature(t *testing.T) {
	srv := newS3Server(t, false, s3SlowDown,
		steadytest.Respond(200, "<InitiateMultipartUploadResult><UploadId>u1</UploadId></InitiateMultipartUploadResult>"))

	out, err := s3Client(t, srv, withoutRetries).CreateMultipartUpload(repeatable(t),
		&s3.CreateMultipartUploadInput{Bucket: s3Bucket, Key: s3Key})

	require.NoError(t, err)
	assert.Equal(t, "u1", *out.UploadId)
	assertSigned(t, srv, 2, http.NoBody)
	assert.NotEmpty(t, srv.received()[1].header.Get("Idempotency-Key"))
}

func TestS3StillRetriesItsPosts(t *testing.T) {
	srv := newS3Server(t, false, steadytest.Reset(), s3SlowDown)

	_, err := s3Client(t, srv).CreateMultipartUpload(quick(t), &s3.CreateMultipartUploadInput{Bucket: s3Bucket, Key: s3Key})

	assertS3Code(t, err, "SlowDown")
	assertSigned(t, srv, s3Attempts, http.NoBody)
}

func TestS3OpenBreakerStopsTheSDK(t *testing.T) {
	srv := newS3Server(t, false, s3Error(500, "InternalError"))
	ctx := steady.WithPolicy(t.Context(), steady.Policy{Breaker: steady.Breaker{Failures: 1, Cooldown: time.Hour}})

	err := putObject(ctx, s3Client(t, srv), strings.NewReader("tea"))

	require.ErrorIs(t, err, steady.ErrCircuitOpen)
	assert.NotErrorAs(t, err, new(*retry.MaxAttemptsError))
	assertSigned(t, srv, 1, strings.NewReader("tea"))
}

func TestS3UploadFromTheMiddleOfAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "object")
	require.NoError(t, os.WriteFile(path, s3Content, 0o600))
	for name, options := range map[string][]func(*s3.Options){"the SDK retries": nil, "steady retries": {withoutRetries}} {
		t.Run(name, func(t *testing.T) {
			file, err := os.Open(path)
			require.NoError(t, err)
			defer file.Close()
			_, err = file.Seek(5, io.SeekStart)
			require.NoError(t, err)
			srv := newS3Server(t, false, s3SlowDown, s3OK)

			require.NoError(t, putObject(quick(t), s3Client(t, srv, options...), file))

			assertSigned(t, srv, 2, bytes.NewReader(s3Content[5:]))
		})
	}
}

// pattern is an endless file.
type pattern struct{}

func (pattern) ReadAt(p []byte, offset int64) (n int, _ error) {
	for n < len(p) {
		n += copy(p[n:], s3Content[(offset+int64(n))%int64(len(s3Content)):])
	}
	return n, nil
}

func TestS3LargeUpload(t *testing.T) {
	const size = 64 << 20
	large := func() io.Reader { return io.NewSectionReader(pattern{}, 0, size) }

	t.Run("the SDK rewinds it, and nothing is copied", func(t *testing.T) {
		srv := newS3Server(t, false, s3SlowDown, s3OK)
		client := s3Client(t, srv)
		var before, after runtime.MemStats

		runtime.ReadMemStats(&before)
		require.NoError(t, putObject(quick(t), client, large()))
		runtime.ReadMemStats(&after)

		assertSigned(t, srv, 2, large())
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(4<<20), "less than one BufferBytes")
	})
	t.Run("steady cannot seek through the SDK's wrapper", func(t *testing.T) {
		srv := newS3Server(t, false, s3SlowDown, s3OK)
		assertS3Code(t, putObject(quick(t), s3Client(t, srv, withoutRetries), large()), "SlowDown")
		assertSigned(t, srv, 1, large())
	})
	t.Run("but can spool", func(t *testing.T) {
		srv := newS3Server(t, false, s3SlowDown, s3OK)
		ctx := steady.WithPolicy(quick(t), steady.Policy{Retry: steady.Retry{SpoolBytes: size}})
		require.NoError(t, putObject(ctx, s3Client(t, srv, withoutRetries), large()))
		assertSigned(t, srv, 2, large())
	})
}

func TestS3Redirect(t *testing.T) {
	found := steadytest.Header("Location", "/elsewhere", steadytest.Status(302))
	t.Run("the recipe reports it", func(t *testing.T) {
		srv := newS3Server(t, false, found, s3OK)
		var typed *smithyhttp.ResponseError
		require.ErrorAs(t, putObject(quick(t), s3Client(t, srv), strings.NewReader("tea")), &typed)
		assert.Equal(t, 302, typed.HTTPStatusCode())
		assert.Len(t, srv.received(), 1)
	})
	t.Run("a plain client takes a GET for the upload", func(t *testing.T) {
		elsewhere := steadytest.NewServer(t, s3OK)
		srv := newS3Server(t, false, http.RedirectHandler(elsewhere.URL, http.StatusFound))
		client := s3Client(t, srv, func(o *s3.Options) { o.HTTPClient = &http.Client{Transport: newTransport(t)} })
		require.NoError(t, putObject(quick(t), client, strings.NewReader("tea")))
		assertOneCall(t, elsewhere, 1)
		assert.Equal(t, http.MethodGet, elsewhere.Requests()[0].Method)
	})
}

func getObject(t *testing.T, srv *s3Server, byteRange *string) ([]byte, error) {
	out, err := s3Client(t, srv).GetObject(quick(t), &s3.GetObjectInput{Bucket: s3Bucket, Key: s3Key, Range: byteRange})
	require.NoError(t, err)
	defer out.Body.Close()
	return io.ReadAll(out.Body)
}

func TestS3DownloadResumesUnderItsSignature(t *testing.T) {
	srv := newS3Server(t, false, steadytest.Times(2, steadytest.CutBody(1000, s3Object)), s3Object)

	got, err := getObject(t, srv, nil)

	require.NoError(t, err)
	assert.True(t, bytes.Equal(s3Content, got))
	assertSigned(t, srv, 3, http.NoBody)
}

// The SDK signs Range, so another range cannot be asked for.
func TestS3DownloadOfARangeEndsInAnError(t *testing.T) {
	srv := newS3Server(t, false, steadytest.CutBody(1000, s3Object), s3Object)

	got, err := getObject(t, srv, aws.String("bytes=16-"))

	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.Equal(t, s3Content[16:1016], got)
}
