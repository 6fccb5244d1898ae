package secret_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/steady/steady/internal/secret"
)

const token = "tok-5f2c91aa"

func request(target, header, value string) *http.Request {
	req := httptest.NewRequest(http.MethodGet, target, nil)
	req.Header[header] = []string{value}
	return req
}

func TestCredentialHeaders(t *testing.T) {
	for _, name := range []string{
		"Authorization", "Proxy-Authorization", "Cookie", "X-Api-Key", "X-Goog-Api-Key", "X-Rapidapi-Key", "Apikey",
		"X-Api-Token", "X-Access-Token", "X-Shopify-Access-Token", "X-Amz-Security-Token", "X-Client-Secret",
		"Private-Token", "X-Auth-Token", "Ocp-Apim-Subscription-Key", "x_api_key",
	} {
		req := request("/", name, "Bearer "+token)
		err := secret.Redact(fmt.Errorf("%s was refused: %w", token, io.EOF), req)
		assert.EqualError(t, err, "[hidden] was refused: EOF", name)
		assert.ErrorIs(t, err, io.EOF)
		assert.Regexp(t, "^#[0-9a-f]{8}$", secret.Label(token, req), name)
		assert.NotEqual(t, secret.Identity(request("/", name, "another")), secret.Identity(req), name)
	}
}

func TestOtherHeadersAreLeftAlone(t *testing.T) {
	for _, name := range []string{"Idempotency-Key", "X-Tenant", "X-Continuation-Token"} {
		req := request("/", name, token)
		assert.Equal(t, token, secret.Label(token, req), name)
		assert.Zero(t, secret.Identity(req), name)
	}
}

func TestIdentityDoesNotDependOnMapOrder(t *testing.T) {
	req := request("/?api_key=1&page=2", "Cookie", "a=b")
	req.Header.Set("Authorization", token)
	want := secret.Identity(req)
	req.URL.RawQuery = "page=3&api_key=1"
	for range 50 {
		assert.Equal(t, want, secret.Identity(req))
	}
}

func TestHideURL(t *testing.T) {
	assert.Equal(t, "https://[hidden]@example.com/a?[hidden]", secret.HideURL("https://me:pw@example.com/a?q=1"))
	assert.Equal(t, "example.com", secret.HideURL("example.com"))
}
