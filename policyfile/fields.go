package policyfile

import (
	"strings"
	"time"

	"github.com/steady/steady"
)

// field is a key that a file may use.
type field struct {
	key    string
	decode func(value) ([]setting, error)
}

type policy = steady.Policy

var policyFields = []field{
	section("retry",
		leaf("attempts", count, func(p *policy, v int) { p.Retry.Attempts = v }),
		leaf("base_delay", duration, func(p *policy, v time.Duration) { p.Retry.BaseDelay = v }),
		leaf("max_delay", duration, func(p *policy, v time.Duration) { p.Retry.MaxDelay = v }),
		leaf("multiplier", number, func(p *policy, v float64) { p.Retry.Multiplier = v }),
		leaf("jitter", jitter, func(p *policy, v steady.Jitter) { p.Retry.Jitter = v }),
		leaf("statuses", list(scalar(parseInt)), func(p *policy, v []int) { p.Retry.Statuses = v }),
		leaf("max_retry_after", duration, func(p *policy, v time.Duration) { p.Retry.MaxRetryAfter = v }),
		leaf("budget", number, func(p *policy, v float64) { p.Retry.Budget = v }),
		leaf("buffer_bytes", size, func(p *policy, v int64) { p.Retry.BufferBytes = v }),
		leaf("spool_bytes", size, func(p *policy, v int64) { p.Retry.SpoolBytes = v }),
		leaf("resumes", count, func(p *policy, v int) { p.Retry.Resumes = v }),
		leaf("refetch_bytes", size, func(p *policy, v int64) { p.Retry.RefetchBytes = v }),
	),
	section("timeout",
		leaf("attempt", duration, func(p *policy, v time.Duration) { p.Timeout.Attempt = v }),
		leaf("total", duration, func(p *policy, v time.Duration) { p.Timeout.Total = v }),
		leaf("idle", duration, func(p *policy, v time.Duration) { p.Timeout.Idle = v }),
	),
	section("breaker",
		leaf("failures", count, func(p *policy, v int) { p.Breaker.Failures = v }),
		leaf("cooldown", duration, func(p *policy, v time.Duration) { p.Breaker.Cooldown = v }),
		leaf("max_cooldown", duration, func(p *policy, v time.Duration) { p.Breaker.MaxCooldown = v }),
		leaf("hold", duration, func(p *policy, v time.Duration) { p.Breaker.Hold = v }),
	),
	section("idempotency",
		leaf("mode", keyMode, func(p *policy, v steady.KeyMode) { p.Idempotency.Mode = v }),
		leaf("header", headerName, func(p *policy, v string) { p.Idempotency.Header = v }),
	),
	section("limit",
		leaf("rate", number, func(p *policy, v float64) { p.Limit.Rate = v }),
		leaf("burst", count, func(p *policy, v int) { p.Limit.Burst = v }),
		leaf("concurrent", count, func(p *policy, v int) { p.Limit.Concurrent = v }),
		leaf("fleet_rate", number, func(p *policy, v float64) { p.Limit.FleetRate = v }),
		leaf("max_wait", duration, func(p *policy, v time.Duration) { p.Limit.MaxWait = v }),
	),
	section("hedge",
		leaf("max", count, func(p *policy, v int) { p.Hedge.Max = v }),
		leaf("delay", duration, func(p *policy, v time.Duration) { p.Hedge.Delay = v }),
	),
	leaf("fallbacks", list(value.text), func(p *policy, v []string) { p.Fallbacks = v }),
	leaf("priority", priority, func(p *policy, v steady.Priority) { p.Priority = v }),
}

func section(key string, fields ...field) field {
	return field{key, func(v value) ([]setting, error) { return decodeSettings(v, fields) }}
}

func leaf[T any](key string, read reader[T], set func(*policy, T)) field {
	return field{key, func(v value) ([]setting, error) {
		parsed, err := read(v)
		return []setting{{v.place, func(p *policy) { set(p, parsed) }}}, err
	}}
}

func keys(fields []field) string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.key
	}
	return strings.Join(names, ", ")
}
