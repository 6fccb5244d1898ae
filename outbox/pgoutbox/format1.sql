-- Moves a batch of entries with ids over $1 from the River table of format 1, and returns the last id.
-- A row is deleted only if it was copied, in the same statement. One that is locked, or whose key is
-- being taken just now, is left for the next time.
WITH old AS MATERIALIZED (
    SELECT * FROM {schema}.river_job WHERE id > $1 AND kind = 'steady_outbox' AND state <> 'completed'
    ORDER BY id LIMIT 1000 FOR UPDATE SKIP LOCKED
), copied AS (
    INSERT INTO {schema}.outbox_entries (id, status, host, seal, attempts, reason, created_at, next_attempt_at, failed_at,
        unanswered, idempotency_key, unique_key, request)
    SELECT id,
        CASE WHEN state IN ('discarded', 'cancelled') THEN 'failed' WHEN f.in_flight THEN 'processing' ELSE 'pending' END,
        split_part(f.lane, ' ', 1), split_part(f.lane, ' ', 2),
        CASE WHEN metadata->>'attempts' ~ '^[0-9]{1,9}$' THEN (metadata->>'attempts')::integer ELSE 0 END,
        coalesce(metadata->>'reason', ''),
        created_at,
        CASE state WHEN 'running' THEN coalesce(attempted_at, now()) + interval '20 s' ELSE scheduled_at END,
        finalized_at,
        f.in_flight OR metadata @> '{"unanswered": true}' OR state = 'retryable' OR state = 'available' AND attempt > 0,
        f.key,
        -- A producer of the old release cannot see a key that has moved, and may have stored it again.
        unique_key IS NOT NULL AND NOT EXISTS (
            SELECT FROM {schema}.outbox_entries e WHERE e.unique_key AND e.label = '' AND e.idempotency_key = f.key OFFSET 0),
        -- What cannot be decoded is kept as it is, and fails as damaged.
        CASE WHEN args->>'format' = '1' AND length(f.request) % 4 = 0 AND rtrim(right(f.request, 2), '=') !~ '='
                AND left(f.request, -2) !~ '[^A-Za-z0-9+/]' AND right(f.request, 2) !~ '[^A-Za-z0-9+/=]'
            THEN decode(f.request, 'base64') ELSE convert_to(args::text, 'UTF8') END
    FROM old, LATERAL (SELECT
        left(coalesce(args->>'lane', ''), 400) AS lane,
        args->>'request' AS request,
        CASE WHEN length(args->>'key') % 4 = 0 AND length(args->>'key') < 2000 AND args->>'key' ~ '^[A-Za-z0-9+/]*={0,2}$'
            THEN decode(args->>'key', 'base64') ELSE '' END AS key,
        state = 'running' OR coalesce(metadata->>'claim', '') <> '' AS in_flight
        OFFSET 0) f
    ON CONFLICT DO NOTHING RETURNING id
), deleted AS (
    DELETE FROM {schema}.river_job WHERE id = ANY (ARRAY(SELECT id FROM copied))
)
SELECT coalesce(max(id), 0) FROM old
