// Package steady is an [http.RoundTripper] that makes more calls succeed while
// the server gets less abuse, with nothing to tune.
//
// Use [NewClient], or put a [Transport] over the transport you have. It adds
// idempotency keys, retries with jittered backoff, obeys Retry-After, breaks
// circuits, learns rate limits and resumes broken downloads. Where it cannot
// help, the caller gets what the bare transport would have given.
//
// A key protects a POST only where the server honours it. For a host that does
// not, select [NoKey] through [Transport.Configure] or [WithPolicy].
package steady
