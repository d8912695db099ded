#include "record/router.h"
#include "files.h"

enum {
    ID,
    TYPE,
    KEY,
    EVENT,
    PAYLOAD,
    HEADERS,
    CREATED,
    TENANT,
    COLUMNS
};

static struct column columns[COLUMNS];
static struct shape shape;
static struct slice row[COLUMNS];
static struct settings *settings;
static struct router *router;
static struct record record;
static struct error error;

static void set_table(const char *encoding) {
    static char names[COLUMNS][16] = {"event_id", "aggregatetype", "aggregateid", "type",
                                      "payload",  "headers",       "created_at",  "id"};
    static const char *const values[COLUMNS] = {
        "e1", "Order", "42", "Placed", "{}", NULL, "2024-02-03 04:05:06.7+00", "acme"};
    static char encoding_name[16];

    for (size_t i = 0; i < COLUMNS; i++) {
        columns[i] = (struct column){.name = names[i]};
        row[i] = slice_of(values[i]);
    }
    columns[PAYLOAD].kind = COLUMN_JSON;
    columns[CREATED].kind = COLUMN_TIMESTAMPTZ;
    shape = (struct shape){columns,
                           COLUMNS,
                           {ID, NO_COLUMN, TYPE, KEY, EVENT, PAYLOAD, HEADERS, CREATED, NO_COLUMN},
                           strcpy(encoding_name, encoding)};
}

static bool set_routes(const char *routes, bool lenient) {
    AUTO(free)
    char *config = must_format("kafka = { brokers = \"k\"; }; databases = ( { name = \"my shop\"; "
                               "conninfo = \"\"; routes = ( %s ); } );",
                               routes);

    router_free(router);
    settings_free(settings);
    settings = settings_from(slice_of(config));
    router = router_new(settings->databases, &shape, lenient, &error);
    return router != NULL;
}

static void set_up(const char *routes) {
    set_table("UTF8");
    ck_assert_msg(set_routes(routes, false), "%s", error.message);
}

static void show(struct text *text, const char *before, struct slice value) {
    text_add(text, before);
    text_add_printable(text, value.data ? value : slice_of("NULL"), SIZE_MAX);
}

/* Renders only the columns that the router asks for, as "topic|key|value|name=value|...". */
static const char *render(void) {
    static struct text text;
    struct slice read[COLUMNS];

    for (size_t i = 0; i < COLUMNS; i++)
        read[i] = router_reads(router, i) ? row[i] : (struct slice){0};
    text_truncate(&text, 0);
    enum cause cause = router_render(router, read, &record, &error);
    if (cause != CAUSE_NONE) {
        text_format(&text, "%s: %s. %s", cause_name(cause), error.message, error.hint);
        return text.data;
    }
    text_add(&text, record.topic);
    show(&text, "|", record.key);
    show(&text, "|", record.value);
    for (size_t i = 0; i < record.header_count; i++) {
        show(&text, "|", record.headers[i].name);
        show(&text, "=", record.headers[i].value);
    }
    return text.data;
}

#define FIXED "|id=e1|source=my shop|event_type=Placed|aggregate_type=Order"

START_TEST(the_default_route_copies_no_value) {
    set_up("{}");
    ck_assert_str_eq(render(), "outbox.event.Order|42|{}" FIXED);
    ck_assert_ptr_eq(record.value.data, row[PAYLOAD].data);
    ck_assert_ptr_eq(record.key.data, row[KEY].data);
    ck_assert(!router_reads(router, TENANT) && !router_reads(router, CREATED));
}
END_TEST

START_TEST(null_and_empty_stay_apart) {
    set_up("{ topic = \"t\"; headers = [ \"a=${aggregate_id}\", \"b=<${aggregate_id}>\", \"c=\" ]; }");
    row[KEY] = row[PAYLOAD] = slice_of("");
    ck_assert_str_eq(render(), "t||" FIXED "|a=|b=<>|c=");
    row[KEY] = row[PAYLOAD] = row[EVENT] = slice_of(NULL);
    ck_assert_str_eq(render(), "t|NULL|NULL|id=e1|source=my shop|aggregate_type=Order|b=<>|c=");
}
END_TEST

START_TEST(templates_take_roles_columns_and_dollars_but_values_stay_text) {
    set_up("{ topic = \"${\\\"id\\\"}.${type}\"; key = \"$${id} $$${id} $ ${database} ${payload}$\"; }");
    row[PAYLOAD] = slice_of("${id}");
    ck_assert_str_eq(render(), "acme.Placed|${id} $e1 $ my shop ${id}$|${id}" FIXED);
}
END_TEST

