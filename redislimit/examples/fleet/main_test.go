package main

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	if os.Getenv(vendorVar) != "" {
		runReplica()
		return
	}
	os.Exit(m.Run())
}

// How much of the limit is used depends on the machine. Package steady checks it in virtual time.
func TestProcessesShareOneLimit(t *testing.T) {
	r, err := run(shared)
	require.NoError(t, err)
	t.Logf("%+v", r)
	assert.Zero(t, r.Failed)
	assert.Less(t, r.refused, 0.02)
	assert.Greater(t, slices.Min(r.done), int64(jobs/processes/3), "no process is starved")
	assert.LessOrEqual(t, r.Trips, r.Calls)
}

func TestNoCallFailsWhenRedisRestarts(t *testing.T) {
	r, err := run(interrupted)
	require.NoError(t, err)
	t.Logf("%+v", r)
	assert.Zero(t, r.Failed)
	assert.Positive(t, r.Outages)
}
