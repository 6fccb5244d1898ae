package steady

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
)

// retriedAbove reports whether an SDK has shown that its own retries are on, so
// that ours would multiply them.
func retriedAbove(req *http.Request) bool {
	// The AWS SDK signs each attempt afresh, so its loop is the better one.
	for param := range strings.SplitSeq(first(req.Header, "Amz-Sdk-Request"), ";") {
		if v, ok := strings.CutPrefix(strings.TrimSpace(param), "max="); ok {
			n, _ := strconv.Atoi(v)
			return n > 1
		}
	}
	// The SDKs that Stainless generates, such as OpenAI's and Anthropic's, show
	// it only from their first retry on.
	count := first(req.Header, stainlessHeader)
	return count != "" && count != "0"
}

const stainlessHeader = "X-Stainless-Retry-Count"

// final reports whether a retry loop above would only repeat our retries, or
// undo our decision to make none.
func (c *call) final(why Reason) bool {
	switch why {
	case reasonBudget, reasonUnsafe, reasonCircuit, reasonPacing, reasonLimit:
		return true
	}
	return c.attempts > 1
}

// markFinal tells the loops above not to begin again. Only a client that reads
// X-Should-Retry gets it: a proxy would pass it on as the server's own word.
func markFinal(resp *http.Response, req *http.Request) {
	if first(req.Header, stainlessHeader) != "" && resp.Header != nil {
		resp.Header.Set("X-Should-Retry", "false")
	}
	resp.Request = resp.Request.WithContext(context.WithValue(resp.Request.Context(), finalKey{}, resp))
}

// finalKey marks a response for a Transport above, through any layers between.
type finalKey struct{}

// retriedBelow reports whether a Transport in our Base has had the last word.
func (c *call) retriedBelow(o *outcome) bool {
	if o.resp != nil {
		// A caller that sends a marked request again brings its old mark along.
		return o.resp.Request.Context().Value(finalKey{}) != c.ctx.Value(finalKey{})
	}
	var below *Error
	return errors.As(o.err, &below) && below.final
}

// noMoreRetries has the methods that SDKs look for in an error.
type noMoreRetries struct{}

func (noMoreRetries) Error() string        { return "steady: not to be retried" }
func (noMoreRetries) RetryableError() bool { return false } // AWS
func (noMoreRetries) NonRetriable()        {}               // Azure
