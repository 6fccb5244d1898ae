//go:build unix

package main_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/steady/steady"
)

const policy = `
default:
  limit: {fleet_rate: 10}
hosts:
  "*.internal":
    idempotency: {mode: none}
routes:
  POST pay.internal/charges/{id}:
    timeout: {total: 3s}
override:
  retry: {attempts: 2}
`

func TestCheckPassesAGoodFile(t *testing.T) {
	file := writeFile(t, policy)
	assert.Equal(t, file+" is valid: 1 host, 1 route, 0 warnings\n", run(t, "policy", "check", "--strict", file).succeeds(t))
	assert.JSONEq(t, `{"valid": true, "hosts": 1, "routes": 1, "warnings": []}`, run(t, "policy", "check", file, "--json").succeeds(t))
}

func TestCheckWarns(t *testing.T) {
	file := writeFile(t, `hosts: {"*.internal": {idempotency: {mode: none}}, pay.internal: {timeout: {total: 1s}}}`)
	assert.Contains(t, run(t, "policy", "check", file).succeeds(t), `warning: host "pay.internal": does not inherit Idempotency.Mode`)
	run(t, "policy", "check", "--strict", file).fails(t, 1, "1 warning")
}

func TestCheckNamesTheMistake(t *testing.T) {
	file := writeFile(t, "default:\n  retry: {base_delay: 100}\n")
	run(t, "policy", "check", file).fails(t, 1, file+":2: default.retry.base_delay")
	run(t, "policy", "check", file+".missing").fails(t, 1, "no such file")

	r := run(t, "--json", "policy", "check", file)
	r.fails(t, 1, `{"error":`)
	assert.Contains(t, r.stdout, `"valid":false`)
}

func TestExplain(t *testing.T) {
	args := []string{"policy", "explain", writeFile(t, policy), "post", "https://pay.internal/charges/7?key=SECRET"}
	text := run(t, args...).succeeds(t)
	for _, line := range []string{
		`Retry.Attempts +2 +override`, `Timeout.Total +3s +routes: POST pay.internal/charges/\{id\}`,
		`Idempotency.Mode +NoKey +hosts: \*.internal`, `Limit.FleetRate +10 +default`, `Retry.BaseDelay +200ms +built in`,
	} {
		assert.Regexp(t, line, text)
	}
	var settings []steady.Setting
	require.NoError(t, json.Unmarshal([]byte(run(t, append(args, "--json")...).succeeds(t)), &settings))
	assert.Contains(t, settings, steady.Setting{Field: "Idempotency.Mode", Value: "NoKey", Source: "Hosts", Key: "*.internal"})
}
