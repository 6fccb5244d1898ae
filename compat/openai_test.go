package compat

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

func openaiClient(t *testing.T, transport *steady.Transport, url string) *openai.Client {
	err := transport.Configure(steady.Config{Default: steady.Policy{
		Timeout: steady.Timeout{Attempt: 10 * time.Minute},
	}})
	require.NoError(t, err)
	client := openai.NewClient(
		option.WithHTTPClient(&http.Client{Transport: transport}),
		option.WithMaxRetries(0),
		option.WithBaseURL(url),
		option.WithAPIKey("dummy"),
	)
	return &client
}

var openaiPrompt = openai.ChatCompletionNewParams{
	Model:    "test",
	Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("tea?")},
}

func openaiContract(options ...option.RequestOption) contract {
	return contract{
		call: func(t *testing.T, transport *steady.Transport, url string) error {
			reply, err := openaiClient(t, transport, url).Chat.Completions.New(quick(t), openaiPrompt, options...)
			if err == nil {
				assert.Equal(t, "yes", reply.Choices[0].Message.Content)
			}
			return err
		},
		ok:          jsonReply(200, `{"choices":[{"message":{"role":"assistant","content":"yes"}}]}`),
		unavailable: jsonReply(503, `{"error":{"type":"server_error","message":"try later"}}`),
		typed: func(t *testing.T, err error) {
			var typed *openai.Error
			require.ErrorAs(t, err, &typed)
			assert.Equal(t, 503, typed.StatusCode)
			assert.Equal(t, "try later", typed.Message)
		},
	}
}

func TestOpenAI(t *testing.T) { openaiContract().run(t) }

func TestOpenAIWithItsOwnRetries(t *testing.T) {
	openaiContract(option.WithMaxRetries(2)).runStainless(t)
}

func TestOpenAIStream(t *testing.T) {
	taken := make(chan struct{}, 2)
	srv := steadytest.NewServer(t, steadytest.Status(503), events(taken,
		`data: {"choices":[{"delta":{"content":"yes"}}]}`,
		`data: {"choices":[{"delta":{"content":"please"}}]}`,
		`data: [DONE]`))

	stream := openaiClient(t, newTransport(t), srv.URL).Chat.Completions.NewStreaming(quick(t), openaiPrompt)
	defer stream.Close()
	var words []string
	for stream.Next() {
		words = append(words, stream.Current().Choices[0].Delta.Content)
		if taken <- struct{}{}; len(words) == 2 {
			close(taken)
		}
	}

	require.NoError(t, stream.Err())
	assert.Equal(t, []string{"yes", "please"}, words)
	assertOneCall(t, srv, 2)
}

func TestOpenAIBrokenStreamIsNotStartedAgain(t *testing.T) {
	const chunk = `data: {"choices":[{"delta":{"content":"yes"}}]}` + "\n\n"
	srv := steadytest.NewServer(t, steadytest.CutBody(int64(len(chunk)),
		steadytest.Header("Content-Type", "text/event-stream", steadytest.Respond(200, chunk+chunk))))

	stream := openaiClient(t, newTransport(t), srv.URL).Chat.Completions.NewStreaming(quick(t), openaiPrompt)
	defer stream.Close()

	require.True(t, stream.Next())
	assert.False(t, stream.Next())
	assert.Error(t, stream.Err())
	assertOneCall(t, srv, 1)
}

func TestOpenAIUpload(t *testing.T) {
	srv := steadytest.NewServer(t, steadytest.Reset(), steadytest.Status(503), jsonReply(200, `{"id":"file-1"}`))
	content := strings.Repeat("tea\n", 1<<16)

	file, err := openaiClient(t, newTransport(t), srv.URL).Files.New(quick(t),
		openai.FileNewParams{File: strings.NewReader(content), Purpose: openai.FilePurposeBatch})

	require.NoError(t, err)
	assert.Equal(t, "file-1", file.ID)
	assertOneCall(t, srv, 3)
	assert.Contains(t, string(srv.Requests()[2].Body), content)
}
