/* How an overview is worded: as the status line, the health page and the metrics. */
#include "unit.h"

#include "service/health.h"
#include "service/metrics.h"
#include "service/status_line.h"

enum {
    MANY = 100
};

static struct database_view databases[MANY];
static struct fault_view faults[MANY];
static struct overview overview = {.databases = databases, .faults = faults};
static struct text text;

static struct flow_status *add_database(const char *name, enum flow_state state) {
    struct database_view *database = &databases[overview.database_count++];

    *database = (struct database_view){name, {.state = state, .slot_lag_bytes = -1}};
    return &database->flow;
}

static void add_fault(const char *database, enum error_kind kind, int64_t age_ms, const char *message) {
    struct fault_view *fault = &faults[overview.fault_count++];

    *fault = (struct fault_view){.database = database, .age_ms = age_ms};
    error_set(&fault->error, kind, "%s", message);
    error_hint(&fault->error, "Mend it.");
}

static const char *worded_by(void (*add)(struct text *text, const struct overview *overview)) {
    text_truncate(&text, 0);
    add(&text, &overview);
    return text_string(&text);
}

static bool is_healthy(void) {
    text_truncate(&text, 0);
    return health_judge(&overview, &text);
}

START_TEST(the_line_of_one_database_says_only_what_is_known_and_notable) {
    struct flow_status *flow = add_database("shop", FLOW_STANDBY);

    flow->pending = flow->oldest_pending_ms = flow->held_aggregates = -1;
    ck_assert_str_eq(worded_by(status_line_add), "0 events/s; standby");
    *flow = (struct flow_status){.state = FLOW_RELAYING, .events_per_second = 0.25, .oldest_pending_ms = 40};
    ck_assert_str_eq(worded_by(status_line_add), "0.2 events/s, 0 pending");
    *flow = (struct flow_status){
        .state = FLOW_PAUSED, .pending = 7, .oldest_pending_ms = 300000, .held_aggregates = 2};
    add_fault(NULL, ERROR_KAFKA_LOGIN, 1, "no login");
    ck_assert_str_eq(
        worded_by(status_line_add),
        "0 events/s, 7 pending, the oldest for 5 min, 2 aggregates held; paused; no login. Mend it.");
}
END_TEST

START_TEST(the_line_says_what_is_old_where_the_backlog_cannot_be_counted) {
    *add_database("shop", FLOW_RELAYING) =
        (struct flow_status){.state = FLOW_RELAYING, .pending = -1, .oldest_pending_ms = 11000};
    ck_assert_str_eq(worded_by(status_line_add), "0 events/s, an event pending for 11 s");
}
END_TEST

START_TEST(the_line_of_a_hundred_databases_is_short_and_one_outage_hides_no_other_fault) {
    add_database("good", FLOW_RELAYING)->events_per_second = 1200;
    for (int i = 1; i < MANY; i++) {
        add_database("bad", FLOW_FAILING)->pending = -1;
        add_fault("bad", ERROR_DATABASE_CONNECTION, 1, "refused");
    }
    add_fault("good", ERROR_SLOT_UNUSED, 1, "unused slot");
    ck_assert_str_eq(worded_by(status_line_add),
                     "100 databases, 1200 events/s, 0+ pending; failing: bad, bad, bad and 96 more; "
                     "bad: refused. Mend it; good: unused slot; 98 more faults in the journal");
}
END_TEST

START_TEST(health_forgives_a_brief_fault_and_a_short_wait_but_no_hold) {
    struct flow_status *flow = add_database("shop", FLOW_PAUSED);

    flow->oldest_pending_ms = 60000;
    add_fault("shop", ERROR_SLOT, 9999, "a private name");
    ck_assert(is_healthy());
    flow->oldest_pending_ms++;
    flow->held_aggregates = 1;
    faults[0].age_ms++;
    add_fault("shop", ERROR_EVENT_HELD, 20000, "the same hold");
    ck_assert(!is_healthy());
    ck_assert_str_eq(text_string(&text), "shop: slot fault for 10 s; run: outboxctl status\n"
                                         "shop: 1 aggregate held; run: outboxctl held\n"
                                         "shop: an event has been pending for 60 s; run: outboxctl resume\n");
}
END_TEST

START_TEST(labels_are_escaped_series_are_unique_and_the_unknown_is_absent) {
    const char *name = "a\"b\\c\nd";

    add_database(name, FLOW_RELAYING)->oldest_pending_ms = 1500;
    add_fault(name, ERROR_TOPIC_UNAVAILABLE, 2000, "one topic");
    add_fault(name, ERROR_TOPIC_UNAVAILABLE, 1000, "another");
    const char *page = worded_by(metrics_add);
    ck_assert_ptr_nonnull(
        strstr(page, "\noutboxd_oldest_pending_age_seconds{database=\"a\\\"b\\\\c\\nd\"} 1.500\n"));
    ck_assert_ptr_nonnull(strstr(page, "kind=\"topic_unavailable\"} 2.000\n#"));
    ck_assert_ptr_null(strstr(page, "outboxd_slot_lag_bytes{"));
}
END_TEST

UNIT_MAIN(the_line_of_one_database_says_only_what_is_known_and_notable,
          the_line_says_what_is_old_where_the_backlog_cannot_be_counted,
          the_line_of_a_hundred_databases_is_short_and_one_outage_hides_no_other_fault,
          health_forgives_a_brief_fault_and_a_short_wait_but_no_hold,
          labels_are_escaped_series_are_unique_and_the_unknown_is_absent)
