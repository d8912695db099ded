#include "files.h"

#include <iconv.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>

/* libconfig leaks a string that is itself the syntax error. */
const char *__lsan_default_suppressions(void) {
    return "leak:strbuf_append\nleak:scanctx_take_string";
}
#endif

#define KAFKA "kafka = { brokers = \"k:9092\"; };\n"
#define SHOP "databases = ( { name = \"shop\"; conninfo = \"dbname=shop\"; } );\n"
/* Each puts its argument on line 3. */
#define TOP(text) KAFKA SHOP text "\n"
#define IN_KAFKA(text) SHOP "kafka = { brokers = \"k:9092\";\n" text "\n};\n"
#define IN_DATABASE(text)                                                                                    \
    KAFKA "databases = ( { name = \"shop\"; conninfo = \"dbname=shop\";\n" text "\n} );\n"
#define IN_ROUTE(text) IN_DATABASE("routes = ( { " text " } );")
#define CONNINFO(text) KAFKA "databases = ( { name = \"shop\";\nconninfo = \"" text "\";\n} );\n"
#define PROPERTY(text) SHOP "kafka = { brokers = \"k\"; properties = [\n\"" text "\"\n]; };\n"

static const char everything[] =
    "workers = 7; control_socket = \"/tmp/c\"; // Zo\xc3\xab's\n"
    "metrics = { listen = \"[::1]:9477\"; };\n"
    "kafka = { brokers = \"a:1, SSL://b:2\"; password_command = [ \"token\", \"\", \"a b\", ];\n"
    "  properties = [ \"security.protocol = SASL_SSL\", \"sasl.mechanisms=PLAIN\", \"sasl.username=a=b\",\n"
    "    \"linger.ms=1\", \"queue.buffering.max.ms=2\", \"topic.compression.codec=lz4\" ]; };\n"
    "databases = ( { name = \"caf\xc3\xa9\"; conninfo = \"host=a \" /* \" */\n \"dbname=#b\";\n"
    "  password_file = \"p\"; table = \"s.\\\"Out\\\\\\\"\"; source = \"wal\"; after_publish = \"mark\";\n"
    "  retention = \"7d\"; poll_interval = \"2 s\"; columns = { aggregate_id = \"k\"; published_at = \"p\"; };\n"
    "  pending = \"a = 'x'\"; mark = \"a = 'y'\"; slot = \"s_1\"; publication = \"P\"; message_prefix = \"m\";\n"
    "  routes = ( { event_type = \"A*\"; topic = \"t\"; format = \"cloudevents\"; headers = [ \"h=${x}\" ]; },\n"
    "    { key = \"$${\" }, ); },\n"
    "  { name = \"b\"; conninfo = \"\"; slot = \"unused\"; message_prefix = \"m\"; after_publish = \"delete\"; },\n"
    "); # no line end";

static void assert_everything(struct slice content) {
    AUTO(settings_free) struct settings *settings = settings_from(content);
    const struct database_settings *database = settings->databases;
    const struct kafka_settings *kafka = &settings->kafka;

    ck_assert_uint_eq(settings->workers, 7);
    ck_assert_str_eq(settings->control_socket, "/tmp/c");
    ck_assert_str_eq(settings->metrics_listen, "[::1]:9477");
    ck_assert_str_eq(kafka->password.command[2], "a b");
    ck_assert_ptr_null(kafka->password.command[3]);
    ck_assert_str_eq(kafka_settings_property(kafka, "security.protocol"), "SASL_SSL");
    ck_assert_str_eq(kafka_settings_property(kafka, "sasl.mechanism"), "PLAIN");
    ck_assert_str_eq(kafka_settings_property(kafka, "sasl.username"), "a=b");
    ck_assert_str_eq(kafka_settings_property(kafka, "linger.ms"), "2");
    ck_assert_str_eq(kafka_settings_property(kafka, "compression.type"), "lz4");
    ck_assert_ptr_null(kafka_settings_property(kafka, "client.id"));
    ck_assert_uint_eq(settings->database_count, 2);
    ck_assert_str_eq(database->name, "caf\xc3\xa9");
    ck_assert_str_eq(database->conninfo, "host=a dbname=#b");
    ck_assert_str_eq(database->password.file, "p");
    ck_assert_str_eq(database->table, "s.\"Out\\\"");
    ck_assert_int_eq(database->source, SOURCE_WAL);
    ck_assert_int_eq(database->retention_ms, 604800000);
    ck_assert_int_eq(database->poll_interval_ms, 2000);
    ck_assert_str_eq(database->columns[ROLE_AGGREGATE_ID], "k");
    ck_assert_str_eq(database->columns[ROLE_PUBLISHED_AT], "p");
    ck_assert_str_eq(database->pending, "a = 'x'");
    ck_assert_str_eq(database->mark, "a = 'y'");
    ck_assert_str_eq(database->slot, "s_1");
    ck_assert_str_eq(database->publication, "P");
    ck_assert_str_eq(database->message_prefix, "m");
    ck_assert_uint_eq(database->route_count, 2);
    ck_assert_int_eq(database->routes[0].format, FORMAT_CLOUDEVENTS);
    ck_assert_str_eq(database->routes[0].headers[0].value, "${x}");
    ck_assert_str_eq(database->routes[1].key, "$${");
    ck_assert_int_eq(database[1].after_publish, AFTER_DELETE);
}

