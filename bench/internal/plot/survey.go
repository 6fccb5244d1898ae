package plot

import (
	"fmt"
	"math"
)

// A Survey shows each subject's totals as bars, and its results in each family
// of worlds as marks. The first subject is highlighted.
type Survey struct {
	Title    string
	Families []string
	Subjects []Subject // at most four
}

// A Subject has a value of Success and of Requests for each family.
type Subject struct {
	Name              string
	BeatenPct         float64
	Harmed            int
	Success, Requests []float64
}

const (
	panelLeft, panelPitch, panelWidth = 236, 330, 280
	barsTop, rowsTop, rowHeight       = 68, 208, 21
)

// Each subject's mark has a shape of its own, as a path around the current point.
var marks = []struct{ colour, fill, shape string }{
	{accented, accented, "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0"},
	{grey, "none", "m0-8v16"},
	{plain, "none", "m-6-6h12v12h-12z"},
	{"#a368d9", "none", "m0-7l7 12h-14z"},
}

// SVG draws the survey.
func (s Survey) SVG() []byte {
	c := newCanvas(s.Title, panelLeft+panelPitch+panelWidth+40, rowsTop+rowHeight*len(s.Families)+18)
	mostHarmed, mostRequests := 1.0, 1.0
	for _, sub := range s.Subjects {
		mostHarmed = max(mostHarmed, float64(sub.Harmed))
		for _, v := range sub.Requests {
			mostRequests = max(mostRequests, math.Ceil(v))
		}
	}

	c.text(panelLeft, barsTop-20, bold, "Worlds in which another does clearly better")
	c.text(panelLeft+panelPitch, barsTop-20, bold, "Worlds with 5 points less success than bare")
	for i, sub := range s.Subjects {
		y := float64(barsTop + rowHeight*i)
		c.text(panelLeft-32, y+4, bold+` text-anchor="end" fill="`+marks[i].colour+`"`, sub.Name)
		c.mark(i, panelLeft-18, y)
		c.bar(i, panelLeft, y, sub.BeatenPct/100, fmt.Sprintf("%.0f%%", sub.BeatenPct))
		c.bar(i, panelLeft+panelPitch, y, 0.85*float64(sub.Harmed)/mostHarmed, fmt.Sprint(sub.Harmed))
	}

	for row, name := range s.Families {
		c.text(panelLeft-14, float64(rowsTop+rowHeight*row+4), `text-anchor="end"`, name)
	}
	s.panel(c, panelLeft, "Calls that succeed, % (more is better)", 100, 25, func(sub Subject) []float64 { return sub.Success })
	s.panel(c, panelLeft+panelPitch, "Requests a call (fewer is better)", mostRequests, 1, func(sub Subject) []float64 { return sub.Requests })
	return c.finish()
}

func (s Survey) panel(c *canvas, left float64, title string, limit, tick float64, values func(Subject) []float64) {
	c.text(left, rowsTop-36, bold, title)
	for v := 0.0; v <= limit; v += tick {
		x := left + panelWidth*v/limit
		c.text(x, rowsTop-17, `text-anchor="middle"`, fmt.Sprint(v))
		c.printf(`<path d="M%.1f %dv%d" stroke="%s" opacity=".2"/>`, x, rowsTop-rowHeight/2, rowHeight*len(s.Families), grey)
	}
	for row := range s.Families {
		y := float64(rowsTop + rowHeight*row)
		c.printf(`<path d="M%g %gh%d" stroke="%s" opacity=".3"/>`, left, y, panelWidth, grey)
		for i := len(s.Subjects) - 1; i >= 0; i-- { // the first one on top
			c.mark(i, left+panelWidth*values(s.Subjects[i])[row]/limit, y)
		}
	}
}

func (c *canvas) mark(subject int, x, y float64) {
	m := marks[subject]
	c.printf(`<path d="M%.1f %g%s" fill="%s" stroke="%s" stroke-width="1.6"/>`, x, y, m.shape, m.fill, m.colour)
}

func (c *canvas) bar(subject int, x, y, share float64, label string) {
	length := math.Round(panelWidth * share)
	c.printf(`<rect x="%g" y="%g" width="%g" height="14" fill="%s"/>`, x, y-7, length, marks[subject].colour)
	c.text(x+length+6, y+4, "", label)
}
