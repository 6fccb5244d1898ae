package compat

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

// oauth2Client has only a refresh token, so its first call fetches an access token.
func oauth2Client(ctx context.Context, transport *steady.Transport, tokenURL string) *http.Client {
	config := oauth2.Config{ClientID: "dummy", ClientSecret: "dummy", Endpoint: oauth2.Endpoint{TokenURL: tokenURL}}
	token := &oauth2.Token{RefreshToken: "good once"}

	config.Endpoint.AuthStyle = oauth2.AuthStyleInHeader
	ctx = context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: transport, Timeout: time.Minute})
	ctx = steady.WithPolicy(ctx, steady.Policy{Idempotency: steady.Idempotency{Mode: steady.NoKey}})
	client := config.Client(ctx, token)
	return client
}

func post(t *testing.T, client *http.Client, url string) error {
	req, err := http.NewRequestWithContext(quick(t), http.MethodPost, url, http.NoBody)
	require.NoError(t, err)
	resp, err := client.Do(req)
	if err == nil {
		defer resp.Body.Close()
		assert.Equal(t, 200, resp.StatusCode)
	}
	return err
}

var (
	oauth2Token       = jsonReply(200, `{"access_token":"fresh","token_type":"Bearer","expires_in":3600}`)
	oauth2Unavailable = jsonReply(503, `{"error":"temporarily_unavailable"}`)
)

func assertRetrieveError(t *testing.T, err error) {
	var typed *oauth2.RetrieveError
	require.ErrorAs(t, err, &typed)
	assert.Equal(t, "temporarily_unavailable", typed.ErrorCode)
}

func TestOAuth2RetriesShareOneToken(t *testing.T) {
	auth := steadytest.NewServer(t, steadytest.Status(429), oauth2Token)
	api := steadytest.NewServer(t, steadytest.Reset(), steadytest.Status(503), steadytest.Status(200))

	require.NoError(t, post(t, oauth2Client(quick(t), newTransport(t), auth.URL), api.URL))

	assertOneCall(t, auth, 2)
	assertOneCall(t, api, 3)
	for _, r := range api.Requests() {
		assert.Equal(t, "Bearer fresh", r.Header.Get("Authorization"))
	}
}

func TestOAuth2RefreshTokenIsNotSpentTwice(t *testing.T) {
	t.Run("503", func(t *testing.T) {
		auth := steadytest.NewServer(t, oauth2Unavailable, oauth2Token)
		assertRetrieveError(t, post(t, oauth2Client(quick(t), newTransport(t), auth.URL), auth.URL))
		assertOneCall(t, auth, 1)
	})
	t.Run("lost response", func(t *testing.T) {
		auth := steadytest.NewServer(t, steadytest.Lose(oauth2Token), oauth2Token)
		var failure *steady.Error
		require.ErrorAs(t, post(t, oauth2Client(quick(t), newTransport(t), auth.URL), auth.URL), &failure)
		assert.True(t, failure.MaybeSent)
		assertOneCall(t, auth, 1)
	})
}

func clientCredentials(t *testing.T, transport *steady.Transport, url string, style oauth2.AuthStyle) error {
	config := clientcredentials.Config{ClientID: "dummy", ClientSecret: "dummy", TokenURL: url, AuthStyle: style}
	token, err := config.Token(context.WithValue(quick(t), oauth2.HTTPClient, &http.Client{Transport: transport}))
	if err == nil {
		assert.Equal(t, "fresh", token.AccessToken)
	}
	return err
}

func TestOAuth2ClientCredentials(t *testing.T) {
	contract{
		call: func(t *testing.T, transport *steady.Transport, url string) error {
			return clientCredentials(t, transport, url, oauth2.AuthStyleInHeader)
		},
		ok:          oauth2Token,
		unavailable: oauth2Unavailable,
		typed:       assertRetrieveError,
	}.run(t)
}

// This is why the recipe sets AuthStyle.
func TestOAuth2TriesBothAuthStyles(t *testing.T) {
	srv := steadytest.NewServer(t, oauth2Unavailable)
	assertRetrieveError(t, clientCredentials(t, newTransport(t), srv.URL, oauth2.AuthStyleAutoDetect))
	assert.Len(t, srv.Requests(), 2*attempts)
}
