-- outboxd's own state, version 1. `outboxctl init` runs this once for each database.
CREATE SCHEMA IF NOT EXISTS outboxd;

CREATE TABLE outboxd.version (version integer NOT NULL);
INSERT INTO outboxd.version VALUES (1);

-- Names an aggregate in one fixed-size value; its low six bits are the aggregate's shard. The arguments
-- are printed values, as bytes. An event with no aggregate id is an aggregate of its own. Two aggregates
-- with one key would only share a hold.
CREATE FUNCTION outboxd.aggregate_key(aggregate_type bytea, aggregate_id bytea, event_id bytea)
RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN pg_catalog.hash_array_extended(
  ARRAY[aggregate_type, aggregate_id, CASE WHEN aggregate_id IS NULL THEN event_id END], 0);

-- The tables that `init` has made ready.
CREATE TABLE outboxd.tables (
  id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  schema_name text NOT NULL,
  table_name text NOT NULL,
  -- Rows before this one were left alone by --existing=skip.
  first_seq bigint NOT NULL DEFAULT '-9223372036854775808',
  -- The file of the sequence that numbered them, and a hash of the last: they tell if numbers start again.
  skipped_in oid,
  last_skipped bigint,
  -- Set up for after_publish = "keep": the table does not say which rows are published.
  keeps boolean NOT NULL DEFAULT false,
  -- Polled since the stream last ran, so the slot may hold events that are published already.
  polled boolean NOT NULL DEFAULT false,
  -- The prefix of the logical messages that are relayed with this table's rows, if any are.
  message_prefix text,
  paused boolean NOT NULL DEFAULT false,
  -- The slot of a connector that must publish the older events before the pause may end.
  predecessor text,
  -- Add one in every transaction that removes a hold or makes older rows pending: readers start again
  -- from the oldest pending event when it changes.
  rewinds bigint NOT NULL DEFAULT 0,
  recorded_at timestamptz NOT NULL DEFAULT now(),
  UNIQUE (schema_name, table_name)
);

-- The running daemons. One is alive until expires_at, by the database's clock.
CREATE TABLE outboxd.instances (
  table_id integer NOT NULL REFERENCES outboxd.tables ON DELETE CASCADE,
  id text NOT NULL,
  host text NOT NULL,
  pid integer NOT NULL,
  backend_pid integer,  -- NULL through a pooler
  version text NOT NULL,
  source text NOT NULL,
  state text NOT NULL,  -- "paused" only once nothing is in flight
  reaches_kafka boolean NOT NULL DEFAULT true,  -- shards go to those that do
  events_per_second real NOT NULL DEFAULT 0,
  faults text NOT NULL DEFAULT '[]',  -- JSON: [{"kind", "message", "hint", "age_ms"}]
  started_at timestamptz NOT NULL DEFAULT now(),
  expires_at timestamptz NOT NULL,
  PRIMARY KEY (table_id, id)
);

-- Shards 0 to 63 of each table. A lease is free unless its instance is alive.
CREATE TABLE outboxd.leases (
  table_id integer NOT NULL REFERENCES outboxd.tables ON DELETE CASCADE,
  shard smallint NOT NULL,
  instance text,
  PRIMARY KEY (table_id, shard)
);

-- Aggregates that wait behind an event that Kafka did not take. The text columns are for people:
-- printable, and cut short. Setting retry_at to -infinity asks for a try now.
CREATE TABLE outboxd.holds (
  table_id integer NOT NULL,
  aggregate bigint NOT NULL,
  queued boolean NOT NULL,  -- the event is in outboxd.queue, not in the outbox
  seq bigint NOT NULL,      -- its place there,
  row_xmin xid NOT NULL,    -- and the version of the row that failed
  size bigint NOT NULL,
  event_id text NOT NULL,
  aggregate_type text NOT NULL,
  aggregate_id text,
  topic text NOT NULL,         -- empty if unknown
  partition integer NOT NULL,  -- -1 unless it is that partition which is unavailable
  cause text NOT NULL,
  message text NOT NULL,
  hint text NOT NULL,
  held_at timestamptz NOT NULL DEFAULT now(),
  retry_at timestamptz NOT NULL,
  PRIMARY KEY (table_id, aggregate)
);
CREATE INDEX holds_retry ON outboxd.holds (retry_at, table_id);

