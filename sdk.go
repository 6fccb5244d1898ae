package steady

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/steady/steady/internal/httpx"
)

const stainlessHeader = "X-Stainless-Retry-Count"

// retrySigns are the numbers in a request's headers that show an SDK's own
// retries to be on. Most show it only from the SDK's first retry.
var retrySigns = []struct {
	header, prefix string
	above          int
}{
	{"Amz-Sdk-Request", "max=", 1},                  // AWS signs each attempt afresh, so its loop is the better one
	{"Amz-Sdk-Request", "attempt=", 1},              // with no limit it sends no max
	{stainlessHeader, "", 0},                        // OpenAI, Anthropic and others that Stainless generates
	{"X-Goog-Api-Client", "gccl-attempt-count/", 1}, // Google Cloud Storage
}

// retriedAbove reports whether an SDK has shown that its own retries are on, so
// that ours would multiply them.
func retriedAbove(req *http.Request) bool {
	for _, sign := range retrySigns {
		for word := range strings.SplitSeq(httpx.First(req.Header, sign.header), " ") {
			for param := range strings.SplitSeq(word, ";") {
				if v, ok := strings.CutPrefix(param, sign.prefix); ok && v != "" {
					if n, _ := strconv.Atoi(v); n > sign.above {
						return true
					}
				}
			}
		}
	}
	return false
}

// final reports whether a retry loop above would only repeat our retries, or
// undo our decision to make none.
func (c *call) final(why Reason) bool {
	switch why {
	case ReasonBudget, ReasonUnsafe, ReasonCircuitOpen, ReasonPacing, ReasonLimit:
		return true
	}
	return c.admission.Attempts > 1
}

// markFinal tells the loops above not to begin again. Only a client that reads
// X-Should-Retry gets it: a proxy would pass it on as the server's own word.
func markFinal(resp *http.Response, req *http.Request) {
	if httpx.First(req.Header, stainlessHeader) != "" && resp.Header != nil {
		resp.Header.Set("X-Should-Retry", "false")
	}
	resp.Request = resp.Request.WithContext(context.WithValue(resp.Request.Context(), finalKey{}, new(byte)))
}

// finalKey marks a response for a Transport above, through any layers between.
// Its value is a pointer that no other mark has.
type finalKey struct{}

// retriedBelow reports whether a Transport in our Base has had the last word.
func (c *call) retriedBelow(o *outcome) bool {
	if o.resp == nil {
		return errors.As(o.err, new(noMoreRetries)) // from any Error in the chain, not only the nearest
	}
	// A caller that sends a marked request again brings its old mark along.
	mark := o.resp.Request.Context().Value(finalKey{})
	return mark != nil && mark != c.req.Context().Value(finalKey{})
}

// noMoreRetries has the methods that SDKs look for in an error.
type noMoreRetries struct{}

func (noMoreRetries) Error() string        { return "steady: not to be retried" }
func (noMoreRetries) RetryableError() bool { return false } // AWS
func (noMoreRetries) NonRetriable()        {}               // Azure
