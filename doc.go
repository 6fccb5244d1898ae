// Package steady is an [http.RoundTripper] that makes more calls succeed while
// the server gets less abuse, with nothing to tune.
//
// Use [NewClient], or put a [Transport] over the transport you have. Where it
// cannot help, the caller gets what the bare transport would have given.
//
// # The life of a call
//
// A call is one RoundTrip. It finds its [Policy], from the [Config] and from
// [WithPolicy]. A POST or a PATCH gets one idempotency key for all its attempts.
// Then, for each attempt:
//
//  1. Admit. The call waits for its host's [Breaker], for a rate limit or quota
//     that the server has shown, and for a [Limit] that you set. With Fallbacks
//     it may go to another origin.
//  2. Send. [Transport.BeforeAttempt] may sign the request, which then goes to
//     the base transport, under the [Timeout]. A slow one may get a [Hedge].
//  3. Classify. The response or error is an answer, a rate limit or a failure.
//     The host learns from it, for the sake of all its callers.
//  4. Decide. A failure is retried if that is safe, may help, and fits in the
//     deadline, the attempts and the host's budget: see [Retry].
//  5. Wait, for the server's hint plus a jittered backoff.
//
// The call ends with the server's last response, whatever its status, or with an
// [*Error] if there is none. A download that breaks later is resumed. Each step
// is an [Event], for a logger or an observer.
//
// A key protects a POST only where the server honours it. For a host that does
// not, select [NoKey].
//
// # Other packages
//
//   - [github.com/steady/steady/policyfile] reads a Config from YAML or JSON.
//   - [github.com/steady/steady/outbox] keeps requests that must outlive the process.
//   - [github.com/steady/steady/redislimit] shares a limit among processes.
//   - [github.com/steady/steady/otelsteady] exports spans and metrics.
//   - [github.com/steady/steady/admin] is a page that shows hosts and an outbox.
//   - [github.com/steady/steady/steadytest] has a server with scripted faults.
package steady
