package admin

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/steady/steady"
)

// A hostRow is one entry of [steady.Transport.Stats], with its last minutes.
type hostRow struct {
	Host      string `json:"host"`
	Partition string `json:"partition,omitempty"`
	Route     string `json:"route,omitempty"`
	State     state  `json:"state"`
	Why       string `json:"why,omitempty"`

	Breaker  steady.BreakerState `json:"breaker"`
	Pace     float64             `json:"pace"`
	Budget   float64             `json:"budget"`
	InFlight int                 `json:"in_flight"`
	Waiting  int                 `json:"waiting"`

	Addresses []address `json:"addresses,omitempty"`

	LastMinute tally  `json:"last_minute"`
	Total      totals `json:"total"`
	Plot       plot   `json:"plot"`
}

type address struct {
	Address  string `json:"address"`
	SetAside bool   `json:"set_aside"`
}

type totals struct {
	Calls    int64   `json:"calls"`
	Attempts int64   `json:"attempts"`
	Failed   int64   `json:"failed"`
	Refused  int64   `json:"refused"`
	Retries  int64   `json:"retries"`
	Hedges   int64   `json:"hedges"`
	Rejected int64   `json:"rejected"`
	Took     seconds `json:"took"`
	Waited   seconds `json:"waited"`
}

func (h *handler) read(s *steady.HostStats, tick int64) reading {
	r := reading{HostStats: s, late: h.recorder.find(keyOf(s)).lastMinute(tick)}
	r.state = r.judge()
	return r
}

func (h *handler) row(r reading, tick int64) hostRow {
	past := h.recorder.find(keyOf(r.HostStats))
	row := hostRow{
		Host: r.Host, Partition: r.Partition, Route: r.Route, State: r.state, Why: r.why(past.recentEvents()),
		Breaker: r.Breaker, Pace: r.Pace, Budget: r.Budget, InFlight: r.InFlight, Waiting: r.Waiting,
		LastMinute: r.late,
		Total: totals{
			Calls: r.Calls, Attempts: r.Attempts, Failed: r.Failures, Refused: r.Refusals, Retries: r.Retries,
			Hedges: r.Hedges, Rejected: r.Rejected, Took: seconds(r.Took), Waited: seconds(r.Waited),
		},
	}
	past.read(tick, row.Plot[:])
	aside := strings.Fields(r.SetAside)
	for a := range strings.FieldsSeq(r.Addresses) {
		row.Addresses = append(row.Addresses, address{a, slices.Contains(aside, a)})
	}
	return row
}

type hostsView struct {
	States map[state]int `json:"states"` // of all that match, on every page
	Hosts  []hostRow     `json:"hosts"`
	Next   string        `json:"next,omitempty"`

	Search      string `json:"-"`
	First, Last int    `json:"-"`
	Matches     int    `json:"-"`
}

func (*hostsView) frame() frame {
	return frame{template: "hosts", Title: "Hosts", Tab: "hosts", Live: true}
}

// Headline sums up the trouble, as in "1 host down, 2 throttled".
func (v *hostsView) Headline() string {
	var parts []string
	for s := down; s.Troubled(); s++ {
		if n := v.States[s]; n > 0 && parts == nil {
			parts = append(parts, plural(n, "host", "hosts")+" "+s.String())
		} else if n > 0 {
			parts = append(parts, number(n)+" "+s.String())
		}
	}
	return strings.Join(parts, ", ")
}