START_TEST(the_smallest_file_gets_the_defaults) {
    AUTO(settings_free) struct settings *settings = settings_from(BYTES(KAFKA SHOP));
    const struct database_settings *shop = settings->databases;

    ck_assert_uint_eq(settings->workers, 2);
    ck_assert_str_eq(settings->control_socket, "/run/outboxd/control");
    ck_assert_ptr_null(settings->metrics_listen);
    ck_assert(!secret_is_set(&shop->password) && !secret_is_set(&settings->kafka.password));
    ck_assert_str_eq(shop->table, "outbox");
    ck_assert_str_eq(source_kind_name(shop->source), "poll");
    ck_assert_str_eq(after_publish_name(shop->after_publish), "mark");
    ck_assert_int_eq(shop->retention_ms, 0);
    ck_assert_int_eq(shop->poll_interval_ms, 50);
    ck_assert_uint_eq(shop->route_count, 1);
    ck_assert_str_eq(shop->routes->topic, "outbox.event.${aggregate_type}");
    ck_assert_str_eq(shop->routes->key, "${aggregate_id}");
}
END_TEST

static void assert_saved_as(const char *encoding, const char *mark, const char *line_end) {
    AUTO(text_free) struct text utf8 = {0};
    char saved[8192];

    text_add(&utf8, mark);
    for (const char *at = everything; *at; at++)
        *at == '\n' ? text_add(&utf8, line_end) : text_add_bytes(&utf8, at, 1);
    char *in = utf8.data;
    char *out = saved;
    size_t left = sizeof saved;
    iconv_t converter = iconv_open(encoding, "UTF-8");
    ck_assert_uint_eq(iconv(converter, &in, &utf8.size, &out, &left), 0);
    iconv_close(converter);
    assert_everything((struct slice){saved, sizeof saved - left});
}

START_TEST(every_setting_is_read_however_an_editor_saved_it) {
    static const char *const line_ends[] = {"\n", "\r\n", "\r", "\n\xc2\xa0\t"};

    for (size_t i = 0; i < COUNT_OF(line_ends); i++) {
        assert_saved_as("UTF-8", "", line_ends[i]);
        assert_saved_as("UTF-8", "\xef\xbb\xbf", line_ends[i]);
        assert_saved_as("UTF-16LE", "\xef\xbb\xbf", line_ends[i]);
        assert_saved_as("UTF-16BE", "\xef\xbb\xbf", line_ends[i]);
    }
    settings_free(settings_from(BYTES("# Latin-1 in a comment: \xe9\n" KAFKA SHOP)));
}
END_TEST

/* "hunter2" stands for a secret. */
static void assert_refused(const char *content, unsigned line, const char *cause) {
    struct error error;
    const char *path = file_with(slice_of(content));

    ck_assert_msg(!settings_load(path, &error), "accepted:\n%s", content);
    AUTO(free) char *place = must_format("%s:%u: ", path, line);
    AUTO(free) char *said = must_format("%s. %s", error.message, error.hint);
    ck_assert_int_eq(error.kind, ERROR_CONFIG);
    assert_contains(said, place);
    assert_contains(said, cause);
    ck_assert_msg(!strstr(said, "hunter2"), "%s", said);
}

static void assert_all_refused(const char *const cases[][2], size_t count) {
    for (size_t i = 0; i < count; i++)
        assert_refused(cases[i][0], 3, cases[i][1]);
}

