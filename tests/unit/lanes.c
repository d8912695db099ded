#include "relay/lanes.h"
#include "unit.h"

enum {
    AGGREGATES = 12,
    WORKERS = 3
};

/* Two types share each id. */
static struct event *make_event(uint32_t aggregate, int64_t number) {
    struct shape shape = {.column_count = 3,
                          .roles = {[ROLE_ID] = 0, [ROLE_AGGREGATE_TYPE] = 1, [ROLE_AGGREGATE_ID] = 2}};
    char name = (char)('a' + aggregate / 2);
    const struct slice row[] = {slice_of("id"), slice_of(aggregate % 2 ? "Order" : "Cart"), {&name, 1}};
    struct event *event = event_new(&(struct draft){&shape, row, .record = {"topic", row[2], row[0]}});

    event->xmin = aggregate;
    event->row_seq = number;
    return event;
}

struct world {
    struct mailbox *mailboxes[WORKERS];
    struct waves out;
    int64_t written[AGGREGATES];
    int64_t delivered[AGGREGATES];
    int64_t confirmed[AGGREGATES];
    bool has_wave[AGGREGATES];
};

static void receive_waves(struct world *world) {
    for (size_t i = 0; i < WORKERS; i++) {
        struct waves offered = TAILQ_HEAD_INITIALIZER(offered);
        struct wave *wave = NULL;
        mailbox_take(world->mailboxes[i], &offered);
        TAILQ_FOREACH (wave, &offered, link) {
            const struct event *first = (const struct event *)wave->first;
            ck_assert(!world->has_wave[first->xmin]);
            ck_assert_int_eq(first->row_seq, world->delivered[first->xmin] + 1);
            world->has_wave[first->xmin] = true;
        }
        TAILQ_CONCAT(&world->out, &offered, link);
    }
}

/* Hands back some of the waves, each with any part of it confirmed. */
static void answer_waves(struct world *world) {
    for (struct wave *wave = TAILQ_FIRST(&world->out), *next = NULL; wave; wave = next) {
        struct waves back = TAILQ_HEAD_INITIALIZER(back);
        uint32_t aggregate = ((const struct event *)wave->first)->xmin;
        next = TAILQ_NEXT(wave, link);
        if (unit_random(2))
            continue;
        wave->sent = 1 + unit_random((uint32_t)wave->offered);
        wave->confirmed = unit_random(3) ? wave->sent : unit_random((uint32_t)wave->sent);
        wave->verdict = wave->confirmed == wave->sent ? VERDICT_GO_ON : VERDICT_WAIT;
        world->delivered[aggregate] += (int64_t)wave->confirmed;
        world->has_wave[aggregate] = false;
        TAILQ_REMOVE(&world->out, wave, link);
        TAILQ_INSERT_TAIL(&back, wave, link);
        mailbox_post(wave->sender, &back);
    }
}

START_TEST(an_aggregate_has_one_wave_out_and_it_starts_at_the_oldest_unconfirmed_event) {
    struct world world = {.mailboxes = {mailbox_new(), mailbox_new(), mailbox_new()}};
    struct lanes *lanes = lanes_new(world.mailboxes, WORKERS);

    TAILQ_INIT(&world.out);
    for (int64_t now_ms = 0; now_ms < 50000 || !lanes_are_empty(lanes); now_ms += 10) {
        struct events confirmed = {0};
        for (uint32_t left = now_ms < 50000 ? unit_random(4) : 0; left > 0; left--) {
            uint32_t aggregate = unit_random(AGGREGATES);
            lanes_add(lanes, make_event(aggregate, ++world.written[aggregate]));
        }
        lanes_offer(lanes, now_ms);
        receive_waves(&world);
        answer_waves(&world);
        lanes_collect(lanes, now_ms, &confirmed);
        for (const struct event *event = confirmed.first; event; event = event_next(event))
            ck_assert_int_eq(event->row_seq, ++world.confirmed[event->xmin]);
        events_free(&confirmed);
    }
    ck_assert_mem_eq(world.confirmed, world.written, sizeof world.written);
    ck_assert_mem_eq(world.delivered, world.written, sizeof world.written);
    lanes_free(lanes);
    for (size_t i = 0; i < WORKERS; i++)
        mailbox_free(world.mailboxes[i]);
}
END_TEST

START_TEST(an_abandoned_wave_confirms_nothing_and_weighs_until_it_is_back) {
    struct mailbox *worker = mailbox_new();
    struct lanes *lanes = lanes_new(&worker, 1);
    struct waves out = TAILQ_HEAD_INITIALIZER(out);
    struct events confirmed = {0};

    lanes_add(lanes, make_event(0, 1));
    lanes_offer(lanes, 0);
    lanes_abandon(lanes);
    ck_assert(lanes_are_empty(lanes) && lanes_have_waves_out(lanes) && lanes_abandoned_weight(lanes) > 0);

    mailbox_take(worker, &out);
    TAILQ_FIRST(&out)->sent = TAILQ_FIRST(&out)->confirmed = 1;
    mailbox_post(TAILQ_FIRST(&out)->sender, &out);
    lanes_collect(lanes, 0, &confirmed);
    ck_assert(confirmed.count == 0 && !lanes_have_waves_out(lanes) && lanes_abandoned_weight(lanes) == 0);
    lanes_free(lanes);
    mailbox_free(worker);
}
END_TEST

UNIT_MAIN(an_aggregate_has_one_wave_out_and_it_starts_at_the_oldest_unconfirmed_event,
          an_abandoned_wave_confirms_nothing_and_weighs_until_it_is_back)
