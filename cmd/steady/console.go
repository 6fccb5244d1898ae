package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
	"text/tabwriter"

	"github.com/steady/steady/internal/fetch/terminal"
)

// A console is the only way out for text, so that none of it can send control codes to a terminal.
type console struct {
	in       io.Reader
	out, err io.Writer
	json     bool
}

func writeJSON(w io.Writer, v any) error {
	encoder := json.NewEncoder(terminal.JSONWriter{W: w})
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

// result prints v with --json, and otherwise rows.
func (c *console) result(v any, rows ...[]string) error {
	if c.json {
		return writeJSON(c.out, v)
	}
	return c.table(rows)
}

func (c *console) table(rows [][]string) error {
	w := tabwriter.NewWriter(c.out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = terminal.Line(cell)
		}
		if _, err := fmt.Fprintln(w, strings.TrimRight(strings.Join(cells, "\t"), "\t")); err != nil {
			return err
		}
	}
	return w.Flush()
}

// note tells people something on standard error.
func (c *console) note(format string, args ...any) { c.tell("note", "", fmt.Sprintf(format, args...)) }

func (c *console) report(err error) { c.tell("error", "steady: ", err.Error()) }

func (c *console) tell(key, prefix, text string) {
	if c.json {
		_ = writeJSON(c.err, map[string]string{key: text}) // there is nowhere else to say it
		return
	}
	fmt.Fprintln(c.err, prefix+terminal.Line(text))
}

func (c *console) interactive() bool { return terminal.Is(c.in) && terminal.Is(c.err) }

func (c *console) confirm(ctx context.Context, question string) bool {
	fmt.Fprint(c.err, question, " [y/N] ")
	answered := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(c.in).ReadString('\n')
		answered <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answered:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}

func usagef(format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), exitUsage}
}

// secrets are a URL's user and query, also with its scheme mistyped or missing, and the password of a connection string.
var secrets = regexp.MustCompile(`(:/*)\S*(@)|(\?)[^\s"]+|(?i:(password\s*=)).*`)

// hideSecrets is for text that may quote an argument.
func hideSecrets(s string) string { return secrets.ReplaceAllString(s, "$1$3$4[hidden]$2") }

func plural(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}
