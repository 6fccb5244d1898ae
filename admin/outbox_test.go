package admin_test

import (
	"bytes"
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
	"github.com/steady/steady/admin"
	"github.com/steady/steady/outbox"
	"github.com/steady/steady/steadytest"
)

type entry struct {
	ID, Status, Reason, URL string
	History                 []struct {
		Status  int
		Excerpt string
	}
}

type entries struct {
	Stats struct {
		Pending, Failed int
		OldestFailed    time.Time `json:"oldest_failed"`
	}
	Entries []entry
}

func (r *rig) ids(query string) string {
	var ids []string
	for _, e := range view[entries](r, query).Entries {
		ids = append(ids, e.ID)
	}
	return strings.Join(ids, " ")
}

// stocked has the failed entries 1 to 3, and the pending entry 4.
func stocked(t *testing.T) *rig {
	r := outboxRig(t, outbox.Config{ExcerptBytes: 100}, steadytest.Times(3, steadytest.Respond(400, "no \xff")), ok)
	r.enqueue("http://a.example/x", outbox.Options{Label: "acme"})
	r.enqueue("http://b.example/x", outbox.Options{Label: "acme"})
	r.enqueue("http://b.example/x", outbox.Options{Label: "globex"})
	r.drain()
	r.enqueue("http://b.example/x", outbox.Options{Label: "acme"})
	return r
}

func TestSearches(t *testing.T) {
	r := stocked(t)
	for query, want := range map[string]string{
		"?":                                     "1 2 3", // the front page
		"?view=outbox":                          "1 2 3 4",
		"?view=outbox&status=pending":           "4",
		"?view=outbox&status=&host=&label=acme": "1 2 4",
		"?view=outbox&host=B.example&status=failed":                                "2 3",
		"?view=outbox&host=+http://a.example/x":                                    "1",
		"?view=outbox&before=2001-01-01T00:00:00Z":                                 "",
		r.attribute("?view=outbox&label=acme&size=2", `href="([^"]*)" rel="next"`): "4",
	} {
		assert.Equal(t, want, r.ids(query), query)
	}
	stats := view[entries](r, "?").Stats
	assert.Equal(t, []int{1, 3}, []int{stats.Pending, stats.Failed})
	assert.NotZero(t, stats.OldestFailed)
}

func TestAReplayIsFollowedToItsOutcome(t *testing.T) {
	r := stocked(t)
	e := view[entry](r, "?view=entry&id=1")
	require.Len(t, e.History, 1)
	assert.Equal(t, "no \ufffd", e.History[0].Excerpt)

	w := r.post("?action=replay&id=1")
	require.Equal(t, http.StatusSeeOther, w.Code)
	next := w.Header().Get("Location")
	assert.True(t, strings.HasPrefix(next, "?"), "a path would be wrong behind a proxy")
	assert.Equal(t, "1", r.get(next).Header().Get("Refresh"))
	r.drain()
	assert.Contains(t, r.html(next), "delivered")
	assert.Empty(t, r.get(next).Header().Get("Refresh"))
}

func TestAReplayThatFailsSaysSo(t *testing.T) {
	r := outboxRig(t, outbox.Config{}, steadytest.Status(410))
	id := r.enqueue(api, outbox.Options{})
	r.drain()
	next := r.post("?action=replay&id=" + id).Header().Get("Location")
	r.drain()
	assert.Contains(t, r.html(next), "Replayed, but not delivered: HTTP 410 Gone")
	assert.Empty(t, r.get(next).Header().Get("Refresh"))
}

const formAction = `method="post" action="([^"]*)"`

func TestDeletingAllSparesWhatCameAfterTheCount(t *testing.T) {
	r := stocked(t)
	const count = "?view=count&action=delete-all&label=acme"
	assert.Contains(t, r.html(count), "Delete 3 entries?")
	confirm := r.attribute(count, formAction)
	r.enqueue(api, outbox.Options{Label: "acme"})
	assert.Contains(t, r.html(r.post(confirm).Header().Get("Location")), "Deleted 3 entries.")
	assert.Equal(t, "3 5", r.ids("?view=outbox"))
}

func TestDeletingAllRefusesMoreThanWasShown(t *testing.T) {
	r := outboxRig(t, outbox.Config{}, steadytest.Status(400))
	r.enqueue(api, outbox.Options{})
	r.drain()
	r.enqueue(api, outbox.Options{})
	confirm := r.attribute("?view=count&action=delete-all&status=failed", formAction)
	r.drain()
	w := r.post(confirm)
	assert.Equal(t, http.StatusConflict, w.Code)
	assert.Contains(t, w.Body.String(), "2 entries match now, not 1")
	assert.Equal(t, 2, r.stored())
}

// A failingContext has an entry fail whenever the outbox looks at it, which it does before each step.
type failingContext struct {
	context.Context
	failOne func()
}

func (c failingContext) Err() error {
	c.failOne()
	return c.Context.Err()
}

func TestDeletingAllSparesWhatFailsMeanwhile(t *testing.T) {
	r := outboxRig(t, outbox.Config{}, steadytest.Status(400))
	failOne := func() {
		r.enqueue(api, outbox.Options{})
		r.drain()
	}
	failOne()
	req := httptest.NewRequestWithContext(failingContext{t.Context(), failOne}, http.MethodPost, "/?action=delete-all&status=failed&at_most=2&format=json", nil)
	assert.JSONEq(t, `{"changed": 1}`, r.serve(req).Body.String())
	assert.NotZero(t, r.stored())

	_, err := r.Outbox.DeleteAll(t.Context(), outbox.Filter{FailedBefore: time.Now()})
	assert.ErrorContains(t, err, "needs the Status Failed")
}

