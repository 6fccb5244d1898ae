# Every key that a file can set.
default:
  retry:
    attempts: 4
    base_delay: 250ms
    max_delay: 1m30s
    multiplier: 1.5
    jitter: equal
    statuses: [429, 503]
    max_retry_after: 2m
    budget: 0.2
    buffer_bytes: 4MiB
    spool_bytes: 1GB
    resumes: 7
    refetch_bytes: 64KiB
hosts:
  api.example.com:
    timeout:
      attempt: 2s
      total: 10s
      idle: 30s
    breaker:
      failures: 5
      cooldown: 1m
      max_cooldown: 5m
      hold: 3s
    idempotency:
      mode: caller
      header: X-Request-Id
    limit:
      rate: 12.5
      burst: 20
      concurrent: 8
      fleet_rate: 200
      max_wait: 5s
    hedge:
      max: 1
      delay: 50ms
    fallbacks:
      - https://eu.example.com
  "*.internal":
    breaker: {failures: off}
routes:
  POST api.example.com/search/{index}:
    idempotency: {mode: read_only}
    priority: high
override:
  retry: {attempts: 2}
