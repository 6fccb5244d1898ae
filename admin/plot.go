package admin

// A plot is a row's buckets, oldest first. The last is still filling.
type plot [plotBuckets]tally

// The plot's box in SVG units is plotBuckets*barPitch by plotHeight.
const (
	barPitch   = 10
	plotHeight = 100
	minBar     = 4 // so that one failure among thousands shows
)

// A bar is one coloured part of a bucket's column.
type bar struct {
	Class        string
	X, Y, Height int
}

// Peak is the most attempts in a bucket.
func (p plot) Peak() (peak uint32) {
	for _, b := range p {
		peak = max(peak, b.Attempts())
	}
	return peak
}

// Bars stacks each bucket's attempts, with the failures on the baseline, where they are easiest to compare.
func (p plot) Bars() (bars []bar) {
	peak := float64(p.Peak())
	for i, b := range p {
		y := plotHeight
		stack := func(class string, n uint32) {
			if n > 0 {
				height := max(minBar, int(float64(n)/peak*(plotHeight-2*minBar)))
				y -= height
				bars = append(bars, bar{class, i * barPitch, y, height})
			}
		}
		stack("failed", b.Failed)
		stack("refused", b.Refused)
		stack("answered", b.Answered)
	}
	return bars
}
