//go:build unix

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRun(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out))
	assert.Equal(t, 2, strings.Count(out.String(), "policy kept"))
	assert.Contains(t, out.String(), "steady.yaml:2: default.retry.base_delay")
}