-- Streamed events of held aggregates, in order, so that they pin no WAL. An event is either a row, as
-- its columns' names and printed values in the server's encoding (the bytes themselves for bytea), or a
-- logical message.
CREATE TABLE outboxd.queue (
  table_id integer NOT NULL,
  seq bigint GENERATED ALWAYS AS IDENTITY,
  aggregate bigint NOT NULL,
  event_id text NOT NULL,
  column_names text[],
  column_values bytea[],
  message bytea,
  committed_at timestamptz NOT NULL,
  PRIMARY KEY (table_id, seq)
);

-- Events that the operator took out of the flow, in the same form.
CREATE TABLE outboxd.skipped (
  table_id integer NOT NULL REFERENCES outboxd.tables,
  seq bigint GENERATED ALWAYS AS IDENTITY,
  aggregate bigint NOT NULL,
  event_id text NOT NULL,
  column_names text[],
  column_values bytea[],
  message bytea,
  reason text NOT NULL,
  skipped_at timestamptz NOT NULL DEFAULT now(),
  replayed_at timestamptz,  -- NULL until `outboxctl replay` has published it
  PRIMARY KEY (table_id, seq)
);

-- How a table's slot and its rows fit together.
CREATE TABLE outboxd.streams (
  table_id integer PRIMARY KEY REFERENCES outboxd.tables ON DELETE CASCADE,
  slot text NOT NULL,
  publication text NOT NULL,
  -- The oids of the table and of the catalog row that put it there. Others mean a gap in the stream.
  membership oid[],
  -- Everything before it is published or queued. It is stored before the slot hears of it, so a slot
  -- that is further on is not the one that we left. NULL while a new slot is being made.
  position pg_lsn,
  -- Pending rows up to this one are older than the stream, and go first.
  catch_up_to bigint,
  -- Inserts of the transactions that this snapshot sees, all before covered_until, are left to that.
  covered pg_snapshot,
  covered_until pg_lsn,
  -- False once an event has been seen that the table could not give again: a logical message, or a row
  -- that the application deleted while it was pending.
  table_tells boolean NOT NULL DEFAULT true,
  -- False while events past the position may have been settled, so that their rows are missing anyway.
  at_rest boolean NOT NULL DEFAULT true
);

-- Setting it writes a few bytes of WAL and leaves no dead row: the cheapest way to make a commit flush.
CREATE SEQUENCE outboxd.flush;

-- Publishes an event with no row, if the calling transaction commits, and returns its id. Needs
-- source = "wal" and message_prefix; `prefix` chooses between several.
CREATE FUNCTION outboxd.emit(
  aggregate_type text, aggregate_id text, event_type text, payload jsonb,
  headers jsonb DEFAULT NULL, id uuid DEFAULT NULL, prefix text DEFAULT NULL)
RETURNS uuid LANGUAGE plpgsql SET search_path = pg_catalog AS $$
DECLARE
  relayed text[] := ARRAY(SELECT DISTINCT t.message_prefix FROM outboxd.tables t
                          WHERE t.message_prefix = coalesce(prefix, t.message_prefix));
BEGIN
  IF cardinality(relayed) = 0 THEN
    RAISE 'outboxd relays no logical messages %', coalesce('with the prefix ' || prefix, 'from this database')
      USING ERRCODE = '55000', HINT = 'Set message_prefix in its config, and run: outboxctl init';
  ELSIF cardinality(relayed) > 1 THEN
    RAISE 'outboxd relays several prefixes from this database: %', relayed
      USING ERRCODE = '22023', HINT = 'Name one, with prefix => ''...''.';
  ELSIF jsonb_typeof(headers) NOT IN ('object', 'null') THEN
    RAISE 'headers must be a JSON object' USING ERRCODE = '22023';
  END IF;
  id := coalesce(id, gen_random_uuid());
  -- A string stands for its characters, so the payload goes as one, whatever its own type.
  PERFORM pg_logical_emit_message(true, relayed[1], json_build_object(
    'id', id, 'aggregatetype', aggregate_type, 'aggregateid', aggregate_id, 'type', event_type,
    'headers', headers, 'payload', payload::text)::text);
  RETURN id;
END $$;
