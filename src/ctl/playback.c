/* While old events are being sent, the relay may publish a newer one of the same aggregate, which they then
 * bury. So once Kafka has confirmed an aggregate's events, it is looked at twice:
 *
 *   1. With no newer event in the table, it is done: whatever commits from now on is published after ours.
 *   2. After a rest, it is done too if an event that the first look did not see has since come for each topic
 * and key that is in doubt. Otherwise the newer events are sent again once they are published, and it starts
 * over.
 *
 * Without the second look, a busy aggregate would never be done. */
#include "ctl/playback.h"

#include "base/clock.h"
#include "ctl/output.h"
#include "ctl/sender.h"
#include "pg/columns.h"

#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

enum {
    MOST_FRONTIERS = 200 * 1000,
    MOST_DOUBTS = 32,
    REST_MS = 200,
    PATIENCE_MS = 60 * 1000,
    FEWEST_ROUNDS = 5, /* even if each look takes minutes */
};

/* Aggregates that are yet to be looked at, in the order of their keys. */
struct frontiers {
    struct frontier *items;
    size_t count;
};

struct player {
    const struct history *history;
    struct renderer *renderer;
    struct sender *sender;
    struct playback_totals *totals;
    int64_t length;
    bool follows; /* the table can tell of newer events */
    bool repeating;
    struct frontiers frontiers;
    struct text replayed_skips; /* their seqs, each after a comma */
    int64_t aggregate;          /* the one being added */
    bool aggregate_refused;
    struct error refusal; /* the first */
};

/* The second look, at one aggregate at a time. */
struct review {
    struct frontiers *frontiers;
    struct tape *tape;
    size_t kept; /* frontiers that are not done */
    size_t at;
    bool awaits_relay;
    char *doubts[MOST_DOUBTS]; /* topics and keys */
    size_t doubt_count;
    bool overflowed;
};

static volatile sig_atomic_t interrupted;
static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};

static void handle_stop_signals(void (*handler)(int)) {
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        struct sigaction before;
        sigaction(stop_signals[i], NULL, &before);
        if (before.sa_handler != SIG_IGN)
            sigaction(stop_signals[i], &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART},
                      NULL);
    }
}

static void note_interruption(int number) {
    static const char note[] =
        "\noutboxctl: finishing the aggregates that have been begun; interrupt again to stop at once\n";

    (void)number;
    interrupted = true;
    handle_stop_signals(SIG_DFL);
    (void)!write(STDERR_FILENO, note, sizeof note - 1);
}

static int compare_aggregates(const void *key, const void *item) {
    return COMPARE(*(const int64_t *)key, ((const struct frontier *)item)->aggregate);
}

static struct frontier *find_frontier(const struct frontiers *frontiers, int64_t aggregate) {
    return bsearch(&aggregate, frontiers->items, frontiers->count, sizeof(struct frontier),
                   compare_aggregates);
}

void event_blame(const struct event *event, struct error *error) {
    error_prefix(error, "could not publish event %.*s", (int)LESSER(event->id.size, 200),
                 event->id.data ? event->id.data : "");
}

static void note_confirmed(const struct event *event, void *context) {
    struct player *player = context;

    player->totals->repeated += player->repeating;
    player->totals->published += !player->repeating;
    if (event->queue_seq)
        text_format(&player->replayed_skips, ",%" PRId64, event->queue_seq);
    progress_show("publishing", player->totals->published, player->length);
}

static void note_refused(const struct event *event, const struct error *cause, void *context) {
    struct player *player = context;
    struct frontier *frontier = find_frontier(&player->frontiers, event->hold);

    /* Newer events must not overtake it. */
    if (frontier)
        frontier->sent = INT64_MAX;
    player->aggregate_refused |= event->hold == player->aggregate;
    if (player->totals->refused_aggregates++ > 0)
        return;
    player->refusal = *cause;
    event_blame(event, &player->refusal);
}

static bool send_event(struct player *player, struct event *event, struct error *error) {
    struct frontiers *frontiers = &player->frontiers;
    struct frontier *frontier = find_frontier(frontiers, event->hold);

    player->aggregate_refused &= event->hold == player->aggregate;
    player->aggregate = event->hold;
    if (player->aggregate_refused) {
        free(event);
        return true;
    }
    if (frontier)
        frontier->sent = GREATER(frontier->sent, event->row_seq);
    else if (player->follows && event->aggregate_id.data)
        frontiers->items[frontiers->count++] = (struct frontier){event->hold, event->row_seq, 0};
    return sender_add(player->sender, event, error);
}

static bool take_newest(const PGresult *row, void *context, struct error *error UNUSED) {
    struct frontiers *frontiers = context;

    frontiers->items[frontiers->count++] = (struct frontier){
        pg_binary_integer(row, 0, 0), pg_binary_integer(row, 0, 1), pg_binary_integer(row, 0, 2)};
    return true;
}

static bool take_first_look(struct player *player, struct error *error) {
    AUTO(free)
    char *sql = selection_newest_sql(player->history, player->frontiers.items, player->frontiers.count);

    player->frontiers.count = 0;
    return history_stream(player->history, sql, take_newest, &player->frontiers, error);
}

static void end_aggregate(struct review *review) {
    bool in_doubt = review->doubt_count > 0 || review->overflowed;

    if (in_doubt && !review->awaits_relay)
        tape_keep(review->tape);
    tape_undo(review->tape);
    if (in_doubt)
        review->frontiers->items[review->kept++] = review->frontiers->items[review->at];
    while (review->doubt_count > 0)
        free(review->doubts[--review->doubt_count]);
    review->overflowed = review->awaits_relay = false;
}

