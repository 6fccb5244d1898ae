package admin

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/steady/steady/outbox"
)

// An entry is an [outbox.Entry], which has no query, header or body.
type entry struct {
	ID          string    `json:"id"`
	Status      string    `json:"status"`
	Reason      string    `json:"reason,omitempty"`
	Method      string    `json:"method,omitempty"`
	URL         string    `json:"url,omitempty"`
	Host        string    `json:"host"`
	Label       string    `json:"label,omitempty"`
	Group       string    `json:"group,omitempty"`
	Behind      string    `json:"behind,omitempty"`
	Key         string    `json:"key"`
	Attempts    int       `json:"attempts"`
	CreatedAt   time.Time `json:"created_at"`
	NextAttempt time.Time `json:"next_attempt,omitzero"`
	FailedAt    time.Time `json:"failed_at,omitzero"`
	Expires     time.Time `json:"expires,omitzero"`
}

func newEntry(e outbox.Entry) entry {
	return entry{
		ID: e.ID, Status: e.Status.String(), Reason: e.Reason, Method: e.Method, URL: e.URL, Host: e.Host,
		Label: e.Label, Group: e.Group, Behind: e.Behind, Key: e.Key, Attempts: e.Attempts,
		CreatedAt: e.CreatedAt.UTC(), NextAttempt: e.NextAttempt.UTC(), FailedAt: e.FailedAt.UTC(), Expires: e.Expires.UTC(),
	}
}

// Due reports whether the entry's time has come.
func (e entry) Due() bool { return !e.NextAttempt.After(time.Now()) }

// counts are [outbox.Stats].
type counts struct {
	Pending      int       `json:"pending"`
	Processing   int       `json:"processing"`
	Failed       int       `json:"failed"`
	Oldest       time.Time `json:"oldest,omitzero"`
	OldestFailed time.Time `json:"oldest_failed,omitzero"`
}

func (h *handler) counts(ctx context.Context) (counts, error) {
	s, err := h.Outbox.Stats(ctx)
	return counts{s.Pending, s.Processing, s.Failed, s.Oldest.UTC(), s.OldestFailed.UTC()}, err
}

type entriesView struct {
	Stats   counts  `json:"stats"`
	Entries []entry `json:"entries"`
	Next    string  `json:"next,omitempty"`

	Filter filter `json:"-"`
	Notice string `json:"-"`
}

func (*entriesView) frame() frame {
	return frame{template: "entries", Title: "Outbox", Tab: "outbox", Live: true}
}

// entries does not count what matches: that would take as long as reading it all.
func (h *handler) entries(ctx context.Context, q url.Values) (view, error) {
	if h.Outbox == nil {
		return nil, errNoOutbox
	}
	size, err := pageSize(q)
	if err != nil {
		return nil, err
	}
	v := &entriesView{Entries: []entry{}, Notice: notice(q)}
	if v.Filter, err = parseFilter(q); err != nil {
		return nil, err
	}
	if v.Stats, err = h.counts(ctx); err != nil {
		return nil, err
	}
	if !q.Has("view") && v.Filter == (filter{}) && v.Stats.Failed > 0 { // the front page: trouble first
		v.Filter.Status = outbox.Failed
	}
	page, err := h.Outbox.Find(ctx, v.Filter.Filter, q.Get("cursor"), size)
	if err != nil && q.Get("cursor") != "" {
		if _, without := h.Outbox.Find(ctx, v.Filter.Filter, "", 1); without == nil {
			return nil, problemf(http.StatusBadRequest, "the cursor is not one that this page gave")
		}
	}
	if err != nil {
		return nil, err
	}
	for _, e := range page.Entries {
		v.Entries = append(v.Entries, newEntry(e))
	}
	v.Next = page.Next
	return v, nil
}

// An attempt is an [outbox.Attempt].
type attempt struct {
	At      time.Time `json:"at"`
	Took    seconds   `json:"took"`
	Status  int       `json:"status,omitempty"`
	Reason  string    `json:"reason"`
	Excerpt string    `json:"excerpt,omitempty"`
}

type entryView struct {
	entry
	History []attempt `json:"history"`

	Replayed bool `json:"-"` // by the request before this one
	Deleting bool `json:"-"` // the page asks first
}

// Sending reports whether the outcome of a replay is still to come, and soon.
func (v *entryView) Sending() bool {
	return v.Replayed && (v.Status == "processing" || v.Status == "pending" && v.Attempts == 0 && v.Behind == "" && v.Due())
}

func (v *entryView) frame() frame {
	return frame{template: "entry", Title: "Entry " + v.ID, Tab: "outbox", Live: !v.Deleting, awaiting: v.Sending()}
}

// deliveredView follows a replay whose entry has left the outbox.
type deliveredView struct {
	ID string `json:"id"`
}

func (v *deliveredView) frame() frame {
	return frame{template: "delivered", Title: "Entry " + v.ID, Tab: "outbox"}
}

func (h *handler) entry(ctx context.Context, q url.Values) (view, error) {
	if h.Outbox == nil {
		return nil, errNoOutbox
	}
	id := q.Get("id")
	v := &entryView{History: []attempt{}, Replayed: q.Get("done") == "replay", Deleting: q.Get("action") == "delete"}
	e, err := h.Outbox.Get(ctx, id)
	var history []outbox.Attempt
	if err == nil {
		history, err = h.Outbox.History(ctx, id)
	}
	switch {
	case v.Replayed && errors.Is(err, outbox.ErrNotFound):
		return &deliveredView{id}, nil
	case err != nil:
		return nil, err
	}
	v.entry = newEntry(e)
	for _, a := range history {
		v.History = append(v.History, attempt{a.At.UTC(), seconds(a.Duration), a.StatusCode, a.Reason, strings.ToValidUTF8(a.Excerpt, "\ufffd")})
	}
	return v, nil
}
