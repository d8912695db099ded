-- The outbox. Insert an event in the same transaction as the change that it tells of:
--
--   INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
--   VALUES ('Order', '42', 'OrderPlaced', '{"total": 450}');
CREATE TABLE outbox (
  -- Version 7: the time, then random bits. Inserting and marking a row each write to this index, and
  -- wholly random ids would scatter those writes over all the history that the table keeps.
  id uuid PRIMARY KEY DEFAULT (
    lpad(to_hex((date_part('epoch', clock_timestamp()) * 1000)::bigint), 12, '0')
    || '7' || substr(gen_random_uuid()::text, 16))::uuid,
  -- The order of publishing. created_at is when the transaction began, which is no order.
  seq bigint GENERATED ALWAYS AS IDENTITY,
  aggregate_type text NOT NULL,
  aggregate_id text,
  event_type text NOT NULL,
  payload jsonb,
  headers jsonb,
  created_at timestamptz NOT NULL DEFAULT now(),
  published_at timestamptz
) WITH (
  -- A queue leaves dead rows at its own pace, however large its history has grown.
  autovacuum_vacuum_scale_factor = 0,
  autovacuum_vacuum_threshold = 100000,
  -- Truncating takes a lock that would stall inserts, and the space is soon used again.
  vacuum_truncate = false
);

-- The relay orders by "seq + 0" too, so that no other index on seq can ever tempt the planner.
CREATE INDEX ON outbox ((seq + 0)) WHERE published_at IS NULL;
