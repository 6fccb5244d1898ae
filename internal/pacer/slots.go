package pacer

const (
	trustedFrom = 8 // accepted handoffs
	mostTrust   = 24
	refusalCost = 12 // in accepted handoffs
	longestRest = 1024
	yieldEvery  = 12
)

// slots learns a limit on concurrency. A pace leaves a third of such a limit unused,
// since requests do not end at even intervals.
//
// So an accepted request hands its slot to the next, which goes at once. Under a
// limit on concurrency that request is never refused, whatever the limit and however
// many clients share it, and the pace only serves to find more slots. Under a limit
// on rate it soon is, and then handoffs rest, for four times as long each time.
type slots struct {
	free     int
	trust    int // below 1, minus the accepted requests until handoffs are tried again
	rest     int
	released int
}

// trusted reports whether the limit seems to be one on concurrency.
func (s *slots) trusted() bool { return s.trust > trustedFrom }

func (s *slots) take() bool {
	if s.free == 0 {
		return false
	}
	s.free--
	return true
}

// release frees the slot of an accepted request. One more is kept than calls are
// waiting, for the worker that is about to call again.
func (s *slots) release(handoff bool, waiting int) {
	if handoff || s.trust <= 0 {
		s.trust = min(s.trust+1, mostTrust)
	}
	if s.trust <= 0 || s.free > waiting {
		return
	}
	s.released++
	if s.released%yieldEvery != 0 { // or other clients would never get a slot
		s.free++
	}
}

// refuse notes a handoff that was refused.
func (s *slots) refuse() {
	s.free = 0
	if s.trust <= 0 {
		return
	}
	s.trust -= refusalCost
	if s.trust <= 0 {
		s.rest = min(4*s.rest+32, longestRest)
		s.trust = -s.rest
	}
}
