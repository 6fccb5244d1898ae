package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSteadyLeavesTheBadPod(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out), &out)
	assert.Equal(t, 2, strings.Count(out.String(), "bare     0 succeed"), &out)
	assert.Equal(t, 2, strings.Count(out.String(), "steady 200 succeed"), &out)
}
