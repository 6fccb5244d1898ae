package compat

import (
	"net/http"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

func anthropicClient(transport *steady.Transport, url string) *anthropic.Client {
	client := anthropic.NewClient(
		option.WithHTTPClient(&http.Client{Transport: transport}),
		option.WithMaxRetries(0),
		option.WithoutEnvironmentDefaults(),
		option.WithBaseURL(url),
		option.WithAPIKey("dummy"),
	)
	return &client
}

var (
	anthropicPrompt = anthropic.MessageNewParams{
		Model:     "test",
		MaxTokens: 16,
		Messages:  []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("tea?"))},
	}
	anthropicOverloaded = jsonReply(529, `{"type":"error","error":{"type":"overloaded_error","message":"try later"}}`)
)

func anthropicContract(options ...option.RequestOption) contract {
	return contract{
		call: func(t *testing.T, transport *steady.Transport, url string) error {
			reply, err := anthropicClient(transport, url).Messages.New(quick(t), anthropicPrompt, options...)
			if err == nil {
				assert.Equal(t, "yes", reply.Content[0].Text)
			}
			return err
		},
		ok:          jsonReply(200, `{"type":"message","role":"assistant","content":[{"type":"text","text":"yes"}]}`),
		unavailable: anthropicOverloaded,
		typed: func(t *testing.T, err error) {
			var typed *anthropic.Error
			require.ErrorAs(t, err, &typed)
			assert.Equal(t, 529, typed.StatusCode)
			assert.Contains(t, typed.RawJSON(), "overloaded_error")
		},
	}
}

func TestAnthropic(t *testing.T) { anthropicContract().run(t) }

func TestAnthropicWithItsOwnRetries(t *testing.T) {
	anthropicContract(option.WithMaxRetries(2)).runStainless(t)
}

func TestAnthropicStream(t *testing.T) {
	delta := func(text string) string {
		return "event: content_block_delta\n" +
			`data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"` + text + `"}}`
	}
	taken := make(chan struct{}, 2)
	srv := steadytest.NewServer(t, anthropicOverloaded, events(taken, delta("yes"), delta("please")))

	stream := anthropicClient(newTransport(t), srv.URL).Messages.NewStreaming(quick(t), anthropicPrompt)
	defer stream.Close()
	var words []string
	for stream.Next() {
		words = append(words, stream.Current().Delta.Text)
		taken <- struct{}{}
	}

	require.NoError(t, stream.Err())
	assert.Equal(t, []string{"yes", "please"}, words)
	assertOneCall(t, srv, 2)
}

// The SDK would not repeat this call, but does not tell the transport so.
func TestAnthropicCallThatMustNotRunTwice(t *testing.T) {
	srv := steadytest.NewServer(t, steadytest.Status(429), anthropicOverloaded)
	ctx := quick(t)

	ctx = steady.WithPolicy(ctx, steady.Policy{Idempotency: steady.Idempotency{Mode: steady.NoKey}})
	_, err := anthropicClient(newTransport(t), srv.URL).Messages.Batches.New(ctx, anthropic.MessageBatchNewParams{})

	require.ErrorAs(t, err, new(*anthropic.Error))
	assertOneCall(t, srv, 2)
}
