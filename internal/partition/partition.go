// Package partition lets the outbox ask a steady.Transport for its Config.Partition, which is not public.
package partition

import "net/http"

// Of returns the Config.Partition that is in force on rt. It is nil if there is none, or if rt is not
// a *steady.Transport. Package steady sets it.
var Of func(rt http.RoundTripper) func(*http.Request) string
