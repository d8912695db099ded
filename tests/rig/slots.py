"""A database's replication slot, and the ways in which one is lost."""

import psycopg2

from .postgres import Database
from .wait import wait_for


def slots(database: Database) -> list[str]:
    return [name for name, in database.sql(
        "SELECT slot_name FROM pg_replication_slots WHERE database = current_database() ORDER BY 1")]


def slot_value(database: Database, expression: str) -> object:
    """From pg_replication_slots, for the database's only slot; None if it has none."""
    rows = database.sql(f"SELECT {expression} FROM pg_replication_slots WHERE database = current_database()")
    return rows[0][0] if rows else None


def wait_until_streaming(database: Database) -> int:
    """Returns the id of the server's process."""
    return wait_for(lambda: database.value(
        """SELECT max(pid) FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
           WHERE database = current_database()"""), "the slot to be streamed")


def wait_until_confirmed(database: Database) -> None:
    """Waits until the slot keeps none of what has been committed so far."""
    end = database.value("SELECT pg_current_wal_flush_lsn()")
    wait_for(lambda: slot_value(database, f"confirmed_flush_lsn >= '{end}'"),
             lambda: f"the slot to move from {slot_value(database, 'confirmed_flush_lsn')} to {end}")


def drop_slot(database: Database) -> None:
    """Even from under a reader."""
    def dropped() -> bool:
        try:
            slot_value(database, "pg_terminate_backend(active_pid)")
            return slot_value(database, "pg_drop_replication_slot(slot_name)") is not None
        except psycopg2.errors.ObjectInUse:
            return False

    wait_for(dropped, "the slot to be dropped")


def invalidate_slot(database: Database) -> None:
    """Has the server give up the WAL of every slot that nothing reads."""
    def invalid() -> bool:
        database.sql("SELECT pg_logical_emit_message(true, 'filler', ''), pg_switch_wal()")
        database.sql("CHECKPOINT")
        return slot_value(database, "wal_status") == "lost"

    with database.server.setting("max_slot_wal_keep_size", "0"):
        wait_for(invalid, "the slot to be invalidated")
