// Package terminal keeps text that others wrote from sending control codes to a terminal.
package terminal

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Is reports whether stream is a terminal, or another character device than the null one.
func Is(stream any) bool {
	f, ok := stream.(*os.File)
	if !ok {
		return false
	}
	info, err := f.Stat()
	null, _ := os.Stat(os.DevNull) // nil is the same as no file
	return err == nil && info.Mode()&os.ModeCharDevice != 0 && !os.SameFile(info, null)
}

// active reports whether a terminal would act on r: move the cursor, start an escape sequence, or reorder the line.
func active(r rune) bool {
	return unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

func escape(r rune) string { return strings.Trim(strconv.QuoteRuneToASCII(r), "'") }

// Line returns s as one line, with control codes spelled out as in Go: "\x1b".
func Line(s string) string {
	var b strings.Builder
	for _, r := range s {
		if active(r) {
			b.WriteString(escape(r))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// Copy is io.Copy for text. It keeps line ends and tabs, and spells out other control codes.
func Copy(dst io.Writer, src io.Reader) error {
	in, out := bufio.NewReader(src), bufio.NewWriter(dst)
	for {
		r, _, err := in.ReadRune()
		switch {
		case errors.Is(err, io.EOF):
			return out.Flush()
		case err != nil:
			return errors.Join(err, out.Flush())
		case r == '\r': // half of a line end, or else it would overwrite the line
		case r == '\n' || r == '\t' || !active(r):
			_, _ = out.WriteRune(r) // Flush reports the error
		default:
			_, _ = out.WriteString(escape(r))
		}
		if in.Buffered() < utf8.UTFMax { // the next read may block
			if err := out.Flush(); err != nil {
				return err
			}
		}
	}
}

// JSONWriter escapes the control codes that JSON allows in a string, which changes no value.
// Each Write must hold whole values.
type JSONWriter struct{ W io.Writer }

func (j JSONWriter) Write(p []byte) (int, error) {
	out := make([]byte, 0, len(p))
	for _, r := range string(p) {
		if r > '~' && active(r) {
			out = fmt.Appendf(out, `\u%04x`, r)
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
	if _, err := j.W.Write(out); err != nil {
		return 0, err
	}
	return len(p), nil
}
