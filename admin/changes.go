package admin

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/steady/steady/outbox"
)

// countView is the step before a change to all the entries that match.
type countView struct {
	Count int `json:"count"`

	// Before is at most the time of the count. A change that passes it on spares newer entries.
	Before time.Time `json:"before"`

	Filter filter `json:"-"`
	Action string `json:"-"`
}

func (*countView) frame() frame {
	return frame{template: "count", Title: "Are you sure?", Tab: "outbox"}
}

// Confirm is where the page posts to.
func (v *countView) Confirm() string {
	f, atMost := v.Filter, ""
	f.CreatedBefore = v.Before
	if v.Action == "delete-all" { // a replay loses nothing, and need not be exact
		atMost = strconv.Itoa(v.Count)
	}
	return f.Link("action", v.Action, "at_most", atMost)
}

func (h *handler) count(ctx context.Context, q url.Values) (view, error) {
	if h.Outbox == nil {
		return nil, errNoOutbox
	}
	f, err := parseFilter(q)
	if err != nil {
		return nil, err
	}
	v := &countView{Filter: f, Action: q.Get("action"), Before: time.Now().UTC()}
	if !f.CreatedBefore.IsZero() && f.CreatedBefore.Before(v.Before) {
		v.Before = f.CreatedBefore.UTC()
	}
	f.CreatedBefore = v.Before
	v.Count, err = h.Outbox.Count(ctx, f.Filter)
	return v, err
}

// changedView answers a change. A browser is sent on to next, so that reloading does not repeat it.
type changedView struct {
	Changed int `json:"changed"`
	next    string
}

func (v *changedView) frame() frame { return frame{redirect: v.next} }

// notice words the outcome of the change that led to this page.
func notice(q url.Values) string {
	n, err := strconv.Atoi(q.Get("changed"))
	verb := map[string]string{"replay-all": "Replayed", "delete-all": "Deleted", "delete": "Deleted"}[q.Get("done")]
	if err != nil || verb == "" {
		return ""
	}
	return verb + " " + plural(n, "entry", "entries") + "."
}

func (h *handler) change(r *http.Request) (view, error) {
	if err := h.crossOrigin.Check(r); err != nil {
		return nil, problemf(http.StatusForbidden, "refused: %v", err)
	}
	switch {
	case h.Outbox == nil:
		return nil, errNoOutbox
	case !h.AllowChanges:
		return nil, errReadOnly
	}
	switch action := r.Form.Get("action"); action {
	case "replay", "delete":
		return h.changeOne(r.Context(), action, r.Form.Get("id"))
	case "replay-all", "delete-all":
		return h.changeAll(r, action)
	default:
		return nil, problemf(http.StatusBadRequest, "action is %q: want replay, delete, replay-all or delete-all", action)
	}
}

func (h *handler) changeOne(ctx context.Context, action, id string) (view, error) {
	if action == "replay" {
		return &changedView{1, link("view", "entry", "id", id, "done", action)}, h.Outbox.Replay(ctx, id)
	}
	return &changedView{1, link("view", "outbox", "done", action, "changed", "1")}, h.Outbox.Delete(ctx, id)
}

var changeAllParameters = []string{"action", "format", "at_most", "status", "host", "label", "before"}

func (h *handler) changeAll(r *http.Request, action string) (view, error) {
	ctx, q := r.Context(), r.Form
	// A filter that was misspelled, or that went unread, would match more than was meant.
	for name, values := range q {
		if !slices.Contains(changeAllParameters, name) || len(values) > 1 || values[0] == "" {
			return nil, problemf(http.StatusBadRequest, "nothing was changed: the parameter %q is unknown, empty or repeated", name)
		}
	}
	if r.ContentLength != 0 && len(r.PostForm) == 0 {
		return nil, problemf(http.StatusBadRequest, "nothing was changed: put the parameters in the query, or in a URL-encoded form")
	}
	f, err := parseFilter(q)
	if err != nil {
		return nil, err
	}
	if q.Has("at_most") && f.Status == outbox.Failed {
		f.FailedBefore = time.Now() // a long change would also take those that fail while it runs
	}
	if err := h.checkCount(ctx, f, q); err != nil {
		return nil, err
	}
	apply := h.Outbox.ReplayAll
	if action == "delete-all" {
		apply = h.Outbox.DeleteAll
	}
	n, err := apply(ctx, f.Filter)
	if err != nil {
		return nil, fmt.Errorf("stopped after %s: %w", plural(n, "entry", "entries"), err)
	}
	f.CreatedBefore = time.Time{}
	return &changedView{n, f.Link("view", "outbox", "done", action, "changed", strconv.Itoa(n))}, nil
}

// checkCount refuses a change to more entries than someone agreed to: old ones may have failed since.
func (h *handler) checkCount(ctx context.Context, f filter, q url.Values) error {
	atMost, err := natural(q, "at_most", math.MaxInt)
	if err != nil || atMost == math.MaxInt {
		return err
	}
	n, err := h.Outbox.Count(ctx, f.Filter)
	if err == nil && n > atMost {
		return problemf(http.StatusConflict, "nothing was changed: %s entries match now, not %s. Count them again", number(n), number(atMost))
	}
	return err
}