START_TEST(what_libconfig_would_drop_or_wrap_is_refused) {
    static const char *const cases[][2] = {
        {TOP("\" workers = 2;"), "string on this line is never closed"},
        {TOP("control_socket = \"a;\nmetrics = { listen = \"b:1\"; };"),
         "string on this line is never closed"},
        {TOP("/* workers = 2;"), "comment is never closed"},
        {TOP("@include \"/tmp\""), "@include is not supported"},
        {TOP("workers = 4294967300;"), "too large"},
        {TOP("workers = 0x100000004;"), "too large"},
        {TOP("control_socket = \"a\\x00b\";"), "\\x00"},
        {TOP("control_socket = \xe2\x80\x9c"
             "a\xe2\x80\x9d;"),
         "straight double quotes"},
        {TOP("control_socket = 'a';"), "straight double quotes"},
        {TOP("control_socket = \"\xe9\";"), "Save the file as UTF-8"},
        {TOP("\xe2\x80\x8bworkers = 2;"), "invisible"},
        {TOP("\033[32mworkers = 2;"), "control character"},
        {TOP("workers 2;"), "syntax error"},
        {TOP("metrics = {\n\n"), "\"{\" is never closed"},
        {TOP("};"), "closes nothing"},
        {TOP("a = (((((((((((((((((((("), "nested too deeply"},
        {TOP(KAFKA), "duplicate"},
        {IN_KAFKA(");"), "does not close the \"{\" of line 2"},
        {IN_KAFKA("properties = { security.protocol = \"SSL\"; };"), "properties = [ \""},
        {IN_KAFKA("properties = [ \"client.id=a\" \"sasl.password=hunter2\" ];"), "comma is missing"},
    };

    assert_all_refused(cases, COUNT_OF(cases));
}
END_TEST

START_TEST(a_wrong_name_type_or_range_is_refused) {
    static const char *const cases[][2] = {
        {TOP("wrokers = 2;"), "unknown setting \"wrokers\". The nearest valid name is \"workers\""},
        {TOP("table = \"t\";"), "belongs inside \"databases\""},
        {IN_DATABASE("workers = 2;"), "belongs at the top level"},
        {IN_DATABASE("password = \"hunter2\";"), "\"password_file\""},
        {IN_DATABASE("columns = { aggregateId = \"k\"; };"), "nearest valid name is \"aggregate_id\""},
        {TOP("workers = 0;"), "from 1 to 64"},
        {TOP("workers = 65;"), "from 1 to 64"},
        {TOP("workers = 2.5;"), "whole number"},
        {TOP("workers = \"2\";"), "without quotes"},
        {TOP("metrics = \"a:1\";"), "in braces"},
        {TOP("metrics = { listen = \"9477\"; };"), "host:port"},
        {TOP("metrics = { listen = \"a:65536\"; };"), "host:port"},
        {SHOP "\nkafka = { brokers = \"kafka://a:hunter2@b:1\"; };", "host:port"},
        {SHOP "\nkafka = { brokers = [ \"a:1\" ]; };", "text in double quotes"},
        {SHOP "\nkafka = {\n};", "\"brokers\" is not set"},
        {KAFKA "\ndatabases = ();", "1 to 1000 groups"},
        {KAFKA "\ndatabases = { name = \"a\"; };", "( { ... }"},
        {KAFKA "\ndatabases = ( { name = \"a\\n\"; conninfo = \"\"; } );", "control character"},
        {IN_DATABASE("table = \"\";"), "is empty"},
        {IN_DATABASE("source = \"cdc\";"), "must be \"poll\" or \"wal\", not \"cdc\""},
        {IN_DATABASE("retention = 7;"), "a number with a unit"},
        {IN_DATABASE("retention = \"7\";"), "duration from 1s to 36500d"},
        {IN_DATABASE("retention = \"1M\";"), "duration"},
        {IN_DATABASE("retention = \"1.5d\";"), "duration"},
        {IN_DATABASE("retention = \"-1d\";"), "duration"},
        {IN_DATABASE("retention = \"213503982336d\";"), "duration"},
        {IN_DATABASE("poll_interval = \"0ms\";"), "from 1ms to 1h"},
        {IN_DATABASE("slot = \"My-Slot\";"), "lower-case"},
        {IN_DATABASE("slot = \"a123456789b123456789c123456789d123456789e123456789f123456789g123\";"),
         "63 bytes"},
        {IN_DATABASE("password_command = \"echo hunter2\";"), "must be a list"},
        {IN_DATABASE("password_command = [];"), "must be a list"},
        {IN_ROUTE("topic = \"a.${b\";"), "without a name"},
        {IN_ROUTE("key = \"${}\";"), "without a name"},
        {IN_ROUTE("topic = \"a.$b\";"), "never give a valid topic"},
        {IN_ROUTE("headers = [ \"tenant\" ];"), "name=value"},
        {IN_ROUTE("headers = [ \"id=1\" ];"), "cannot replace the header \"id\""},
    };

    assert_all_refused(cases, COUNT_OF(cases));
}
END_TEST

