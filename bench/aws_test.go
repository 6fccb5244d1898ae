package bench

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go/middleware"
)

// statusError is a response that the AWS SDK would return as an error.
type statusError int

func (e statusError) Error() string { return http.StatusText(int(e)) }

// newAWSAdaptive runs the AWS SDK's retry middleware in adaptive mode, on its
// defaults. It retries errors, 429 and 5xx, and learns a rate from 429s. It sends
// no request bodies, so it takes part in the survey alone.
func newAWSAdaptive(base http.RoundTripper, c config) http.RoundTripper {
	once := newBare(base, c)
	retryer := queuedRetryer{head: make(chan struct{}, 1), AdaptiveMode: retry.NewAdaptiveMode(func(o *retry.AdaptiveModeOptions) {
		o.FailOnNoAttemptTokens = true
		o.Throttles = append(o.Throttles, retry.IsErrorThrottleFunc(func(err error) aws.Ternary {
			return aws.BoolTernary(errors.Is(err, statusError(http.StatusTooManyRequests)))
		}))
	})}
	loop := retry.NewAttemptMiddleware(retryer, func(r any) any { return r })
	return roundTripFunc(func(r *http.Request) (*http.Response, error) {
		var success *http.Response
		_, _, err := loop.HandleFinalize(r.Context(), middleware.FinalizeInput{}, middleware.FinalizeHandlerFunc(
			func(context.Context, middleware.FinalizeInput) (out middleware.FinalizeOutput, md middleware.Metadata, err error) {
				success, err = statusAsError(once.RoundTrip(r))
				return out, md, err
			}))
		return success, err
	})
}

func statusAsError(resp *http.Response, err error) (*http.Response, error) {
	if err != nil || resp.StatusCode < 500 && resp.StatusCode != http.StatusTooManyRequests {
		return resp, err
	}
	_, _ = io.Copy(io.Discard, resp.Body)
	resp.Body.Close()
	return nil, statusError(resp.StatusCode)
}

// queuedRetryer waits for the learned rate in order of arrival. The SDK's own
// wait can round to zero, and virtual time then never advances.
type queuedRetryer struct {
	*retry.AdaptiveMode
	head chan struct{} // held by the call whose turn it is
}

func (queuedRetryer) IsErrorRetryable(error) bool { return true }

func (q queuedRetryer) GetAttemptToken(ctx context.Context) (func(error) error, error) {
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case q.head <- struct{}{}:
	}
	defer func() { <-q.head }()
	start := time.Now()
	for {
		release, err := q.AdaptiveMode.GetAttemptToken(ctx)
		if err == nil || ctx.Err() != nil {
			return release, err
		}
		time.Sleep(time.Millisecond + min(time.Since(start), 30*time.Millisecond))
	}
}
