package host

import "github.com/steady/steady/internal/pacer"

// A handoff tells a pacer when a paced request is over for the server too: it was
// accepted, and its response body has ended. Those come in either order.
type handoff struct {
	pacer           *pacer.Pacer // nil if there is nothing to tell
	key             uint64       // of its queue
	ticket          pacer.Ticket
	accepted, ended bool
}

func (s *Slot) accept() {
	if s != nil {
		s.handoff.accepted = true
		s.handOff()
	}
}

func (s *Slot) handOff() {
	if h := &s.handoff; h.pacer != nil && h.accepted && h.ended {
		q := s.host.queues[h.key]
		h.pacer.Finish(h.ticket, q.len())
		h.pacer = nil
		q.wakeHead()
	}
}
