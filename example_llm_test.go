package steady_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
)

type modelKey struct{}

func newLLMClient() (*http.Client, error) {
	transport := new(steady.Transport)
	err := transport.Configure(steady.Config{
		// Each model has its own limits and its own outages, behind one URL.
		Partition: func(req *http.Request) string {
			model, _ := req.Context().Value(modelKey{}).(string)
			return model
		},
		Default: steady.Policy{
			// A completion changes nothing, so it may be sent again with no key.
			Idempotency: steady.Idempotency{Mode: steady.ReadOnly},
			Timeout:     steady.Timeout{Attempt: 5 * time.Minute, Idle: time.Minute},
		},
	})
	return &http.Client{Transport: transport}, err
}

func runBatch(ctx context.Context, model string, prompts []string, complete func(context.Context, string) error) []error {
	ctx = context.WithValue(ctx, modelKey{}, model)
	errs, next := make([]error, len(prompts)), make(chan int)
	var workers sync.WaitGroup
	for range 32 {
		workers.Go(func() {
			for i := range next {
				errs[i] = complete(ctx, prompts[i])
			}
		})
	}
	for i := range prompts {
		next <- i
	}
	close(next)
	workers.Wait()
	return errs
}

// A batch against an LLM API, with a partition for each model.
func Example_llmBatch() {
	api := httptest.NewServer(steadytest.Script(steadytest.Status(529), steadytest.Status(429), steadytest.Status(200)))
	defer api.Close()
	client, err := newLLMClient()
	if err != nil {
		log.Fatal(err)
	}
	complete := func(ctx context.Context, prompt string) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, api.URL, strings.NewReader(prompt))
		if err != nil {
			return err
		}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return fmt.Errorf("the API answered %s", resp.Status)
		}
		_, err = io.Copy(io.Discard, resp.Body)
		return err
	}

	for _, model := range []string{"large", "small"} {
		fmt.Println(model, runBatch(context.Background(), model, []string{"one", "two", "three"}, complete))
	}
	for _, s := range client.Transport.(*steady.Transport).Stats() {
		fmt.Println(s.Partition, "took", s.Attempts, "requests")
	}
	// Output:
	// large [<nil> <nil> <nil>]
	// small [<nil> <nil> <nil>]
	// large took 5 requests
	// small took 3 requests
}

func TestLLMRecipeIsTheTestedCode(t *testing.T) {
	page, err := os.ReadFile("docs/llm.md")
	require.NoError(t, err)
	source, err := os.ReadFile("example_llm_test.go")
	require.NoError(t, err)
	unix := strings.NewReplacer("\r\n", "\n")
	blocks := strings.Split(unix.Replace(string(page)), "```go\n")[1:]
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		code, _, _ := strings.Cut(block, "```")
		assert.Contains(t, unix.Replace(string(source)), code)
	}
}
