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

func TestSurveySVG(t *testing.T) {
	svg := string(Survey{Families: []string{"a & b"}, Subjects: []Subject{
		{Name: "us", BeatenPct: 25, Success: []float64{50}, Requests: []float64{1.5}},
	}}.SVG())

	require.NoError(t, xml.Unmarshal([]byte(svg), new(struct{})))
	assert.Contains(t, svg, `<rect x="236" y="61" width="70"`, "a quarter of the panel")
	assert.Contains(t, svg, `"M376.0 208m`, "half of the success axis")
	assert.Contains(t, svg, `"M776.0 208m`, "three quarters of an axis that ends at 2")
}
