package compat

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

func azureOptions(transport *steady.Transport) azcore.ClientOptions {
	options := azcore.ClientOptions{
		Transport: &http.Client{Transport: transport},
		Retry:     policy.RetryOptions{MaxRetries: -1},
	}
	return options
}

// azurePut does what a generated Azure client does with its pipeline.
func azurePut(ctx context.Context, t *testing.T, options azcore.ClientOptions, url string) error {
	req, err := runtime.NewRequest(ctx, http.MethodPut, url+"/things/1")
	require.NoError(t, err)
	require.NoError(t, req.SetBody(streaming.NopCloser(strings.NewReader(strings.Repeat("tea\n", 1<<14))), "text/plain"))
	resp, err := runtime.NewPipeline("compat", "v1.0.0", runtime.PipelineOptions{}, &options).Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if !runtime.HasStatusCode(resp, http.StatusCreated) {
		return runtime.NewResponseError(resp)
	}
	return nil
}

var azureBusy = jsonReply(503, `{"error":{"code":"ServerBusy","message":"try later"}}`)

func TestAzure(t *testing.T) {
	contract{
		call: func(t *testing.T, transport *steady.Transport, url string) error {
			return azurePut(quick(t), t, azureOptions(transport), url)
		},
		ok:          steadytest.Status(201),
		unavailable: azureBusy,
		typed: func(t *testing.T, err error) {
			var typed *azcore.ResponseError
			require.ErrorAs(t, err, &typed)
			assert.Equal(t, "ServerBusy", typed.ErrorCode)
		},
	}.run(t)
}

func TestAzureWithItsOwnRetries(t *testing.T) {
	put := func(ctx context.Context, t *testing.T, transport *steady.Transport, url string) error {
		options := azureOptions(transport)
		options.Retry = policy.RetryOptions{}
		return azurePut(ctx, t, options, url)
	}
	t.Run("our error stops them", func(t *testing.T) {
		inMemory(t, func(t *testing.T, srv *steadytest.Server, transport *steady.Transport) {
			require.ErrorAs(t, put(quick(t), t, transport, srv.URL), new(*steady.Error))
			assertOneCall(t, srv, attempts)
		}, steadytest.Reset())
	})
	t.Run("so does an open breaker", func(t *testing.T) {
		inMemory(t, func(t *testing.T, srv *steadytest.Server, transport *steady.Transport) {
			ctx := steady.WithPolicy(t.Context(), steady.Policy{Breaker: steady.Breaker{Failures: 1, Cooldown: time.Hour}})
			start := time.Now()
			require.ErrorIs(t, put(ctx, t, transport, srv.URL), steady.ErrCircuitOpen)
			assert.Zero(t, time.Since(start))
		}, steadytest.Reset())
	})
	t.Run("a response cannot, so the recipe turns them off", func(t *testing.T) {
		inMemory(t, func(t *testing.T, srv *steadytest.Server, transport *steady.Transport) {
			require.ErrorAs(t, put(quick(t), t, transport, srv.URL), new(*azcore.ResponseError))
			assertOneCall(t, srv, 4*attempts)
		}, azureBusy)
	})
}
