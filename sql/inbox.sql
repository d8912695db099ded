-- The consumer's half of the outbox pattern. Install it in the database that the consumer writes to;
-- it is safe to run again.
--
-- An event can arrive more than once. Handle each Kafka record in one transaction:
--
--     BEGIN;
--     SELECT inbox.accept('billing', <source header>, <id header>);
--     -- true: do the work. false: it has been done.
--     COMMIT;
--
-- and commit the Kafka offset afterwards. The work and the note of it then stand or fall together.
-- From cron, forget events that can no longer come again:
--
--     CALL inbox.prune('30 days');
--
-- A role that does not own these objects needs USAGE on the schema and SELECT and INSERT on the table;
-- to prune, DELETE too.

CREATE SCHEMA IF NOT EXISTS inbox;

CREATE TABLE IF NOT EXISTS inbox.received (
    consumer    text COLLATE "C" NOT NULL,
    source      text COLLATE "C" NOT NULL, -- ids are unique only within their source
    id          text COLLATE "C" NOT NULL,
    received_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (consumer, source, id)
);

CREATE INDEX IF NOT EXISTS received_by_time ON inbox.received (received_at);

-- True the first time that this consumer sees this event. If another transaction is handling the same
-- event, as happens in a rebalance, this waits for its outcome. Above READ COMMITTED that wait can end in
-- a serialization failure: retry as for any other.
CREATE OR REPLACE FUNCTION inbox.accept(consumer text, source text, id text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF coalesce(consumer, '') = '' OR coalesce(source, '') = '' OR coalesce(id, '') = '' THEN
        -- Answering would make every record without these headers a duplicate of the first.
        RAISE invalid_parameter_value USING
            MESSAGE = format('inbox.accept needs a consumer, a source and an id, but got %L, %L, %L',
                             consumer, source, id),
            HINT = 'Pass the "source" and "id" headers of the Kafka record, as text.';
    END IF;
    INSERT INTO inbox.received (consumer, source, id) VALUES (consumer, source, id) ON CONFLICT DO NOTHING;
    RETURN FOUND;
END
$$;

-- Forgets events received longer ago than older_than, which must exceed the time for which Kafka keeps
-- them: a forgotten event that comes again is accepted again. Commits after every batch, so call it outside
-- a transaction block; it is safe to interrupt.
CREATE OR REPLACE PROCEDURE inbox.prune(older_than interval, batch_size integer DEFAULT 1000,
                                        INOUT deleted bigint DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    cutoff timestamptz := now() - older_than;
    reached timestamptz := '-infinity'; -- spares each batch the dead index entries of those before it
    batch bigint;
BEGIN
    IF (cutoff < now() AND batch_size > 0) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('inbox.prune needs a positive age and batch size, but got %L and %L',
                             older_than, batch_size);
    END IF;
    deleted := 0;
    LOOP
        WITH gone AS (
            DELETE FROM inbox.received
            WHERE ctid = ANY (ARRAY(SELECT ctid FROM inbox.received
                                    WHERE received_at >= reached AND received_at < cutoff
                                    ORDER BY received_at LIMIT batch_size))
            RETURNING received_at)
        SELECT count(*), max(received_at) INTO batch, reached FROM gone;
        deleted := deleted + batch;
        COMMIT;
        EXIT WHEN batch < batch_size;
    END LOOP;
END
$$;
