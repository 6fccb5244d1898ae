package admin

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/steady/steady/outbox"
)

// A problem is the view of a request that failed.
type problem struct {
	Status  int    `json:"steady_status"` // tells a client that the answer is ours, and not a proxy's
	Message string `json:"error"`
}

var (
	errNoTransport = problemf(http.StatusNotImplemented, "this page was given no Transport")
	errNoOutbox    = problemf(http.StatusNotImplemented, "this page was given no outbox")
	errReadOnly    = problemf(http.StatusForbidden, "this page is read-only: the program does not set AllowChanges")
)

func problemf(status int, format string, args ...any) *problem {
	return &problem{status, fmt.Sprintf(format, args...)}
}

func (p *problem) Error() string { return p.Message }
func (*problem) frame() frame    { return frame{template: "problem", Title: "That did not work"} }

func explain(err error) *problem {
	status, known := http.StatusInternalServerError, new(problem)
	switch {
	case errors.As(err, &known):
		return known
	case errors.Is(err, outbox.ErrNotFound):
		return problemf(http.StatusNotFound, "there is no such entry: it was delivered or deleted, or never existed")
	case errors.Is(err, outbox.ErrInFlight):
		status = http.StatusConflict
	case errors.Is(err, outbox.ErrReadOnly):
		status = http.StatusForbidden
	case errors.Is(err, outbox.ErrClosed):
		status = http.StatusServiceUnavailable
	}
	return &problem{status, strings.TrimPrefix(err.Error(), "outbox: ")}
}