START_TEST(the_json_filter_quotes_as_kafka_connect_does) {
    set_up(
        "{ topic = \"t\"; key = \"${aggregate_id|json}\"; value = \"[${payload},${aggregate_id|json}]\"; }");
    row[KEY] = slice_of("\"\\/\n\x1f\u00e9\U0001F389");
#define QUOTED "\"\\\"\\\\/\\n\\u001F\u00e9\\uD83C\\uDF89\""
    ck_assert_str_eq(render(), "t|" QUOTED "|[{}," QUOTED "]" FIXED);
    row[KEY] = slice_of(NULL);
    ck_assert_str_eq(render(), "t|NULL|[{},null]" FIXED);
}
END_TEST

START_TEST(the_first_match_wins_and_no_match_holds) {
    set_up(
        "{ aggregate_type = \"Ord?r\"; event_type = \"Pa*\"; topic = \"a\"; }, { event_type = \"P*d\"; topic = \"b\"; }");
    assert_contains(render(), "b|42|");
    row[EVENT] = slice_of("Paid");
    assert_contains(render(), "a|42|");
    row[EVENT] = slice_of(NULL);
    assert_contains(render(), "no route: no route matches aggregate_type \"Order\" and event_type NULL");
    ck_assert_ptr_null(record.topic);
}
END_TEST

START_TEST(a_topic_that_kafka_would_refuse_holds) {
    static const char *const invalid[] = {"", ".", "..", "a b", "a/b", "caf\xc3\xa9", NULL};
    char longest[250];

    set_up("{ topic = \"${aggregate_type}\"; }");
    for (size_t i = 0; i < COUNT_OF(invalid); i++) {
        row[TYPE] = slice_of(invalid[i]);
        assert_contains(render(), "invalid topic: ");
        ck_assert_pstr_eq(record.topic, invalid[i]);
    }
    row[TYPE] = (struct slice){memset(longest, 'x', sizeof longest), 250};
    assert_contains(render(), "invalid topic: ");
    row[TYPE].size = 249;
    assert_contains(render(), "xx|42|");

    set_up("{}");
    row[TYPE] = slice_of(NULL);
    assert_contains(render(), "needs column \"aggregatetype\", which is NULL");
}
END_TEST

START_TEST(the_headers_column_adds_headers_and_replaces_none) {
    set_up("{ topic = \"t\"; headers = [ \"tenant=${\\\"id\\\"}\" ]; }");
    row[HEADERS] =
        slice_of("{\"id\": \"x\", \"sourc\\u0065\": \"x\", \"tenant\": \"x\", \"traceparent\": \"00-1\"}");
    ck_assert_str_eq(render(), "t|42|{}" FIXED "|traceparent=00-1|tenant=acme");
    row[HEADERS] = slice_of("[1]");
    assert_contains(render(), "malformed: column \"headers\" is not a JSON object");
    ck_assert_str_eq(record.topic, "t");
}
END_TEST

START_TEST(bytea_is_raw_as_the_value_and_hex_elsewhere) {
    set_table("LATIN1");
    columns[PAYLOAD].kind = columns[KEY].kind = COLUMN_BYTEA;
    ck_assert(set_routes("{ topic = \"t\"; }", false));
    row[PAYLOAD] = row[KEY] = BYTES("\0\xe9");
    ck_assert_str_eq(render(), "t|\\x00e9|\\x00\\xe9" FIXED);
}
END_TEST

START_TEST(text_is_converted_before_it_is_matched_or_sent) {
    set_table("WIN1252");
    ck_assert(set_routes("{ event_type = \"\xc3\xa9?\"; topic = \"t\"; }", false));
    row[EVENT] = slice_of("\xe9\x80");
    row[HEADERS] = slice_of("{\"\xe9\": 1}");
    row[KEY] = slice_of("");
    for (int again = 0; again < 2; again++) {
        row[PAYLOAD] = slice_of("\x81");
        assert_contains(render(), "malformed: column \"payload\" has bytes with no UTF-8 form");
        row[PAYLOAD] = slice_of("5 \x80");
        ck_assert_str_eq(render(), "t||5 €|id=e1|source=my shop|event_type=é€|aggregate_type=Order|é=1");
    }
    set_table("SQL_ASCII");
    ck_assert(set_routes("{}", false));
    row[KEY] = slice_of("\xc3\xa9");
    assert_contains(render(), "|é|");
    row[KEY] = slice_of("\xe9");
    assert_contains(render(), "malformed: ");
}
END_TEST

