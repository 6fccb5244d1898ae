package compat

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/steady/steady/steadytest"
)

const s3Region = "us-east-1"

var s3Credentials = aws.Credentials{AccessKeyID: "DUMMY", SecretAccessKey: "dummy", SessionToken: "dummy"}

// s3Server refuses a request whose signature or payload is wrong, as S3 does,
// and gives the rest to a script.
type s3Server struct {
	*httptest.Server
	script http.Handler

	mu       sync.Mutex
	requests []s3Request
}

type s3Request struct {
	method string
	header http.Header
	digest string // of the payload
	err    error  // why it was refused
}

// newS3Server can use TLS, over which the SDK sends an unsigned payload in
// chunks. Without, it signs the payload.
func newS3Server(t *testing.T, tls bool, steps ...http.Handler) *s3Server {
	s := &s3Server{script: steadytest.Script(steps...)}
	s.Server = httptest.NewUnstartedServer(s)
	if tls {
		s.StartTLS()
	} else {
		s.Start()
	}
	t.Cleanup(s.Close)
	return s
}

func (s *s3Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	digest, err := readPayload(r)
	err = errors.Join(err, verifySignature(r))
	s.mu.Lock()
	s.requests = append(s.requests, s3Request{r.Method, r.Header, digest, err})
	s.mu.Unlock()
	if err != nil {
		s3Error(403, "SignatureDoesNotMatch").ServeHTTP(w, r)
		return
	}
	s.script.ServeHTTP(w, r)
}

func (s *s3Server) received() []s3Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func s3Error(status int, code string) http.Handler {
	return steadytest.Respond(status, "<Error><Code>"+code+"</Code></Error>")
}

func digestOf(r io.Reader) (string, error) {
	sum := sha256.New()
	_, err := io.Copy(sum, r)
	return hex.EncodeToString(sum.Sum(nil)), err
}

func readPayload(r *http.Request) (string, error) {
	signed := r.Header.Get("X-Amz-Content-Sha256")
	if strings.HasPrefix(signed, "STREAMING-") {
		defer io.Copy(io.Discard, r.Body) //nolint:errcheck // only the checksum trailer is left
		return digestOf(httputil.NewChunkedReader(r.Body))
	}
	digest, err := digestOf(r.Body)
	if err == nil && signed != "UNSIGNED-PAYLOAD" && signed != digest {
		err = errors.New("the payload is not the one that was signed")
	}
	return digest, err
}

// verifySignature signs what arrived, and compares.
func verifySignature(r *http.Request) error {
	auth := r.Header.Get("Authorization")
	_, list, _ := strings.Cut(auth, "SignedHeaders=")
	list, _, _ = strings.Cut(list, ",")
	signed := strings.Split(list, ";")

	again := r.Clone(r.Context())
	again.URL.Host = r.Host
	for name := range r.Header {
		if name = strings.ToLower(name); slices.Contains(signed, name) {
			continue
		}
		if strings.HasPrefix(name, "x-amz-") {
			return fmt.Errorf("%s is not signed", name)
		}
		again.Header.Del(name)
	}
	again.Header.Del("Content-Length") // the signer takes it from ContentLength
	at, err := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	if err != nil {
		return err
	}
	err = v4.NewSigner().SignHTTP(r.Context(), s3Credentials, again, r.Header.Get("X-Amz-Content-Sha256"), "s3", s3Region, at,
		func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	if err == nil && again.Header.Get("Authorization") != auth {
		err = errors.New("the signature does not match")
	}
	return err
}
