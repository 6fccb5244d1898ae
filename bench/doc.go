// Package bench measures steady beside other resilient http.RoundTrippers.
// The measures are the package's tests, and run only under -measure: use
// "make bench". Without it, quick checks of steady run on the same simulator.
// The method is in docs/performance.md.
package bench
