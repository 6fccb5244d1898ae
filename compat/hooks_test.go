package compat

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

func useOAuth2(ctx context.Context, transport *steady.Transport, config clientcredentials.Config, apiHost string) {
	var (
		mu      sync.Mutex
		source  = config.TokenSource(ctx)
		renewed time.Time
	)
	transport.BeforeAttempt = func(req *http.Request, a steady.Attempt) error {
		if req.URL.Host != apiHost {
			return nil
		}
		mu.Lock()
		if a.LastStatus == http.StatusUnauthorized && time.Since(renewed) > 10*time.Second {
			source, renewed = config.TokenSource(ctx), time.Now()
		}
		current := source
		mu.Unlock()
		token, err := current.Token()
		if err != nil {
			return err
		}
		token.SetAuthHeader(req)
		return nil
	}
}

// A tokenIssuer's tokens last a minute, or until it is told to revoke them.
type tokenIssuer struct {
	mu      sync.Mutex
	logins  int
	expires map[string]time.Time
}

func (i *tokenIssuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.logins++
	if _, secret, _ := r.BasicAuth(); secret != "right" {
		jsonReply(401, `{"error": "invalid_client"}`).ServeHTTP(w, r)
		return
	}
	token := fmt.Sprint("token", i.logins)
	i.expires["Bearer "+token] = time.Now().Add(time.Minute)
	jsonReply(200, fmt.Sprintf(`{"access_token": %q, "expires_in": 60}`, token)).ServeHTTP(w, r)
}

func (i *tokenIssuer) revoke() {
	i.mu.Lock()
	defer i.mu.Unlock()
	clear(i.expires)
}

func (i *tokenIssuer) guard(api http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		i.mu.Lock()
		valid := time.Now().Before(i.expires[r.Header.Get("Authorization")])
		i.mu.Unlock()
		if !valid {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		api.ServeHTTP(w, r)
	})
}

type oauth2World struct {
	issuer    *tokenIssuer
	api       *steadytest.Server
	transport *steady.Transport
}

func inOAuth2World(t *testing.T, name, secret string, test func(*testing.T, oauth2World), steps ...http.Handler) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			issuer, memory := &tokenIssuer{expires: map[string]time.Time{}}, steadytest.Options{InMemory: true}
			login, api := memory.NewServer(t, issuer), memory.NewServer(t, issuer.guard(steadytest.Script(steps...)))
			ctx := context.WithValue(t.Context(), oauth2.HTTPClient, &http.Client{Transport: login.Transport()})
			transport := &steady.Transport{Base: api.Transport()}
			config := clientcredentials.Config{ClientSecret: secret, TokenURL: "http://login.test", AuthStyle: oauth2.AuthStyleInHeader}
			useOAuth2(ctx, transport, config, "api.test")
			test(t, oauth2World{issuer, api, transport})
		})
	})
}

func (w oauth2World) post() (int, error) {
	resp, err := (&http.Client{Transport: w.transport}).Post("http://api.test", "text/plain", strings.NewReader("order"))
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

func (w oauth2World) mustPost(t *testing.T, want int) {
	status, err := w.post()
	assert.NoError(t, err)
	assert.Equal(t, want, status)
}

func TestOAuth2Hook(t *testing.T) {
	ok := steadytest.Status(200)
	inOAuth2World(t, "a token expires during a Retry-After", "right", func(t *testing.T, w oauth2World) {
		w.mustPost(t, 200)
		time.Sleep(30 * time.Second)
		w.mustPost(t, 200)
		assert.Len(t, w.api.Requests(), 3, "none met a 401")
	}, ok, steadytest.RetryAfter(429, 45*time.Second), ok)

	inOAuth2World(t, "a token is revoked", "right", func(t *testing.T, w oauth2World) {
		w.mustPost(t, 200)
		w.issuer.revoke()
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() { w.mustPost(t, 200) })
		}
		wg.Wait()
		assert.Equal(t, 2, w.issuer.logins)
	}, ok)

	inOAuth2World(t, "the secret is wrong", "wrong", func(t *testing.T, w oauth2World) {
		for range 10 {
			_, err := w.post()
			var failure *steady.Error
			require.ErrorAs(t, err, &failure)
			require.ErrorAs(t, err, new(*oauth2.RetrieveError))
			assert.False(t, failure.MaybeSent)
		}
		assert.Equal(t, 10, w.issuer.logins)
		assert.Equal(t, steady.BreakerClosed, w.transport.Stats()[0].Breaker)
	}, ok)

	inOAuth2World(t, "a redirect to another host", "right", func(t *testing.T, w oauth2World) {
		w.mustPost(t, 401)
		assert.Empty(t, w.api.Requests()[1].Header.Get("Authorization"))
	}, http.RedirectHandler("http://elsewhere.test", http.StatusTemporaryRedirect))
}

