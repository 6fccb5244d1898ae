-- River's table as the first release made it, from pg_dump. The tables that hold no entries are left out.
CREATE SCHEMA steady_outbox;
CREATE TYPE steady_outbox.river_job_state AS ENUM (
    'available',
    'cancelled',
    'completed',
    'discarded',
    'pending',
    'retryable',
    'running',
    'scheduled'
);
CREATE FUNCTION steady_outbox.river_job_state_in_bitmask(bitmask bit, state steady_outbox.river_job_state) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT CASE state
        WHEN 'available' THEN get_bit(bitmask, 7)
        WHEN 'cancelled' THEN get_bit(bitmask, 6)
        WHEN 'completed' THEN get_bit(bitmask, 5)
        WHEN 'discarded' THEN get_bit(bitmask, 4)
        WHEN 'pending'   THEN get_bit(bitmask, 3)
        WHEN 'retryable' THEN get_bit(bitmask, 2)
        WHEN 'running'   THEN get_bit(bitmask, 1)
        WHEN 'scheduled' THEN get_bit(bitmask, 0)
        ELSE 0
    END = 1;
$$;
CREATE TABLE steady_outbox.river_job (
    id bigint NOT NULL,
    state steady_outbox.river_job_state DEFAULT 'available'::steady_outbox.river_job_state NOT NULL,
    attempt smallint DEFAULT 0 NOT NULL,
    max_attempts smallint DEFAULT 25 NOT NULL,
    attempted_at timestamp with time zone,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    finalized_at timestamp with time zone,
    scheduled_at timestamp with time zone DEFAULT now() NOT NULL,
    priority smallint DEFAULT 1 NOT NULL,
    args jsonb NOT NULL,
    attempted_by text[],
    errors jsonb[],
    kind text NOT NULL,
    metadata jsonb DEFAULT '{}'::jsonb NOT NULL,
    queue text DEFAULT 'default'::text NOT NULL,
    tags character varying(255)[] DEFAULT '{}'::character varying[] NOT NULL,
    unique_key bytea,
    unique_states bit(8),
    CONSTRAINT finalized_or_finalized_at_null CHECK ((((finalized_at IS NULL) AND (state <> ALL (ARRAY['cancelled'::steady_outbox.river_job_state, 'completed'::steady_outbox.river_job_state, 'discarded'::steady_outbox.river_job_state]))) OR ((finalized_at IS NOT NULL) AND (state = ANY (ARRAY['cancelled'::steady_outbox.river_job_state, 'completed'::steady_outbox.river_job_state, 'discarded'::steady_outbox.river_job_state]))))),
    CONSTRAINT kind_length CHECK (((char_length(kind) > 0) AND (char_length(kind) < 128))),
    CONSTRAINT max_attempts_is_positive CHECK ((max_attempts > 0)),
    CONSTRAINT priority_in_range CHECK (((priority >= 1) AND (priority <= 4))),
    CONSTRAINT queue_length CHECK (((char_length(queue) > 0) AND (char_length(queue) < 128)))
);
CREATE SEQUENCE steady_outbox.river_job_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE steady_outbox.river_job_id_seq OWNED BY steady_outbox.river_job.id;
ALTER TABLE ONLY steady_outbox.river_job ALTER COLUMN id SET DEFAULT nextval('steady_outbox.river_job_id_seq'::regclass);
ALTER TABLE ONLY steady_outbox.river_job
    ADD CONSTRAINT river_job_pkey PRIMARY KEY (id);
CREATE INDEX outbox_lanes ON steady_outbox.river_job USING btree (COALESCE((args ->> 'lane'::text), ''::text), scheduled_at) WHERE (state = ANY (ARRAY['available'::steady_outbox.river_job_state, 'pending'::steady_outbox.river_job_state, 'retryable'::steady_outbox.river_job_state, 'scheduled'::steady_outbox.river_job_state]));
CREATE INDEX river_job_args_index ON steady_outbox.river_job USING gin (args);
CREATE INDEX river_job_kind ON steady_outbox.river_job USING btree (kind);
CREATE INDEX river_job_metadata_index ON steady_outbox.river_job USING gin (metadata);
CREATE INDEX river_job_prioritized_fetching_index ON steady_outbox.river_job USING btree (state, queue, priority, scheduled_at, id);
CREATE INDEX river_job_state_and_finalized_at_index ON steady_outbox.river_job USING btree (state, finalized_at) WHERE (finalized_at IS NOT NULL);
CREATE UNIQUE INDEX river_job_unique_idx ON steady_outbox.river_job USING btree (unique_key) WHERE ((unique_key IS NOT NULL) AND (unique_states IS NOT NULL) AND steady_outbox.river_job_state_in_bitmask(unique_states, state));
