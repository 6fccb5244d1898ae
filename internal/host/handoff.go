package host

import "github.com/steady/steady/internal/pacer"

// A handoff tells a pacer when a paced request is over for the server too: it was
// accepted, and its response body has ended.
type handoff struct {
	pacer    *pacer.Pacer // nil if there is nothing to tell
	key      uint64       // of its queue
	permit   pacer.Permit
	accepted bool
}

func (s *Slot) accept() {
	if s != nil {
		s.handoff.accepted = true
	}
}

// handOff runs as the slot is freed, which is after its result was recorded.
func (s *Slot) handOff() {
	if h := &s.handoff; h.pacer != nil && h.accepted {
		q := s.host.queues[h.key]
		h.pacer.Finish(h.permit, q.len())
		h.pacer = nil
		q.wakeHead()
	}
}
