// Package admin is a page that shows what a [steady.Transport] and an [outbox.Outbox] are doing:
// which hosts are in trouble and why, and which requests have failed. Each view is also JSON.
//
// It has no login of its own. Put it behind one, on a server that the public cannot reach.
//
//	page, err := admin.New(admin.Config{Transport: transport, Outbox: box})
//	if err != nil {
//		return err
//	}
//	debugMux.Handle("/debug/steady/", requireLogin(page))
package admin

import (
	"errors"
	"net/http"

	"github.com/steady/steady"
	"github.com/steady/steady/outbox"
)

// Config says what the page shows. It needs a Transport, an Outbox or both.
type Config struct {
	Transport *steady.Transport
	Outbox    *outbox.Outbox // for PostgreSQL, the field Outbox of a pgoutbox.Outbox

	// AllowChanges lets anyone who reaches the page replay and delete entries.
	AllowChanges bool
}

// New returns the page. It ignores a request's path, so it may be mounted under any.
//
// It wraps the Transport's Observe to keep each host's last minutes: call it after setting
// Observe, and before the Transport's first request.
func New(cfg Config) (http.Handler, error) {
	if cfg.Transport == nil && cfg.Outbox == nil {
		return nil, errors.New("admin: the Config has neither a Transport nor an Outbox")
	}
	h := &handler{Config: cfg}
	if cfg.Transport != nil {
		h.recorder = record(cfg.Transport)
	}
	return h, nil
}

type handler struct {
	Config
	recorder    *recorder
	crossOrigin http.CrossOriginProtection
}

const maxFormBytes = 64 << 10

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	v, err := h.dispatch(r)
	if err != nil {
		v = explain(err)
	}
	h.respond(w, r, v)
}

// dispatch goes by the query alone. Links are then relative, and hold under any prefix or proxy.
func (h *handler) dispatch(r *http.Request) (view, error) {
	if err := r.ParseForm(); err != nil {
		return nil, problemf(http.StatusBadRequest, "the query or form cannot be read: %v", err)
	}
	switch r.Method {
	case http.MethodGet, http.MethodHead:
		return h.show(r)
	case http.MethodPost:
		return h.change(r)
	}
	return nil, problemf(http.StatusMethodNotAllowed, "the method must be GET, HEAD or POST")
}

func (h *handler) show(r *http.Request) (view, error) {
	ctx, q := r.Context(), r.Form
	name := q.Get("view")
	switch {
	case name == "" && h.Transport != nil:
		name = "hosts"
	case name == "":
		name = "outbox"
	}
	switch name {
	case "hosts":
		return h.hosts(q)
	case "host":
		return h.host(q)
	case "outbox":
		return h.entries(ctx, q)
	case "entry":
		return h.entry(ctx, q)
	case "count":
		return h.count(ctx, q)
	}
	return nil, problemf(http.StatusNotFound, "there is no view %q", name)
}