START_TEST(settings_that_contradict_each_other_are_refused) {
    static const char *const cases[][2] = {
        {IN_DATABASE("after_publish = \"keep\";"), "needs source = \"wal\""},
        {IN_DATABASE("source = \"wal\"; after_publish = \"keep\"; retention = \"1d\";"), "no effect"},
        {IN_DATABASE("after_publish = \"delete\"; retention = \"1d\";"), "no effect"},
        {IN_DATABASE("pending = \"a\";"), "\"pending\" needs \"mark\""},
        {IN_DATABASE("mark = \"a\";"), "\"mark\" needs \"pending\""},
        {IN_DATABASE("password_file = \"a\"; password_command = [ \"b\" ];"), "both"},
        {CONNINFO("password=hunter2\"; password_file = \"a"), "Remove one"},
        {IN_DATABASE("}, { name = \"shop\"; conninfo = \"dbname=b\";"), "two databases are named \"shop\""},
        {IN_DATABASE("}, { name = \"b\"; conninfo = \"postgresql:///shop\"; table = \"OUTBOX\";"),
         "same conninfo and table"},
        {IN_DATABASE("source = \"wal\"; slot = \"s\"; }, { name = \"b\"; conninfo = \"dbname=shop\"; "
                     "table = \"b\"; source = \"wal\"; slot = \"s\";"),
         "same slot"},
        {IN_ROUTE("event_type = \"*\"; }, { event_type = \"A\";"), "no event can take this route"},
        {IN_ROUTE("format = \"cloudevents\"; headers = [ \"ce_id=1\" ];"), "cannot replace"},
        {IN_ROUTE("format = \"cloudevents\"; headers = [ \"ce_tenant_id=1\" ];"),
         "lower-case letters and digits"},
        {IN_KAFKA("properties = [ \"sasl.password=hunter2\" ];"), "would not be used"},
        {IN_KAFKA("properties = [ \"security.protocol=sasl_ssl\", \"sasl.mechanism=PLAIN\" ];"),
         "needs sasl.username"},
    };

    assert_all_refused(cases, COUNT_OF(cases));
    settings_free(settings_from(BYTES(IN_DATABASE("}, { name = \"b\"; conninfo = \"dbname=shop user=b\";"))));
    settings_free(settings_from(BYTES(IN_DATABASE("pending = \"a\"; after_publish = \"delete\";"))));
}
END_TEST

START_TEST(a_malformed_conninfo_is_refused_without_its_password) {
    static const char *const cases[][2] = {
        {CONNINFO("password=a hunter2"), "cannot parse"},
        {CONNINFO("password='hunter2"), "cannot parse"},
        {CONNINFO("postgresql://a:hunter2%@b/c"), "cannot parse"},
        {CONNINFO("postgresql://a:x@hunter2@b/c"), "%40"},
        {CONNINFO("postgresql://a:1/hunter2@b/c"), "%2F"},
        {CONNINFO("postgresql://a:hunter2"), "port is not a number"},
        {CONNINFO("host= password=hunter2"), "runs into the next"},
        {CONNINFO("host=a;Password=hunter2"), "runs into the next"},
        {CONNINFO("dbname=postgresql://a:hunter2@b/c"), "runs into the next"},
    };

    assert_all_refused(cases, COUNT_OF(cases));
    settings_free(settings_from(BYTES(CONNINFO("postgresql://a:b%40c@d:1,e:2/f?application_name=g@h"))));
    settings_free(settings_from(BYTES(CONNINFO("postgresql://d/f?user=a@b"))));
    settings_free(settings_from(BYTES(CONNINFO("user=a@b password='password=://'"))));
}
END_TEST

