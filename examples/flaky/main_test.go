package main

import (
	"log"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSteadyTakesEveryOrderOnce(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(log.New(&out, "", 0)), &out)
	assert.Regexp(t, `(?m)^bare +\d+ +[1-9]\d* `, out.String(), "the bare client loses orders")
	assert.Regexp(t, `(?m)^bare, 3 tries +\d+ +\d+ +[1-9]`, out.String(), "the loop doubles some")
	assert.Regexp(t, `(?m)^steady +150 +0 +0 `, out.String())
	assert.Regexp(t, `(?s)breaker open.*breaker half-open.*breaker closed`, out.String())
}

func TestLostOrDoubledOrderIsAFailure(t *testing.T) {
	assert.Error(t, result{ledger: ledger{taken: orders - 1}}.verdict())
	assert.Error(t, result{ledger: ledger{taken: orders, duplicates: 1}}.verdict())
}
