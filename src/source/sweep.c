/* Behind an old snapshot the index is full of dead entries, the newest just below the floor. So the sweep
 * goes downwards, and its stretches grow only while they are quick. */
#include "source/sweep.h"

#include "base/clock.h"

enum {
    MOST_ROWS = 5000,
    SHORTEST_STRETCH = 50 * 1000,
    QUICK_USEC = 3000,
    BETWEEN_STRETCHES_MS = 20,
    BETWEEN_SWEEPS_MS = 3000,
};

struct sweep {
    struct open_outbox *outbox;
    char *sql;
    int64_t below; /* all from here on has been looked at */
    int64_t stretch;
    int64_t due_ms;
};

static void end_sweep(struct sweep *sweep, int64_t began_usec) {
    sweep->below = INT64_MAX;
    sweep->stretch = SHORTEST_STRETCH;
    sweep->due_ms = clock_after_rest_ms(began_usec, BETWEEN_SWEEPS_MS);
}

struct sweep *sweep_new(struct open_outbox *outbox, const struct store *store) {
    struct sweep *sweep = must_malloc(sizeof *sweep);

    *sweep = (struct sweep){.outbox = outbox, .sql = store_sweep_sql(store, MOST_ROWS)};
    end_sweep(sweep, clock_usec());
    return sweep;
}

void sweep_free(struct sweep *sweep) {
    if (sweep)
        free(sweep->sql);
    free(sweep);
}

bool sweep_work(struct sweep *sweep, struct scan *scan, uint64_t shards, struct error *error) {
    struct open_outbox *outbox = sweep->outbox;
    int64_t first = outbox->table->first_seq;
    int64_t began_usec = clock_usec();

    if (began_usec / 1000 < sweep->due_ms)
        return true;
    int64_t in_memory = flow_lowest_row_seq(outbox->flow);
    int64_t below = LESSER(sweep->below, LESSER(scan_floor(scan), in_memory));
    if (below <= first) {
        end_sweep(sweep, began_usec);
        return true;
    }
    int64_t low = below > sweep->stretch ? GREATER(below - sweep->stretch, first) : first;
    struct pg_statement statement = {
        sweep->sql, PG_TEXT_VALUES(PG_NUMBER(low), PG_NUMBER(below - 1), PG_NUMBER((int64_t)shards)),
        .often = true};
    AUTO(PQclear) PGresult *found = pg_run(outbox->conn, &statement, error);

    bool stray = found && pg_boolean(found, 0, 2);
    if (stray)
        scan_start_again(scan);
    sweep->below = found && pg_integer(found, 0, 0) == MOST_ROWS ? pg_integer(found, 0, 1) : low;
    if (!found || stray || sweep->below == first) {
        end_sweep(sweep, began_usec);
        return found != NULL;
    }
    bool quick = clock_usec() - began_usec < QUICK_USEC;
    sweep->stretch =
        quick ? LESSER(sweep->stretch, INT64_MAX / 8) * 8 : GREATER(sweep->stretch / 8, SHORTEST_STRETCH);
    sweep->due_ms = clock_after_rest_ms(began_usec, BETWEEN_STRETCHES_MS);
    return true;
}
