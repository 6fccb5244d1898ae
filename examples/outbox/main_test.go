package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	if os.Getenv(fileEnv) != "" {
		main()
	}
	m.Run()
}

func TestEveryOrderArrives(t *testing.T) {
	var out strings.Builder
	require.NoError(t, show(&out))
	before, after, _ := strings.Cut(out.String(), "Killed the worker")
	assert.Equal(t, orders, strings.Count(before, "is pending"))
	assert.Equal(t, orders, strings.Count(after, "was delivered"))
	assert.Contains(t, after, "5 of 5 orders arrived")
}
