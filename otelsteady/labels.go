package otelsteady

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
)

const (
	reasonKey  = attribute.Key("steady.reason")
	outcomeKey = attribute.Key("steady.outcome")
	stateKey   = attribute.Key("steady.breaker.state")
	routeKey   = attribute.Key("steady.route")
	waitKey    = attribute.Key("steady.wait")

	// other is OpenTelemetry's word for a value outside a known set.
	other = "_OTHER"
)

// hostLabels names a limited number of origins. A name is never taken back: the
// SDK and the backend would keep its series anyway.
type hostLabels struct {
	limit  int
	common []attribute.KeyValue
	rest   *hostLabel

	mu    sync.RWMutex
	named map[string]*hostLabel
}

type hostLabel struct{ attrs []attribute.KeyValue }

func newHostLabels(limit int, common []attribute.KeyValue) *hostLabels {
	common = slices.Clone(common)
	rest := &hostLabel{slices.Concat(common, []attribute.KeyValue{semconv.ServerAddress(other)})}
	return &hostLabels{limit: limit, common: common, rest: rest, named: map[string]*hostLabel{}}
}

func (l *hostLabels) of(origin string) *hostLabel {
	l.mu.RLock()
	label := l.find(origin)
	l.mu.RUnlock()
	if label != nil {
		return label
	}
	u, err := url.Parse(origin)
	if err != nil || u.Hostname() == "" {
		return l.rest
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if label = l.find(origin); label == nil {
		label = &hostLabel{slices.Concat(l.common, []attribute.KeyValue{semconv.ServerAddress(u.Hostname()), serverPort(u)})}
		l.named[origin] = label
	}
	return label
}

// find returns nil for a new origin that there is room for.
func (l *hostLabels) find(origin string) *hostLabel {
	label := l.named[origin]
	if label == nil && len(l.named) >= l.limit {
		return l.rest
	}
	return label
}

// A series is a host's label and a configured route, if there is one.
type series struct {
	host  *hostLabel
	route string
}

func (s series) with(more ...attribute.KeyValue) attribute.Set {
	attrs := slices.Concat(s.host.attrs, more)
	if s.route != "" {
		attrs = append(attrs, routeKey.String(s.route))
	}
	return attribute.NewSet(attrs...)
}

func serverPort(u *url.URL) attribute.KeyValue {
	if port, err := strconv.Atoi(u.Port()); err == nil {
		return semconv.ServerPort(port)
	}
	if u.Scheme == "https" {
		return semconv.ServerPort(443)
	}
	return semconv.ServerPort(80)
}

// methodOr returns method if OpenTelemetry's conventions know it.
func methodOr(method, unknown string) string {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch,
		http.MethodDelete, http.MethodConnect, http.MethodOptions, http.MethodTrace, "QUERY":
		return method
	}
	return unknown
}
