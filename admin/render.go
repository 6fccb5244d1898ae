package admin

import (
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"
)

// A view is what one request shows: its exported fields as JSON, or a template.
type view interface{ frame() frame }

// A frame is what a view says of the page around it.
type frame struct {
	Title, Tab string
	Live       bool // it may refresh by itself

	template string
	awaiting bool   // it is about to change
	redirect string // where a browser goes instead
}

// A page is what the templates get.
type page struct {
	frame
	View                              view
	HasHosts, HasOutbox, AllowChanges bool
	Failed                            int // entries
	Refreshing                        bool
	Now                               time.Time
	Style                             template.CSS

	query url.Values
}

// Amend links to this page with some parameters changed.
func (p *page) Amend(pairs ...string) string {
	return amend(p.query, append([]string{"done", "", "changed", ""}, pairs...)...)
}

// Parameter returns one of the request's.
func (p *page) Parameter(name string) string { return p.query.Get(name) }

var (
	//go:embed page/*.html
	files embed.FS
	//go:embed page/style.css
	style string

	// The page has no script, and loads nothing. Its style is inline, so that it needs no second path.
	contentPolicy = func() string {
		sum := sha256.Sum256([]byte(style))
		return "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) +
			"'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
	}()

	templates = sync.OnceValue(func() *template.Template {
		return template.Must(template.New("").Funcs(template.FuncMap{
			"link":       link,
			"number":     func(n any) string { return groupDigits(fmt.Sprint(n)) },
			"plural":     plural[int],
			"decimal":    decimal,
			"relative":   relative,
			"capitalize": capitalize,
			"segments":   func(url string) []string { return strings.SplitAfter(url, "/") },
		}).ParseFS(files, "page/*.html"))
	})
)

func (h *handler) respond(w http.ResponseWriter, r *http.Request, v view) {
	header, status := w.Header(), http.StatusOK
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	if p, ok := v.(*problem); ok {
		status = p.Status
	}
	if status == http.StatusMethodNotAllowed {
		header.Set("Allow", "GET, HEAD, POST")
	}

	var body bytes.Buffer
	var err error
	switch f := v.frame(); {
	case r.Form.Get("format") == "json":
		header.Set("Content-Type", "application/json")
		err = json.NewEncoder(&body).Encode(v)
	case f.redirect != "":
		header.Set("Location", f.redirect) // http.Redirect would add a path, which a proxy may have changed
		status = http.StatusSeeOther
	default:
		p := h.page(r, v)
		if f.awaiting {
			header.Set("Refresh", "1")
		} else if p.Refreshing {
			header.Set("Refresh", "5")
		}
		header.Set("Content-Type", "text/html; charset=utf-8")
		err = templates().ExecuteTemplate(&body, f.template, p)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.WriteHeader(status)
	_, _ = body.WriteTo(w) // the client has left
}

// badgeWait keeps a database that hangs from holding up the view of the hosts.
const badgeWait = 500 * time.Millisecond

func (h *handler) page(r *http.Request, v view) *page {
	p := &page{
		frame: v.frame(), View: v, HasHosts: h.Transport != nil, HasOutbox: h.Outbox != nil, AllowChanges: h.AllowChanges,
		Now: time.Now().UTC(), Style: template.CSS(style), query: r.Form,
	}
	p.Refreshing = p.Live && r.Form.Get("refresh") != ""
	if h.Outbox != nil {
		ctx, cancel := context.WithTimeout(r.Context(), badgeWait)
		defer cancel()
		stats, _ := h.Outbox.Stats(ctx) // the outbox's own view reports the error
		p.Failed = stats.Failed
	}
	return p
}