func (h *handler) hosts(q url.Values) (view, error) {
	if h.Transport == nil {
		return nil, errNoTransport
	}
	size, err := pageSize(q)
	if err != nil {
		return nil, err
	}
	skip, err := natural(q, "cursor", 0)
	if err != nil {
		return nil, err
	}
	v := &hostsView{States: map[state]int{}, Hosts: []hostRow{}, Search: strings.TrimSpace(q.Get("search"))}
	stats, tick, search := h.Transport.Stats(), h.recorder.tick(), strings.ToLower(v.Search)
	has := func(s string) bool { return strings.Contains(strings.ToLower(s), search) }
	matches := make([]reading, 0, len(stats))
	for i := range stats {
		if s := &stats[i]; !unused(s) && (has(s.Host) || has(s.Partition) || has(s.Route)) {
			r := h.read(s, tick)
			matches = append(matches, r)
			v.States[r.state]++
		}
	}
	// Within a state the order stays that of the names, so that rows do not jump about.
	slices.SortStableFunc(matches, func(a, b reading) int { return cmp.Compare(a.state, b.state) })

	skip = min(skip, len(matches))
	v.First, v.Last, v.Matches = skip+1, min(skip+size, len(matches)), len(matches)
	for _, r := range matches[skip:v.Last] {
		v.Hosts = append(v.Hosts, h.row(r, tick))
	}
	if v.Last < len(matches) {
		v.Next = strconv.Itoa(v.Last)
	}
	return v, nil
}

// unused is true of a host's own row when its routes' rows have all its calls.
func unused(s *steady.HostStats) bool {
	return s.Calls == 0 && s.Attempts == 0 && s.InFlight == 0 && s.Pace == 0 && s.SetAside == ""
}

type hostView struct {
	hostRow
	Events []event   `json:"events"`
	Policy []setting `json:"policy"`
}

func (v *hostView) frame() frame {
	return frame{template: "host", Title: v.Host, Tab: "hosts", Live: true}
}

// Settings returns those that the configuration sets, or else the built-in ones.
func (v *hostView) Settings(configured bool) []setting {
	return slices.DeleteFunc(slices.Clone(v.Policy), func(s setting) bool { return (s.Source != "") != configured })
}

// A setting is a [steady.Setting].
type setting struct {
	Field  string `json:"field"`
	Value  string `json:"value"`
	Source string `json:"source,omitempty"`
	Key    string `json:"key,omitempty"`
}

func (h *handler) host(q url.Values) (view, error) {
	if h.Transport == nil {
		return nil, errNoTransport
	}
	key, stats := rowKey{q.Get("host"), q.Get("partition"), q.Get("route")}, h.Transport.Stats()
	i := slices.IndexFunc(stats, func(s steady.HostStats) bool { return keyOf(&s) == key })
	if i < 0 {
		return nil, problemf(http.StatusNotFound, "this host has not been called, or has been forgotten")
	}
	tick := h.recorder.tick()
	v := &hostView{hostRow: h.row(h.read(&stats[i], tick), tick), Events: h.recorder.find(key).recentEvents()}
	for i := range v.Events {
		v.Events[i].Text = v.Events[i].describe()
	}
	for _, s := range h.Transport.Explain(key.example()) {
		v.Policy = append(v.Policy, setting{Field: s.Field, Value: s.Value, Source: s.Source, Key: s.Key})
	}
	return v, nil
}

// example returns a request that is counted in k's row. Where the route leaves the method or the
// rest of the path open, it takes one that no more specific route will have.
func (k rowKey) example() *http.Request {
	method, pattern := "ANY", cmp.Or(strings.TrimSpace(k.route), "/")
	if i := strings.IndexAny(pattern, " \t"); i >= 0 {
		method = pattern[:i]
	}
	path := pattern[strings.IndexByte(pattern, '/'):] // a wildcard's own text serves as its value
	if strings.HasSuffix(path, "/") || strings.HasSuffix(path, "...}") {
		path += strings.Repeat("-/", 16)
	}
	path = strings.TrimSuffix(path, "{$}")

	u := &url.URL{Path: path}
	u.Scheme, u.Host, _ = strings.Cut(k.host, "://")
	if plain, err := url.PathUnescape(path); err == nil {
		u.Path, u.RawPath = plain, strings.NewReplacer("{", "%7B", "}", "%7D").Replace(path)
	}
	return &http.Request{Method: method, URL: u, Header: http.Header{}}
}
