package fetch

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/fetch/terminal"
)

// display prints a line for each event, and a bar for the bytes written to it.
type display struct {
	w           io.Writer
	done, total int64     // total is -1 if the server did not say
	drawn       time.Time // zero unless the bar is on the last line
}

func (d *display) event(_ context.Context, e steady.Event) {
	var line string
	wait := e.Wait.Round(time.Millisecond)
	switch e.Kind {
	case steady.EventAttempt:
		result := fmt.Sprint(e.Status, " ", http.StatusText(e.Status))
		if e.Err != nil {
			result = e.Err.Error()
		}
		line = fmt.Sprintf("attempt %d at %s: %s (%v)", e.Attempt, e.Host, result, e.Took.Round(time.Millisecond))
	case steady.EventRetry:
		line = fmt.Sprintf("  retrying in %v", wait)
	case steady.EventWait:
		line = fmt.Sprintf("  waited %v: %s", wait, e.Reason)
	case steady.EventBreaker:
		line = fmt.Sprintf("  breaker %v", e.Breaker)
	case steady.EventResume:
		line = fmt.Sprintf("  resuming after: %v", e.Err)
	case steady.EventStop:
		line = fmt.Sprintf("  giving up: %s", e.Reason)
	default:
		return
	}
	d.endLine()
	fmt.Fprintln(d.w, terminal.Line(line))
}

func (d *display) Write(p []byte) (int, error) {
	d.done += int64(len(p))
	if time.Since(d.drawn) > 100*time.Millisecond {
		d.bar()
	}
	return len(p), nil
}

func (d *display) bar() {
	const width = 30
	d.drawn = time.Now()
	if d.total <= 0 {
		fmt.Fprintf(d.w, "\r%-10s", size(d.done))
		return
	}
	fmt.Fprintf(d.w, "\r[%-*s] %3d%% %10s of %s", width, strings.Repeat("=", int(width*d.done/d.total)), 100*d.done/d.total, size(d.done), size(d.total))
}

func (d *display) endLine() {
	if !d.drawn.IsZero() {
		fmt.Fprintln(d.w)
		d.drawn = time.Time{}
	}
}

func size(bytes int64) string {
	if bytes < 1<<20 {
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}