static void update_doubts(struct review *review, const struct record *record, bool in_doubt) {
    AUTO(text_free) struct text name = {0};
    size_t i = 0;

    text_format(&name, "%s ", record->topic ? record->topic : "");
    text_add_printable(&name, record->key, SIZE_MAX);
    while (i < review->doubt_count && strcmp(review->doubts[i], text_string(&name)) != 0)
        i++;
    if (!in_doubt && i < review->doubt_count) {
        free(review->doubts[i]);
        review->doubts[i] = review->doubts[--review->doubt_count];
    } else if (in_doubt && i == MOST_DOUBTS) {
        review->overflowed = true;
    } else if (in_doubt && i == review->doubt_count) {
        review->doubts[review->doubt_count++] = text_take(&name);
    }
}

static bool review_event(const PGresult *row, void *context, struct error *error) {
    struct review *review = context;
    AUTO(free) struct event *event = tape_preview(review->tape, row);
    int64_t standing = pg_binary_integer(row, 0, SELECTED_STANDING);

    if (review->frontiers->items[review->at].aggregate != event->hold)
        end_aggregate(review);
    while (review->frontiers->items[review->at].aggregate != event->hold)
        review->at++;
    update_doubts(review, &event->parcel.record, !(standing & STANDING_UNSEEN));
    review->awaits_relay |= standing == STANDING_PENDING;
    return standing & STANDING_PENDING || tape_record(review->tape, row, error);
}

static bool take_second_look(struct player *player, struct error *error) {
    AUTO(free)
    char *sql = selection_newer_sql(player->history, player->frontiers.items, player->frontiers.count);
    AUTO(tape_free) struct tape *tape = tape_new(player->history, player->renderer, error);
    struct review review = {.frontiers = &player->frontiers, .tape = tape};
    struct event *event = NULL;

    if (!tape)
        return false;
    bool read = history_stream(player->history, sql, review_event, &review, error);
    end_aggregate(&review);
    player->frontiers.count = review.kept;
    if (!read || !tape_rewind(tape, error))
        return false;
    while (tape_play(tape, &event, error)) {
        if (!event)
            return sender_flush(player->sender, error);
        if (!send_event(player, event, error))
            break;
    }
    return false;
}

static bool record_replayed_skips(struct player *player, struct error *error) {
    const struct outbox *outbox = &player->history->outbox;
    AUTO(free) char *seqs = text_take(&player->replayed_skips);

    return !*seqs || pg_execute(outbox->conn, error,
                                "UPDATE outboxd.skipped SET replayed_at = now()"
                                " WHERE table_id = $1 AND seq = ANY (string_to_array($2, ',')::bigint[])",
                                outbox->id, seqs + 1);
}

/* Sees the aggregates that have been begun through to their end. */
static bool finish_aggregates(struct player *player, struct error *error) {
    if (!sender_flush(player->sender, error) || !record_replayed_skips(player, error))
        return false;

    int64_t deadline_ms = clock_ms() + PATIENCE_MS;
    player->repeating = true;
    for (int round = 0; player->frontiers.count > 0; round++) {
        if (!take_first_look(player, error))
            return false;
        if (player->frontiers.count == 0)
            break;
        if (round >= FEWEST_ROUNDS && clock_ms() > deadline_ms) {
            error_set(error, ERROR_EVENT_HELD,
                      "the relay is still busy with newer events of %s of the aggregates",
                      COUNT_TEXT((int64_t)player->frontiers.count));
            return error_hint(error, "Wait until outboxctl status shows that it has caught up.");
        }
        progress_show("waiting for the relay; aggregates", (int64_t)player->frontiers.count, 0);
        poll(NULL, 0, REST_MS);
        if (!take_second_look(player, error))
            return false;
    }
    player->repeating = false;
    return true;
}

static bool play(struct player *player, struct tape *tape, struct error *error) {
    for (;;) {
        AUTO(free) struct event *event = NULL;
        if (!tape_play(tape, &event, error))
            return false;
        bool between = !event || event->hold != player->aggregate;
        player->totals->interrupted = event && between && interrupted;
        if (!event || player->totals->interrupted)
            return finish_aggregates(player, error);
        if (between && player->frontiers.count == MOST_FRONTIERS && !finish_aggregates(player, error))
            return false;
        if (!send_event(player, TAKE(event), error))
            return false;
    }
}

bool playback(const struct settings *settings, const struct history *history, struct renderer *renderer,
              struct tape *tape, struct playback_totals *totals, struct error *error) {
    const struct outbox *outbox = &history->outbox;
    AUTO(free) struct frontier *frontiers = must_calloc(MOST_FRONTIERS, sizeof *frontiers);
    struct player player = {
        .history = history,
        .renderer = renderer,
        .totals = totals,
        .length = tape_length(tape),
        .follows =
            outbox->database->after_publish != AFTER_DELETE && table_column(outbox->table, ROLE_SEQUENCE),
        .frontiers.items = frontiers,
    };
    AUTO(sender_free)
    struct sender *sender =
        sender_start(settings, (struct sender_listener){note_confirmed, note_refused, &player}, error);

    if (!sender || !tape_rewind(tape, error))
        return false;
    player.sender = sender;
    handle_stop_signals(note_interruption);
    bool played = play(&player, tape, error);
    handle_stop_signals(SIG_DFL);
    text_free(&player.replayed_skips);
    if (played && totals->refused_aggregates > 0)
        *error = player.refusal;
    if (!played || totals->refused_aggregates > 0)
        return error_hint(
            error, "%s Then run the same replay again: until then, some aggregates may end on an old event.",
            error->hint);
    if (!totals->interrupted)
        return true;
    error_set(error, ERROR_SYSTEM, "interrupted; each aggregate was replayed whole or not at all");
    return error_hint(error, "To publish the rest, run the same replay again.");
}
