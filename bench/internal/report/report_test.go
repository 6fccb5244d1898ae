package report

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func sample() Results {
	var rs Results
	for i, ns := range []float64{10, 30} {
		us, peer := &Row{Subject: "us", Setting: "s"}, &Row{Subject: "peer", Setting: "s"}
		us.Put("get/ns", ns)
		us.Put("get/recover", math.Inf(1))
		us.Put("get/p99", math.NaN())
		peer.Put("get/ns", 2*ns)
		rs.Add("m", uint64(i+1), []*Row{us, peer})
	}
	return rs
}

func TestCheck(t *testing.T) {
	for name, k := range map[string]struct {
		target                  Target
		held, missed, unchecked int
	}{
		"at the bound":     {Target{"m", "s/get/ns", AtMost, 30, ""}, 2, 0, 0},
		"one seed over":    {Target{"m", "s/*/ns", AtMost, 29, ""}, 1, 1, 0},
		"one seed under":   {Target{"m", "s/*/ns", AtLeast, 11, ""}, 1, 1, 0},
		"peer of the seed": {Target{"m", "s/get/ns", AtMost, 0.5, "peer"}, 2, 0, 0},
		"over the peer":    {Target{"m", "s/get/ns", AtMost, 0.4, "peer"}, 0, 2, 0},
		"peer left out":    {Target{"m", "s/get/ns", AtMost, 1, "other"}, 0, 0, 2},
		"never":            {Target{"m", "s/get/recover", AtMost, 1e9, ""}, 0, 2, 0},
		"not a number":     {Target{"m", "s/get/p99", AtLeast, 0, ""}, 0, 2, 0},
		"no such metric":   {Target{"m", "s/put/ns", AtMost, 1, ""}, 0, 1, 0},
		"measure left out": {Target{"other", "s/get/ns", AtMost, 1, ""}, 0, 0, 0},
	} {
		v := sample().Check("us", []Target{k.target})
		assert.Equal(t, []int{k.held, k.missed, k.unchecked}, []int{v.Held, len(v.Missed), len(v.Unchecked)}, name)
	}
	assert.Equal(t, []string{"m s/get/ns (seed 2) is 30, wanted <= 29"},
		sample().Check("us", []Target{{"m", "s/*/ns", AtMost, 29, ""}}).Missed)
}

func TestWorst(t *testing.T) {
	for _, k := range []struct {
		metric string
		goal   Goal
		want   string
	}{{"s/get/ns", AtMost, "30"}, {"s/get/ns", AtLeast, "10"}, {"s/get/recover", AtMost, "never"}, {"s/get/p99", AtMost, "-"}} {
		got, ok := sample().Worst("m", "us", k.metric, k.goal)
		assert.True(t, ok)
		assert.Equal(t, k.want, got)
	}
	_, ok := sample().Worst("m", "peer", "s/get/p99", AtMost)
	assert.False(t, ok)
}

func TestRounded(t *testing.T) {
	for v, want := range map[float64]string{0: "0", 0.0417: "0.042", 1.046: "1.05", 11.96: "12", 99.98: "100", 3033: "3000"} {
		assert.Equal(t, want, rounded(v, false))
	}
	for v, want := range map[float64]string{1.046: "1", 79.88: "80", 97.77: "97.8", 99.98: "99.9", 100: "100"} {
		assert.Equal(t, want, rounded(v, true))
	}
}

func TestSplice(t *testing.T) {
	doc, err := Splice("a\n<!-- t -->\nold\n<!-- /t -->\nz", "t", Markdown([][]string{{"", "us"}, {"ns", "1"}}))
	require.NoError(t, err)
	assert.Equal(t, "a\n<!-- t -->\n|  | us |\n|---|--:|\n| ns | 1 |\n<!-- /t -->\nz", doc)
	_, err = Splice("<!-- /t --> <!-- t -->", "t", "new")
	assert.ErrorContains(t, err, "<!-- /t -->")
}