START_TEST(kafka_properties_are_checked_offline) {
    static const char *const cases[][2] = {
        {PROPERTY("lingr.ms=1"), "nearest valid name is \"linger.ms\""},
        {PROPERTY("compression.type=zip"), "\"zip\""},
        {PROPERTY("ssl.truststore.location=a"), "ssl.ca.location"},
        {PROPERTY("sasl.jaas.config=password hunter2"), "sasl.jaas.config"},
        {PROPERTY("sasl.pasword=hunter2"), "\"sasl.password\""},
        {PROPERTY("sasl.password hunter2"), "name=value"},
        {PROPERTY("sasl.password: hunter2=="), "name=value"},
        {PROPERTY("security.protocol=SSL,sasl.password=hunter2"), "security.protocol"},
    };
    static const char *const reserved[] = {
        "acks=1",
        "request.required.acks=1",
        "topic.acks=1",
        "topic.request.required.acks=1",
        "enable.idempotence=false",
        "enable.gapless.guarantee=false",
        "message.timeout.ms=9",
        "topic.delivery.timeout.ms=9",
        "retries=0",
        "message.send.max.retries=0",
        "max.in.flight=9",
        "max.in.flight.requests.per.connection=9",
        "transactional.id=a",
        "partitioner=random",
        "topic.partitioner=random",
        "queuing.strategy=lifo",
        "delivery.report.only.error=true",
        "queue.buffering.max.messages=1",
        "queue.buffering.max.kbytes=1",
        "batch.num.messages=1",
        "bootstrap.servers=a",
        "metadata.broker.list=a",
        "test.mock.num.brokers=1",
        "topic.blacklist=a",
        "plugin.library.paths=a",
        "api.version.request=false",
        "group.id=a",
    };

    assert_all_refused(cases, COUNT_OF(cases));
    for (size_t i = 0; i < COUNT_OF(reserved); i++) {
        AUTO(free) char *content = must_format(PROPERTY("%s"), reserved[i]);
        assert_refused(content, 3, "cannot be set: ");
    }
}
END_TEST

START_TEST(what_is_not_a_config_file_is_refused) {
    static const char *const cases[][2] = {
        {"/no/such/file", "No such file"}, {"/", "Is a directory"}, {"/dev/zero", "too large"}};
    struct error error;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ck_assert_ptr_null(settings_load(cases[i][0], &error));
        assert_contains(error.message, cases[i][1]);
    }
    ck_assert_ptr_null(settings_load(file_with(BYTES(KAFKA SHOP "\0workers = 2;")), &error));
    assert_contains(error.message, "not text");
}
END_TEST

/* The file's last setting is the witness. Only "#" and "//" can rightly hide it, and they are not drawn. */
START_TEST(a_damaged_file_is_refused_or_read_to_its_end) {
    static const char *const damage[] = {"\"", "/*", "*/", "\\", "\n", ",", ";",    "(",  ")", "[",
                                         "]",  "{",  "}",  "=",  "1",  "$", "\xff", "\r", "@", ""};
    int accepted = 0;

    for (int round = 0; round < 3000; round++) {
        AUTO(text_free) struct text content = {0};
        const char *body = strstr(everything, "metrics");
        size_t cut = unit_random((uint32_t)strlen(body));
        struct error error;
        text_add_bytes(&content, body, cut);
        text_format(&content, "%s%s\nworkers = 9;", damage[unit_random(COUNT_OF(damage))],
                    body + cut + unit_random(2));

        AUTO(settings_free)
        struct settings *settings = settings_load(file_with(text_slice(&content)), &error);
        accepted += settings != NULL;
        ck_assert_msg(settings ? settings->workers == 9 : error.kind == ERROR_CONFIG, "%s", content.data);
    }
    ck_assert_int_gt(accepted, 100);
}
END_TEST

UNIT_MAIN(the_smallest_file_gets_the_defaults, every_setting_is_read_however_an_editor_saved_it,
          what_libconfig_would_drop_or_wrap_is_refused, a_wrong_name_type_or_range_is_refused,
          settings_that_contradict_each_other_are_refused,
          a_malformed_conninfo_is_refused_without_its_password, kafka_properties_are_checked_offline,
          what_is_not_a_config_file_is_refused, a_damaged_file_is_refused_or_read_to_its_end)
