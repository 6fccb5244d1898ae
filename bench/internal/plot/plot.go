// Package plot draws the charts of the docs as SVG. Nothing depends on telling
// colours apart, and the tones are middling ones that show on light and dark pages.
package plot

import (
	"fmt"
	"html"
	"strings"
)

const (
	grey, plain, accented = "#7b828a", "#d9730d", "#2a8ad4"
	bold                  = `font-weight="bold"`
)

type canvas struct{ strings.Builder }

func newCanvas(title string, width, height int) *canvas {
	c := new(canvas)
	c.printf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="sans-serif" font-size="12" fill="%s">`,
		width, height, grey)
	c.printf(`<title>%s</title>`, html.EscapeString(title))
	c.text(4, 18, `font-size="15" `+bold, title)
	return c
}

func (c *canvas) finish() []byte {
	c.printf(`</svg>`)
	return []byte(c.String())
}

func (c *canvas) printf(format string, args ...any) { fmt.Fprintf(c, format+"\n", args...) }

func (c *canvas) text(x, y float64, attrs, s string) {
	c.printf(`<text x="%g" y="%g" %s>%s</text>`, x, y, attrs, html.EscapeString(s))
}
