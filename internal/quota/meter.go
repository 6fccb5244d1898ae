package quota

import (
	"time"

	"github.com/steady/steady/internal/mono"
	"github.com/steady/steady/internal/timeutil"
)

const (
	coarseReset = 2 * time.Second
	costMemory  = 0.9 // of the mean cost, kept at each reading
)

// A meter follows one quota between two readings. The zero value follows none.
type meter struct {
	last   Reading
	permit Permit // of the request that brought it

	level   float64   // what should be left, after the requests sent since
	levelAt mono.Time // when that was so
	size    float64   // as given, or else the most that was seen
	rate    float64   // a second, if it refills

	resetAt mono.Time     // of a window
	period  time.Duration // the longest reset that was seen

	// What the quota has lost, and over how many of our requests. Other clients'
	// use counts as ours, which leaves them their share.
	used, requests float64
}

func (m *meter) cost() float64 { return max(1, m.used/max(m.requests, 1)) }

func (m *meter) low() bool { return m.last.Left < m.size/2 }

// coarse reports whether this is a window of a second or two. Its reset is rounded
// up to whole seconds, so waiting for it can waste most of the quota.
func (m *meter) coarse() bool { return !m.last.Refills && m.period <= coarseReset }

// next is when there should be room for a request, or zero.
func (m *meter) next(paced bool) mono.Time {
	if !m.last.Refills {
		if m.level >= 1 || m.coarse() && (paced || m.last.Left >= 1) {
			return 0
		}
		return m.resetAt
	}
	// Requests differ in tokens, so keep room for a large one.
	need := max(1, min(3*m.cost()-2, m.size/4))
	if m.level >= need || m.rate == 0 {
		return 0
	}
	return m.levelAt.Add(timeutil.Duration((need - m.level) / m.rate * float64(time.Second)))
}

// refilled is what level, at from, has become by to.
func (m *meter) refilled(level float64, from, to mono.Time) float64 {
	return min(m.size, level+m.rate*to.Sub(from).Seconds())
}

func (m *meter) take(now mono.Time) {
	if m.last.Name == "" {
		return
	}
	if !m.last.Refills && !now.Before(m.resetAt) {
		m.level, m.last.Left, m.resetAt = m.size, m.size, now.Add(m.period)
		m.permit = Permit{} // the next reading cannot be compared with the last
	}
	m.level, m.levelAt = m.refilled(m.level, m.levelAt, now)-m.cost(), now
}

func (m *meter) refund() { m.level = min(m.size, m.level+m.cost()) }

// follows reports whether r, for a request that was sent at the given time, could
// be of the quota that was last read.
func (m *meter) follows(sent mono.Time, r Reading) bool {
	return r.Left < 1 && m.last.Left <= 1 || r.Left < m.refilled(m.last.Left, m.permit.at, sent)
}

// read takes the newest reading. That many requests were sent after its own.
func (m *meter) read(now mono.Time, t Permit, later uint64, r Reading, accepted bool) {
	if r.Name != m.last.Name {
		*m = meter{}
	}
	if m.size = max(m.size, r.Left+1); r.Size > 0 {
		m.size = max(r.Size, r.Left)
	}
	if t.number == 0 && m.last.Name != "" && r.Left > m.last.Left {
		return // neither request was counted, so the lower count is the newer
	}
	before := m.refilled(m.last.Left, m.permit.at, t.at)
	if accepted && m.permit.number > 0 && before < m.size && (r.Refills || r.Left <= before) {
		used, requests := before-r.Left, float64(t.number-m.permit.number)
		if !r.Refills { // one burst from another client is not what our next request will cost
			used = min(used, 4*m.cost()*requests)
		}
		m.used, m.requests = costMemory*m.used+used, costMemory*m.requests+requests
	}

	// Resets are rounded up, so within one window the earliest is the best.
	sameWindow := !m.permit.at.IsZero() && r.Left <= m.last.Left && !t.at.Add(r.Reset-time.Second).After(m.resetAt)
	if resetAt := now.Add(r.Reset); !sameWindow || resetAt.Before(m.resetAt) {
		m.resetAt = resetAt
	}
	m.period = max(m.period, r.Reset)
	if r.Refills && r.Reset > 0 {
		m.rate = (m.size - r.Left) / r.Reset.Seconds()
	}
	m.last, m.permit = r, t
	m.level, m.levelAt = m.refilled(r.Left, t.at, now)-m.cost()*float64(later), now
}
