package breaker

import "slices"

// maxSpans bounds the record. The oldest spans are the likeliest to be overtaken by a success.
const maxSpans = 64

// A span is attempts with adjacent numbers that have all ended, none in success.
type span struct {
	first, last uint64
	failures    int
}

// runs holds the spans that are newer than the latest success, oldest first.
type runs []span

// add notes that attempt n ended with that many failures, one or none,
// and returns the failures in its span.
func (r *runs) add(n uint64, failures int) int {
	spans, s := *r, span{n, n, failures}
	from := len(spans)
	for from > 0 && spans[from-1].first > n {
		from--
	}
	to := from
	if from > 0 && spans[from-1].last+1 == n {
		from--
		s.first, s.failures = spans[from].first, s.failures+spans[from].failures
	}
	if to < len(spans) && spans[to].first == n+1 {
		s.last, s.failures = spans[to].last, s.failures+spans[to].failures
		to++
	}
	if spans = slices.Replace(spans, from, to, s); len(spans) > maxSpans {
		spans = slices.Delete(spans, 0, 1)
	}
	*r = spans
	return s.failures
}

// cut forgets what was sent before attempt n, which succeeded, and returns the run that n ended.
func (r *runs) cut(n uint64) (ended int) {
	older := 0
	for _, s := range *r {
		if s.first > n {
			break
		}
		older++
		if s.last+1 == n {
			ended = s.failures
		}
	}
	*r = slices.Delete(*r, 0, older)
	return ended
}
