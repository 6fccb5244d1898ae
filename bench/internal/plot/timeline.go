package plot

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// A Figure has two charts for each subject: load above, success below.
type Figure struct {
	Title    string
	Seconds  int     // the end of the time axis
	From, To float64 // the seconds of the fault, which are shaded
	MaxLoad  float64 // the top of the load axis
	Capacity float64 // drawn as a dashed line, unless 0
	Columns  []Column
}

// A Column is one subject. Its series have a value for each second; NaN is a gap.
type Column struct {
	Name                  string
	Highlight             bool
	Load, Success         []float64
	LoadNote, SuccessNote string
}

const (
	left, pitch         = 44, 208 // of the columns
	width, height       = 186, 90 // of a chart
	loadTop, successTop = 96, 244
)

type timeline struct {
	*canvas
	Figure
}

// SVG draws the figure.
func (f Figure) SVG() []byte {
	c := timeline{newCanvas(f.Title, left+pitch*len(f.Columns), successTop+height+26), f}
	c.axis(loadTop, "Requests a second at the server", f.MaxLoad)
	c.axis(successTop, "Calls that succeed, %", 100)
	for i, col := range f.Columns {
		x, colour := float64(left+pitch*i), plain
		if col.Highlight {
			colour = accented
		}
		c.text(x, 45, `font-size="13" font-weight="bold" fill="`+colour+`"`, col.Name)
		c.chart(x, loadTop, col.Load, f.MaxLoad, colour, col.LoadNote)
		c.chart(x, successTop, col.Success, 100, colour, col.SuccessNote)
		if f.Capacity > 0 {
			c.printf(`<path d="M%g %.1fh%d" stroke="%s" stroke-dasharray="4 3"/>`, x, loadTop+height*(1-f.Capacity/f.MaxLoad), width, grey)
		}
		c.text(x, successTop+height+17, "", "0")
		c.text(x+width/2, successTop+height+17, `text-anchor="middle"`, fmt.Sprint(float64(f.Seconds)/2))
		c.text(x+width, successTop+height+17, `text-anchor="end"`, fmt.Sprint(f.Seconds, " s"))
	}
	return c.finish()
}

func (c timeline) axis(top float64, title string, limit float64) {
	c.text(4, top-26, `font-weight="bold"`, title)
	for _, share := range []float64{0, 0.5, 1} {
		c.text(left-6, top+height*(1-share)+4, `text-anchor="end"`, fmt.Sprint(share*limit))
	}
}

func (c timeline) chart(x, top float64, values []float64, limit float64, colour, note string) {
	step, bottom := width/float64(c.Seconds), top+height
	values = values[:min(len(values), c.Seconds)]
	if slices.ContainsFunc(values, func(v float64) bool { return v > limit }) {
		note += ", off the scale"
	}
	c.text(x, top-8, "", note)
	if c.To > c.From {
		c.printf(`<rect x="%.1f" y="%g" width="%.1f" height="%d" opacity=".2"/>`, x+c.From*step, top, (c.To-c.From)*step, height)
	}
	c.printf(`<path d="M%g %gh%dm0 %dh-%[3]dm0 %[4]dh%[3]d" stroke="%[5]s" opacity=".35"/>`, x, top, width, height/2, grey)
	var path strings.Builder
	move := "M"
	for i, v := range values {
		if math.IsNaN(v) {
			move = "M"
			continue
		}
		fmt.Fprintf(&path, "%s%.1f %.0f", move, x+(float64(i)+0.5)*step, bottom-height*min(v/limit, 1))
		move = " "
	}
	c.printf(`<path d="%s" fill="none" stroke="%s" stroke-width="2" stroke-linejoin="round"/>`, path.String(), colour)
}
