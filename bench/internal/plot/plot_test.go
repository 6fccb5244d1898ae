package plot

import (
	"encoding/xml"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSVG(t *testing.T) {
	svg := Figure{Title: "a < b & c", Seconds: 3, MaxLoad: 10, Columns: []Column{{
		Name: "<us>", LoadNote: "many",
		Load:    []float64{0, 5, 99, 7},
		Success: []float64{100, math.NaN(), 0},
	}}}.SVG()

	var got struct {
		Title string   `xml:"title"`
		Texts []string `xml:"text"`
		Paths []struct {
			D    string `xml:"d,attr"`
			Fill string `xml:"fill,attr"`
		} `xml:"path"`
	}
	require.NoError(t, xml.Unmarshal(svg, &got))
	assert.Equal(t, "a < b & c", got.Title)
	assert.Subset(t, got.Texts, []string{"<us>", "many, off the scale", "3 s"})
	var curves []string
	for _, p := range got.Paths {
		if p.Fill == "none" {
			curves = append(curves, p.D)
		}
	}
	assert.Equal(t, []string{
		"M75.0 186 137.0 141 199.0 96", // cut at the top and at the end of the axis
		"M75.0 244M199.0 334",          // broken at the gap
	}, curves)
}
