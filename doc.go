// Package steady is an http.RoundTripper that makes more calls succeed while
// the server gets less abuse, with nothing to tune.
package steady
