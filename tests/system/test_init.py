"""outboxctl init."""

TEXTBOOK = """
    CREATE TABLE outbox (
      id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregate_type text NOT NULL, aggregate_id text NOT NULL,
      event_type text NOT NULL, payload jsonb NOT NULL,
      created_at timestamptz NOT NULL DEFAULT now(), published_at timestamptz)"""


def test_a_second_init_changes_nothing(relay, database):
    assert "create table public.outbox" in relay.ctl("init").stdout
    assert relay.ctl("init").stdout == f"{database.name}: table public.outbox is ready\n"
    assert database.value("SELECT count(*) FROM outboxd.leases") == 64
