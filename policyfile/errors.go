package policyfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// place is where a file says something.
type place struct {
	line int
	path string // such as hosts."api.example.com".retry.attempts; empty at the top
}

var bareKey = regexp.MustCompile(`^[\w$<-]{1,64}$`)

func (p place) child(key string, line int) place {
	if !bareKey.MatchString(key) {
		key = quote(key)
	}
	if p.path != "" {
		key = p.path + "." + key
	}
	return place{line, key}
}

func (p place) errorf(format string, args ...any) error {
	return &mistake{p, fmt.Errorf(format, args...)}
}

type mistake struct {
	place
	err error
}

func (m *mistake) Unwrap() error { return m.err }

func (m *mistake) Error() string {
	if m.path == "" {
		return m.err.Error()
	}
	return m.path + ": " + m.err.Error()
}

// inFile puts the file and the line before err, in the form that editors link.
func inFile(file string, err error) error {
	var m *mistake
	hasLine := errors.As(err, &m) && m.line > 0
	switch {
	case file != "" && hasLine:
		return fmt.Errorf("policyfile: %s:%d: %w", file, m.line, err)
	case file != "":
		return fmt.Errorf("policyfile: %s: %w", file, err)
	case hasLine:
		return fmt.Errorf("policyfile: line %d: %w", m.line, err)
	}
	return fmt.Errorf("policyfile: %w", err)
}

// slips are the usual causes of a syntax error whose message does not name them.
var slips = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile(`(?m)^\s*\*\.`), `a host that begins with * needs quotes, as in "*.example.com"`},
	{regexp.MustCompile(`(?m)^\s*\[[\da-fA-F:.]+\]:`), `an address in brackets needs quotes, as in "[::1]:8080"`},
	{regexp.MustCompile(`\x{a0}`), "replace the non-breaking space with a plain one"},
	{regexp.MustCompile(`(?m)^ *\t\s*[^\s"{}\[\]]`), "indent YAML with spaces, not tabs"},
}

func syntaxError(err error, data []byte) error {
	var load *yaml.LoadError
	if !errors.As(err, &load) {
		return err
	}
	line, message := load.Mark.Line, load.Message
	if line == 0 { // for a bad byte the parser gives only an offset
		line = lineAt(data, load.Mark.Index)
	}
	if load.ContextMsg != "" && load.ContextMark.Line != line {
		message += fmt.Sprintf(", %s that begins on line %d", load.ContextMsg, load.ContextMark.Line)
	}
	// The parser may notice a slip only on the next line.
	lines := strings.Split(string(data), "\n")
	end := min(line, len(lines))
	near := strings.Join(lines[max(0, end-2):end], "\n")
	for _, slip := range slips {
		if slip.pattern.MatchString(near) {
			message += ": " + slip.advice
			break
		}
	}
	return place{line: line}.errorf("%s", message)
}

const quoted = `"(?:[^"\\\n]|\\.)*"|'[^'\n]*'`

// foreignSyntax is what comes along when a file is pasted. YAML takes much of it
// for text, so the error that it causes may be of any kind, and lines away.
var foreignSyntax = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile("(?m)^ {0,3}(?:```|~~~)"), "is a Markdown fence: keep only what is inside the fences"},
	{
		regexp.MustCompile(`(?m)^(?:(?:[^"'#\n]|` + quoted + `)*(?:[ \t,{}\[\]\d]|` + quoted + `))?/[/*]`),
		"has a // or /* comment: a comment begins with #",
	},
}

func blameForeignSyntax(err error, text []byte) error {
	for _, f := range foreignSyntax {
		if at := f.pattern.FindIndex(text); at != nil {
			return fmt.Errorf("%w (line %d %s)", err, lineAt(text, at[0]), f.advice)
		}
	}
	return err
}

func lineAt(text []byte, offset int) int {
	return 1 + bytes.Count(text[:min(offset, len(text))], []byte("\n"))
}

var urlSecrets = regexp.MustCompile(`(?s)^(\w+://)?.*@|\?.*`)

// quote shows the start of a file's text in an error, without the credentials
// or the query of a URL that was pasted there.
func quote(text string) string {
	return strconv.Quote(fmt.Sprintf("%.100s", urlSecrets.ReplaceAllString(text, "$1")))
}
