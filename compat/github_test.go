package compat

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-github/v93/github"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

func githubClient(t *testing.T, transport *steady.Transport, url string) *github.Client {
	const token = "dummy"
	url += "/"
	err := transport.Configure(steady.Config{Default: steady.Policy{
		Idempotency: steady.Idempotency{Mode: steady.NoKey},
	}})
	require.NoError(t, err)
	client, err := github.NewClient(
		github.WithTransport(transport),
		github.WithAuthToken(token),
		github.WithURLs(&url, &url),
	)
	require.NoError(t, err)
	return client
}

func getRepo(t *testing.T, transport *steady.Transport, url string) error {
	repo, _, err := githubClient(t, transport, url).Repositories.Get(quick(t), "o", "tea")
	if err == nil {
		assert.Equal(t, "tea", repo.GetName())
	}
	return err
}

var (
	githubRepo        = jsonReply(200, `{"name":"tea"}`)
	githubUnavailable = jsonReply(503, `{"message":"try later"}`)
	githubSecondary   = jsonReply(403,
		`{"message":"slow down","documentation_url":"https://docs.github.com/rest/rate-limits#about-secondary-rate-limits"}`)
)

func githubPrimary(resetIn time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Ratelimit-Remaining", "0")
		w.Header().Set("X-Ratelimit-Reset", strconv.FormatInt(time.Now().Add(resetIn).Unix(), 10))
		jsonReply(403, `{"message":"API rate limit exceeded"}`).ServeHTTP(w, r)
	})
}

func TestGitHub(t *testing.T) {
	contract{
		call:        getRepo,
		ok:          githubRepo,
		unavailable: githubUnavailable,
		typed: func(t *testing.T, err error) {
			var typed *github.ErrorResponse
			require.ErrorAs(t, err, &typed)
			assert.Equal(t, "try later", typed.Message)
		},
	}.run(t)
}

func TestGitHubShortRateLimitIsWaitedFor(t *testing.T) {
	for name, tt := range map[string]struct {
		step http.Handler
		wait time.Duration
	}{
		"primary":                 {githubPrimary(20 * time.Second), 20 * time.Second},
		"secondary":               {steadytest.Header("Retry-After", "30", githubSecondary), 30 * time.Second},
		"secondary, with no hint": {githubSecondary, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(t *testing.T, srv *steadytest.Server, transport *steady.Transport) {
				_, _, err := githubClient(t, transport, srv.URL).Repositories.Get(t.Context(), "o", "tea")

				require.NoError(t, err)
				assertOneCall(t, srv, 2)
				got := srv.Requests()
				assert.GreaterOrEqual(t, got[1].Time.Sub(got[0].Time), tt.wait)
			}, tt.step, githubRepo)
		})
	}
}

func TestGitHubOther403sKeepTheirTypes(t *testing.T) {
	for name, tt := range map[string]struct {
		step   http.Handler
		target any
	}{
		"a long primary limit":   {githubPrimary(time.Hour), new(*github.RateLimitError)},
		"a long secondary limit": {steadytest.Header("Retry-After", "600", githubSecondary), new(*github.AbuseRateLimitError)},
		"one past the deadline":  {githubSecondary, new(*github.AbuseRateLimitError)},
		"no permission":          {jsonReply(403, `{"message":"not yours"}`), new(*github.ErrorResponse)},
	} {
		t.Run(name, func(t *testing.T) {
			srv := steadytest.NewServer(t, tt.step)
			require.ErrorAs(t, getRepo(t, newTransport(t), srv.URL), tt.target)
			assertOneCall(t, srv, 1)
		})
	}
}

func TestGitHubPostIsSentAgainOnlyIfItDidNotRun(t *testing.T) {
	for name, tt := range map[string]struct {
		step http.Handler
		want int
	}{
		"503":             {githubUnavailable, 1},
		"403, rate limit": {githubPrimary(5 * time.Second), 2},
		"reset":           {steadytest.Reset(), 1},
		"429":             {steadytest.RetryAfter(429, time.Second), 2},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(t *testing.T, srv *steadytest.Server, transport *steady.Transport) {
				_, _, err := githubClient(t, transport, srv.URL).Markdown.Render(quick(t), "tea", nil)

				assertOneCall(t, srv, tt.want)
				assert.Equal(t, tt.want == 2, err == nil, err)
				assert.Empty(t, srv.Requests()[0].Header["Idempotency-Key"])
			}, tt.step, steadytest.Status(200))
		})
	}
}
