// Package bench measures steady beside other resilient http.RoundTrippers.
// The measures are the package's tests, and run only under -measure: use
// "make bench". The method is in docs/performance.md.
package bench