func payloadHash(req *http.Request) (string, error) {
	sum := sha256.New()
	if req.GetBody != nil {
		body, err := req.GetBody()
		if err != nil {
			return "", err
		}
		defer body.Close()
		if _, err := io.Copy(sum, body); err != nil {
			return "", err
		}
	} else if req.Body != nil && req.Body != http.NoBody {
		return "UNSIGNED-PAYLOAD", nil // few services but S3 accept this
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

func TestSigV4Hook(t *testing.T) {
	for name, body := range map[string]func() io.Reader{
		"no body":  func() io.Reader { return nil },
		"bytes":    func() io.Reader { return strings.NewReader("order") },
		"a stream": func() io.Reader { return io.MultiReader(strings.NewReader("order")) },
	} {
		t.Run(name, func(t *testing.T) {
			srv, transport := newS3Server(t, false, steadytest.Status(500), s3OK), newTransport(t)
			apiHost, service, region := srv.Listener.Addr().String(), "s3", s3Region
			provider := aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return s3Credentials, nil })
			signer := v4.NewSigner()
			transport.BeforeAttempt = func(req *http.Request, _ steady.Attempt) error {
				if req.URL.Host != apiHost {
					return nil
				}
				creds, err := provider.Retrieve(req.Context())
				if err != nil {
					return err
				}
				digest, err := payloadHash(req)
				if err != nil {
					return err
				}
				req.Header.Set("X-Amz-Content-Sha256", digest)
				return signer.SignHTTP(req.Context(), creds, req, digest, service, region, time.Now())
			}

			req, err := http.NewRequestWithContext(quick(t), http.MethodPost, srv.URL+"/pantry/tea?b=2&a=1", body())
			require.NoError(t, err)
			resp, err := transport.RoundTrip(req)
			require.NoError(t, err)
			resp.Body.Close()
			assert.Equal(t, 200, resp.StatusCode)
			require.Len(t, srv.received(), 2)
			for _, got := range srv.received() {
				assert.NoError(t, got.err)
				assert.Contains(t, got.header.Get("Authorization"), "idempotency-key")
			}
		})
	}
}

func TestRemainingTimeHook(t *testing.T) {
	inMemory(t, func(t *testing.T, srv *steadytest.Server, transport *steady.Transport) {
		transport.BeforeAttempt = func(req *http.Request, _ steady.Attempt) error {
			if deadline, ok := req.Context().Deadline(); ok {
				req.Header.Set("X-Timeout-Ms", strconv.FormatInt(time.Until(deadline).Milliseconds(), 10))
			}
			return nil
		}
		require.NoError(t, transport.Configure(steady.Config{Default: steady.Policy{
			Retry: steady.Retry{BaseDelay: steady.Off}, Timeout: steady.Timeout{Attempt: 4 * time.Second},
		}}))
		resp, err := (&http.Client{Transport: transport, Timeout: 5 * time.Second}).Get(srv.URL)
		require.NoError(t, err)
		resp.Body.Close()
		var told []string
		for _, req := range srv.Requests() {
			told = append(told, req.Header.Get("X-Timeout-Ms"))
		}
		assert.Equal(t, []string{"4000", "2000"}, told)
	}, steadytest.RetryAfter(503, 3*time.Second), steadytest.Status(200))
}
