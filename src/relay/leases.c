/* Every instance reads the same rows and works out its own share; nobody coordinates. All times are the
 * database's, so the hosts' clocks do not matter. */
#include "relay/leases.h"

#include "base/clock.h"
#include "base/fault.h"

#include <errno.h>
#include <json.h>
#include <limits.h>
#include <signal.h>
#include <unistd.h>

enum {
    SHARD_COUNT = 64,
    HEARTBEAT_MS = 2000,
};

struct leases {
    struct open_outbox *outbox;
    char host[HOST_NAME_MAX + 1];
    struct presence announced;
    int64_t heartbeat_due_ms;
    bool has_looked;
    bool listed; /* false too once another has taken this one for dead */
    uint64_t owned;
    uint64_t shards;
};

/* A heartbeat lasts 7 s: two may be late, and a takeover still comes within 10 s. */
static const char heartbeat_sql[] =
    "INSERT INTO outboxd.instances (table_id, id, host, pid, backend_pid, version, source, state, reaches_kafka,"
    "  events_per_second, faults, expires_at)"
    " VALUES ($1, $2, $3, $4, $5, '" OUTBOXD_VERSION "', $6, $7, $8, $9, $10, now() + interval '7 s')"
    " ON CONFLICT (table_id, id) DO UPDATE"
    " SET (backend_pid, state, reaches_kafka, events_per_second, faults, expires_at) = (excluded.backend_pid,"
    "  excluded.state, excluded.reaches_kafka, excluded.events_per_second, excluded.faults, excluded.expires_at)";

enum field {
    ID,
    HOST,
    PID,
    POLLS,
    REACHES_KAFKA,
    OWNED,
    GONE,
};

static const char look_sql[] =
    "SELECT id, host, pid, source = 'poll', reaches_kafka,"
    "  (SELECT bit_or(1::int8 << shard) FROM outboxd.leases WHERE table_id = $1 AND instance = i.id),"
    "  id <> $2 AND (expires_at < now()"
    "   OR (backend_pid IS NOT NULL AND NOT EXISTS (SELECT FROM pg_stat_get_activity(backend_pid))))"
    " FROM outboxd.instances i WHERE table_id = $1 ORDER BY id";

static const char claim_sql[] =
    "WITH claimed AS (UPDATE outboxd.leases SET instance = $2 WHERE table_id = $1 AND shard = ANY (ARRAY("
    "  SELECT shard FROM outboxd.leases l WHERE table_id = $1"
    "   AND NOT EXISTS (SELECT FROM outboxd.instances WHERE table_id = $1 AND id = l.instance"
    "    AND expires_at >= now())"
    "  ORDER BY shard LIMIT $3 FOR UPDATE SKIP LOCKED)) RETURNING shard)"
    " SELECT bit_or(1::int8 << shard) FROM claimed";

struct leases *leases_new(struct open_outbox *outbox) {
    struct leases *leases = must_calloc(1, sizeof *leases);

    leases->outbox = outbox;
    gethostname(leases->host, sizeof leases->host - 1);
    return leases;
}

void leases_free(struct leases *leases) {
    free(leases);
}

struct fault_list {
    const struct open_outbox *outbox;
    json_object *array;
};

static void add_text(json_object *object, const char *key, const char *value, const struct table *table) {
    AUTO(free) char *storable = pg_storable(slice_of(value), SIZE_MAX, table->shape.encoding);

    json_object_object_add(object, key, json_object_new_string(storable));
}

static void list_fault(const struct fault_report *report, void *context) {
    const struct fault_list *list = context;

    if (report->database && strcmp(report->database, list->outbox->database->name) != 0)
        return;
    json_object *fault = must(json_object_new_object());
    add_text(fault, "kind", error_kind_name(report->error->kind), list->outbox->table);
    add_text(fault, "message", report->error->message, list->outbox->table);
    add_text(fault, "hint", report->error->hint, list->outbox->table);
    json_object_object_add(fault, "age_ms", json_object_new_int64(report->age_ms));
    json_object_array_add(list->array, fault);
}

static bool announce(struct leases *leases, const struct presence *presence, struct error *error) {
    struct open_outbox *outbox = leases->outbox;
    struct fault_list faults = {outbox, must(json_object_new_array())};

    faults_visit(list_fault, &faults);
    leases->announced = *presence;
    leases->heartbeat_due_ms = clock_ms() + HEARTBEAT_MS;
    struct pg_statement statement = {
        heartbeat_sql, .often = true,
        PG_TEXT_VALUES(PG_NUMBER(outbox->table->id), presence->id, leases->host, PG_NUMBER(getpid()),
                       pg_is_direct(outbox->conn) ? PG_NUMBER(PQbackendPID(pg_raw(outbox->conn))) : NULL,
                       source_kind_name(outbox->database->source), flow_state_name(presence->state),
                       presence->reaches_kafka ? "t" : "f",
                       PG_NUMBER((int64_t)(presence->events_per_second + 0.5)),
                       json_object_to_json_string(faults.array))};
    bool announced = pg_discard(pg_run(outbox->conn, &statement, error));
    json_object_put(faults.array);
    return announced;
}

static bool is_me(const struct leases *leases, const PGresult *look, int row) {
    return strcmp(pg_text(look, row, ID), leases->announced.id) == 0;
}

