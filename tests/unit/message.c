#include "record/message.h"

#include "unit.h"

/* The row's values with | between, and then the error, if there is one. */
static char *parse(const char *encoding, const char *json) {
    static const enum role roles[] = {ROLE_ID,         ROLE_AGGREGATE_TYPE, ROLE_AGGREGATE_ID,
                                      ROLE_EVENT_TYPE, ROLE_HEADERS,        ROLE_PAYLOAD};
    AUTO(message_parser_free) struct message_parser *parser = message_parser_new(encoding);
    const struct slice *row = NULL;
    struct text shown = {0};
    struct error error;

    /* Nothing of one message may show in the next. */
    ck_assert(message_parse(
        parser,
        slice_of("{\"id\":0,\"aggregatetype\":0,\"aggregateid\":0,\"type\":0,\"headers\":0,\"payload\":0}"),
        &row, &error));
    bool sound = message_parse(parser, slice_of(json), &row, &error);
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        struct slice value = shape_value(message_shape(parser), row, roles[i]);
        text_format(&shown, "%.*s|", value.data ? (int)value.size : 4, value.data ? value.data : "NULL");
    }
    text_add(&shown, sound ? "" : error.message);
    return text_take(&shown);
}

/* Single quotes stand for double ones. */
static char *with_quotes(const char *text) {
    char *copy = must_strdup(text);

    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    return copy;
}

static void expect(const char *encoding, const char *json, const char *row) {
    AUTO(free) char *content = with_quotes(json);
    AUTO(free) char *wanted = with_quotes(row);
    AUTO(free) char *got = parse(encoding, content);

    ck_assert_str_eq(got, wanted);
}

START_TEST(a_payload_keeps_its_text) {
    expect("UTF8",
           "{'id':'e1','aggregatetype':'Order','aggregateid':42,'type':'Placed','more':[1],"
           " 'payload': {'b':  1.10, 'a':[123456789012345678901234567890, '\\u00e9']} }",
           "e1|Order|42|Placed|NULL|{'b':  1.10, 'a':[123456789012345678901234567890, '\\u00e9']}|");
    expect("UTF8",
           "{'payload':'{\\'a\\': \\'\\ud83d\\ude00\\\\n\\'}','id':7,'aggregateid':'','headers':{'a':1}}",
           "7|NULL||NULL|{'a':1}|{'a': '\U0001f600\\n'}|");
    expect("UTF8", "{'ID':1,'aggregateType':'a','aggregate_id':null,'event_type':'b','payload':null}",
           "1|a|NULL|b|NULL|NULL|");
    expect("LATIN1", "{'id':1,'aggregateid':'\xe9','payload':'\xe9\\u20ac'}", "1|NULL|é|NULL|NULL|é€|");
}
END_TEST

START_TEST(a_malformed_message_still_names_its_aggregate) {
    expect("UTF8", "{'id':1,'aggregateid':2,'payload':{",
           "1|NULL|2|NULL|NULL|NULL|the logical message is not a JSON object");
    expect("UTF8", "{'id':1,'aggregateid':2,'data':3}",
           "1|NULL|2|NULL|NULL|NULL|the logical message has no 'payload'");
    expect("UTF8", "{'id':1,'key':2,'payload':3}",
           "1|NULL|NULL|NULL|NULL|3|the logical message has no 'aggregateid'");
    expect("UTF8", "{'id':1,'aggregateid':2,'payload':'\xff'}",
           "1|NULL|2|NULL|NULL|\xff|the logical message has bytes with no UTF-8 form");
    expect("WIN1252", "{'id':1,'aggregateid':2,'payload':'\x81'}",
           "1|NULL|2|NULL|NULL|\x81|the logical message has bytes with no UTF-8 form");
}
END_TEST

START_TEST(a_message_without_an_id_gets_one_from_its_content) {
    /* FNV-1a's published values. */
    expect("UTF8", "", "message-cbf29ce484222325|NULL|NULL|NULL|NULL|NULL|the logical message has no 'id'");
    expect("UTF8", "foobar",
           "message-85944171f73967e8|NULL|NULL|NULL|NULL|NULL|the logical message is not a JSON object");
}
END_TEST

UNIT_MAIN(a_payload_keeps_its_text, a_malformed_message_still_names_its_aggregate,
          a_message_without_an_id_gets_one_from_its_content)