START_TEST(a_route_that_the_table_cannot_serve_names_the_fix) {
    set_table("UTF8");
    ck_assert(!set_routes("{ key = \"${agregate_id}\"; }", false));
    assert_contains(error.message, "no column \"agregate_id\"");
    assert_contains(error.hint, "${aggregate_id}");

    shape.roles[ROLE_AGGREGATE_TYPE] = shape.roles[ROLE_EVENT_TYPE] = NO_COLUMN;
    ck_assert(!set_routes("{}", false));
    ck_assert_int_eq(error.kind, ERROR_TABLE);
    assert_contains(error.message, "no aggregate_type column");
    assert_contains(error.hint, "routes = ( { topic = ");
    ck_assert(!set_routes("{ event_type = \"A\"; topic = \"t\"; }", false));
    ck_assert(!set_routes("{ topic = \"t\"; format = \"cloudevents\"; }", false));
    assert_contains(error.hint, "ce_type=");
    ck_assert(set_routes("{ topic = \"t\"; }", false));
    ck_assert_str_eq(render(), "t|42|{}|id=e1|source=my shop");

    set_table("MULE_INTERNAL");
    ck_assert(!set_routes("{}", true));
    assert_contains(error.message, "MULE_INTERNAL");
}
END_TEST

START_TEST(a_lenient_router_fails_only_the_rows_of_such_a_route) {
    set_table("UTF8");
    ck_assert(set_routes("{ event_type = \"Paid\"; key = \"${gone}\"; }, { topic = \"t\"; }", true));
    ck_assert_str_eq(render(), "t|42|{}" FIXED);
    row[EVENT] = slice_of("Paid");
    assert_contains(render(), "malformed: a route uses \"${gone}\"");
}
END_TEST

START_TEST(cloudevents_attributes_are_valid_or_absent) {
    static const char *const times[][2] = {
        {"2024-02-03 04:05:06+01", "2024-02-03T04:05:06+01:00"},
        {"2024-02-03 04:05:06.123456-05:30", "2024-02-03T04:05:06.123456-05:30"},
        {"2024-02-03T04:05:06Z", "2024-02-03T04:05:06Z"},
        {"1900-02-03 04:05:06+00:19:32"},
        {"0044-03-15 00:00:00+00 BC"},
        {"12024-02-03 04:05:06+00"},
        {"2024-02-03 04:05:06"},
        {"infinity"},
        {NULL},
    };

    set_up("{ topic = \"t\"; format = \"cloudevents\"; }");
    row[HEADERS] = slice_of("{\"ce_id\": \"x\", \"content-type\": \"x\", \"ce_tenant\": \"a\"}");
    ck_assert_str_eq(
        render(), "t|42|{}" FIXED "|ce_specversion=1.0|ce_id=e1|ce_source=/outboxd/my%20shop|ce_type=Placed"
                  "|ce_subject=42|ce_time=2024-02-03T04:05:06.7Z|content-type=application/json|ce_tenant=a");
    row[KEY] = slice_of("a\n");
    for (size_t i = 0; i < COUNT_OF(times); i++) {
        AUTO(free)
        char *expected = must_format("ce_type=Placed%s%s|content-type", times[i][1] ? "|ce_time=" : "",
                                     times[i][1] ? times[i][1] : "");
        row[CREATED] = slice_of(times[i][0]);
        assert_contains(render(), expected);
    }
    row[EVENT] = slice_of("");
    assert_contains(render(), "malformed: the CloudEvents attribute ce_type");
}
END_TEST

UNIT_MAIN(the_default_route_copies_no_value, null_and_empty_stay_apart,
          templates_take_roles_columns_and_dollars_but_values_stay_text,
          the_json_filter_quotes_as_kafka_connect_does, the_first_match_wins_and_no_match_holds,
          a_topic_that_kafka_would_refuse_holds, the_headers_column_adds_headers_and_replaces_none,
          bytea_is_raw_as_the_value_and_hex_elsewhere, text_is_converted_before_it_is_matched_or_sent,
          a_route_that_the_table_cannot_serve_names_the_fix,
          a_lenient_router_fails_only_the_rows_of_such_a_route, cloudevents_attributes_are_valid_or_absent)