/* Through a pooler there is no backend to miss, so a restarted daemon looks for its predecessor's process. */
static bool is_gone(const struct leases *leases, const PGresult *look, int row) {
    pid_t pid = (pid_t)pg_integer(look, row, PID);

    if (pg_boolean(look, row, GONE))
        return true;
    return !leases->has_looked && !is_me(leases, look, row) &&
           strcmp(pg_text(look, row, HOST), leases->host) == 0 &&
           (pid == getpid() || (kill(pid, 0) != 0 && errno == ESRCH));
}

/* A row that somebody has locked stays, and its leases are free once it has expired. */
static bool evict(struct leases *leases, const char *id, struct error *error) {
    return pg_execute(leases->outbox->conn, error,
                      "DELETE FROM outboxd.instances WHERE table_id = $1 AND id = (SELECT id"
                      " FROM outboxd.instances WHERE table_id = $1 AND id = $2 FOR UPDATE SKIP LOCKED)",
                      PG_NUMBER(leases->outbox->table->id), id);
}

/* Only the instances of the highest rank get shards. While a fleet switches sources, polling goes on until
 * the last poller has gone. A stream stays with the instance that has it. */
static int rank_of(const PGresult *look, int row) {
    return 4 * pg_boolean(look, row, REACHES_KAFKA) +
           (pg_boolean(look, row, POLLS) ? 2 : pg_integer(look, row, OWNED) != 0);
}

static int share_of(const struct leases *leases, const PGresult *look, int mine) {
    int peers = 1;
    int place = 0;

    for (int row = 0; row < PQntuples(look); row++) {
        if (row == mine || is_gone(leases, look, row))
            continue;
        if (rank_of(look, row) > rank_of(look, mine))
            return 0;
        if (rank_of(look, row) == rank_of(look, mine)) {
            peers++;
            place += row < mine;
        }
    }
    if (!pg_boolean(look, mine, POLLS))
        return place == 0 ? SHARD_COUNT : 0;
    return SHARD_COUNT / peers + (place < SHARD_COUNT % peers);
}

static bool claim(struct leases *leases, int count, struct error *error) {
    AUTO(PQclear)
    PGresult *claimed = pg_query(leases->outbox->conn, error, claim_sql, PG_NUMBER(leases->outbox->table->id),
                                 leases->announced.id, PG_NUMBER(count));

    if (claimed)
        leases->owned |= (uint64_t)pg_integer(claimed, 0, 0);
    return claimed != NULL;
}

static bool take_share(struct leases *leases, const PGresult *look, struct error *error) {
    uint64_t taken = 0;
    int share = 0;

    leases->owned = 0;
    leases->listed = false;
    for (int row = 0; row < PQntuples(look); row++) {
        if (is_gone(leases, look, row)) {
            if (!evict(leases, pg_text(look, row, ID), error))
                return false;
            continue;
        }
        taken |= (uint64_t)pg_integer(look, row, OWNED);
        if (is_me(leases, look, row)) {
            leases->owned = (uint64_t)pg_integer(look, row, OWNED);
            leases->listed = true;
            share = share_of(leases, look, row);
        }
    }
    int lacking = share - __builtin_popcountll(leases->owned);
    if (lacking > 0 && taken != ALL_SHARDS && !claim(leases, lacking, error))
        return false;
    for (leases->shards = leases->owned; __builtin_popcountll(leases->shards) > share;)
        leases->shards &= leases->shards - 1;
    return true;
}

bool leases_tick(struct leases *leases, const struct presence *presence, struct error *error) {
    struct open_outbox *outbox = leases->outbox;
    const struct pg_statement statements[] = {
        {look_sql, PG_TEXT_VALUES(PG_NUMBER(outbox->table->id), presence->id), .often = true},
        guard_statement(outbox->guard, GUARD_THOROUGH),
    };
    PGresult *results[COUNT_OF(statements)] = {0};
    bool news = !leases->listed || presence->state != leases->announced.state ||
                presence->reaches_kafka != leases->announced.reaches_kafka;

    if ((news || clock_ms() >= leases->heartbeat_due_ms) && !announce(leases, presence, error))
        return false;
    pg_send(outbox->conn, statements, COUNT_OF(statements));
    if (!pg_await(outbox->conn, results, error))
        return false;
    guard_take(outbox->guard, GUARD_THOROUGH, results[1]);
    bool taken = take_share(leases, results[0], error);
    leases->has_looked = true;
    PQclear(results[0]);
    PQclear(results[1]);
    return taken;
}

uint64_t leases_shards(const struct leases *leases) {
    return leases->shards;
}

bool leases_release_surplus(struct leases *leases, struct error *error) {
    uint64_t surplus = leases->owned & ~leases->shards;

    leases->owned = leases->shards;
    return surplus == 0 ||
           pg_execute(leases->outbox->conn, error,
                      "UPDATE outboxd.leases SET instance = NULL"
                      " WHERE table_id = $1 AND instance = $2 AND " IN_SHARDS_SQL("shard", "$3::int8"),
                      PG_NUMBER(leases->outbox->table->id), leases->announced.id,
                      PG_NUMBER((int64_t)surplus));
}

void leases_leave(struct leases *leases) {
    struct error ignored; /* then they expire */

    if (leases->announced.id)
        evict(leases, leases->announced.id, &ignored);
}