func TestReplaysAllThatMatch(t *testing.T) {
	r := stocked(t)
	assert.JSONEq(t, `{"changed": 2}`, r.post("?action=replay-all&status=failed&label=acme&format=json").Body.String())
	assert.Equal(t, "3", r.ids("?view=outbox&status=failed"))
}

func TestRefusedChangesChangeNothing(t *testing.T) {
	r := stocked(t)
	for query, status := range map[string]int{
		"?action=delete":                                 404,
		"?action=delete&id=99":                           404,
		"?action=drop":                                   400,
		"?action=delete-all&lable=acme":                  400,
		"?action=delete-all&id=1":                        400,
		"?action=delete-all&label=":                      400,
		"?action=delete-all&label=a&label=acme":          400,
		"?action=delete-all&label=%zz":                   400,
		"?action=delete-all&label=%ff":                   400,
		"?action=delete-all&host=+":                      400,
		"?action=delete-all&status=dead":                 400,
		"?action=delete-all&before=yesterday":            400,
		"?action=delete-all&before=0001-01-01T00:00:00Z": 400,
		"?action=delete-all&at_most=-1":                  400,
	} {
		assert.Equal(t, status, r.post(query).Code, query)
	}
	withJSON := httptest.NewRequest(http.MethodPost, "/?action=delete-all", strings.NewReader(`{"label": "acme"}`))
	assert.Equal(t, 400, r.serve(withJSON).Code)
	for name, value := range map[string]string{"Sec-Fetch-Site": "cross-site", "Origin": "http://other.example"} {
		req := httptest.NewRequest(http.MethodPost, "/?action=delete-all", nil)
		req.Header.Set(name, value)
		assert.Equal(t, 403, r.serve(req).Code)
	}
	assert.Equal(t, 405, r.serve(httptest.NewRequest(http.MethodDelete, "/?action=delete-all", nil)).Code)
	r.html("?action=delete-all")
	r.html("?view=entry&action=delete&id=1")
	assert.Equal(t, "1 2 3 4", r.ids("?view=outbox"))
}

func TestIsReadOnlyByDefault(t *testing.T) {
	r := newRig(t, admin.Config{Outbox: stocked(t).Outbox})
	for _, query := range []string{"?action=replay&id=1", "?action=delete&id=1", "?action=replay-all", "?action=delete-all"} {
		assert.Equal(t, 403, r.post(query).Code, query)
	}
	for _, query := range []string{"", "?view=entry&id=1", "?view=count&action=delete-all"} {
		assert.NotRegexp(t, `>(Delete|Replay)`, r.html(query), query)
	}
	assert.Equal(t, "1 2 3", r.ids("?view=outbox&status=failed"))
}

func TestNoCredentialQueryOrBodyOfAnEntryIsShown(t *testing.T) {
	sealed := outboxRig(t, outbox.Config{SealKeys: [][]byte{bytes.Repeat([]byte{7}, 32)}}, steadytest.Status(400))
	sealed.enqueue("http://ann:URL-SECRET@api.example/PATH-SECRET?token=QUERY-SECRET", outbox.Options{})
	plain := outboxRig(t, outbox.Config{}, steadytest.Status(400))
	plain.enqueue("http://api.example/orders?customer=QUERY-SECRET", outbox.Options{})
	for _, r := range []*rig{sealed, plain} {
		r.drain()
		for _, query := range []string{"", "?format=json", "?view=entry&id=1", "?view=entry&id=1&format=json"} {
			assert.Contains(t, r.html(query), "api.example")
			assert.NotContains(t, r.html(query), "SECRET")
		}
	}
}

func TestBadRequestsNameTheCause(t *testing.T) {
	both := newRig(t, admin.Config{Transport: new(steady.Transport), Outbox: stocked(t).Outbox})
	hostsOnly, outboxOnly := newRig(t, admin.Config{Transport: new(steady.Transport)}), newRig(t, admin.Config{Outbox: both.Outbox})
	for _, c := range []struct {
		r      *rig
		query  string
		status int
		want   string
	}{
		{both, "?view=nope", 404, "no view"},
		{both, "?view=host&host=x", 404, "has not been called"},
		{both, "?view=entry&id=x", 404, "no such entry"},
		{both, "?size=1001", 400, "1 to 1000"},
		{both, "?cursor=-1", 400, "whole number"},
		{both, "?view=outbox&cursor=x", 400, "cursor"},
		{hostsOnly, "?view=outbox", 501, "no outbox"},
		{hostsOnly, "?view=entry", 501, "no outbox"},
		{hostsOnly, "?view=count", 501, "no outbox"},
		{outboxOnly, "?view=hosts", 501, "no Transport"},
		{outboxOnly, "?view=host", 501, "no Transport"},
	} {
		for _, format := range []string{"", "&format=json"} {
			w := c.r.get(c.query + format)
			assert.Equal(t, c.status, w.Code, c.query)
			assert.Contains(t, w.Body.String(), c.want)
			assert.Contains(t, w.Header().Get("Content-Security-Policy"), "default-src 'none'")
		}
	}

	require.NoError(t, both.Outbox.Close())
	assert.Equal(t, 503, both.get("?view=outbox").Code)
	assert.Contains(t, both.html(""), "No calls yet", "the hosts do not need the outbox")

	_, err := admin.New(admin.Config{})
	assert.ErrorContains(t, err, "neither")
}
