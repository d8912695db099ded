#include "relay/renderer.h"

#include "pg/values.h"
#include "record/encoding.h"
#include "record/message.h"
#include "record/router.h"

enum {
    LONGEST_SHOWN = 200
};

struct renderer {
    const struct shape *shape;
    size_t most_event_bytes;
    struct encoding *encoding;
    struct router *router;
    struct message_parser *parser;
    struct router *message_router;
    struct error error; /* of the event at hand */
};

struct renderer *renderer_new(const struct database_settings *database, const struct shape *shape,
                              size_t most_event_bytes, struct error *error) {
    AUTO(renderer_free) struct renderer *renderer = must_calloc(1, sizeof *renderer);

    renderer->shape = shape;
    renderer->most_event_bytes = most_event_bytes;
    renderer->encoding = encoding_new(shape->encoding, error);
    renderer->router = renderer->encoding ? router_new(database, shape, false, error) : NULL;
    if (!renderer->router)
        return NULL;
    renderer->parser = message_parser_new(shape->encoding);
    renderer->message_router = router_new(database, message_shape(renderer->parser), true, error);
    return renderer->message_router ? TAKE(renderer) : NULL;
}

void renderer_free(struct renderer *renderer) {
    if (!renderer)
        return;
    encoding_free(renderer->encoding);
    router_free(renderer->router);
    router_free(renderer->message_router);
    message_parser_free(renderer->parser);
    free(renderer);
}

bool renderer_reads(const struct renderer *renderer, size_t column) {
    const size_t *roles = renderer->shape->roles;

    return router_reads(renderer->router, column) || column == roles[ROLE_ID] ||
           column == roles[ROLE_AGGREGATE_TYPE] || column == roles[ROLE_AGGREGATE_ID];
}

/* What came from the server's encoding goes back into it. */
char *renderer_show(struct renderer *renderer, struct slice value) {
    AUTO(text_free) struct text utf8 = {0};

    if (value.data && encoding_to_utf8(renderer->encoding, value, &utf8))
        return pg_storable(text_slice(&utf8), LONGEST_SHOWN, "UTF8");
    return pg_storable(value, LONGEST_SHOWN, renderer->shape->encoding);
}

char *renderer_encode(struct renderer *renderer, const char *name) {
    struct text encoded = {0};

    if (!name)
        return NULL;
    encoding_from_utf8(renderer->encoding, slice_of(name), &encoded);
    return text_take(&encoded);
}

static struct event *refuse_size(struct renderer *renderer, struct draft *draft, size_t size) {
    refusal_explain_size(size, renderer->most_event_bytes, &renderer->error);
    draft->cause = CAUSE_TOO_LARGE;
    struct event *event = event_new(draft);
    event->parcel.size = size;
    return event;
}

static struct event *render(struct renderer *renderer, struct router *router, struct draft *draft) {
    size_t payload_size = shape_value(draft->shape, draft->row, ROLE_PAYLOAD).size;

    if (draft->cause == CAUSE_NONE)
        draft->cause = router_render(router, draft->row, &draft->record, &renderer->error);
    if (payload_size > renderer->most_event_bytes)
        return refuse_size(renderer, draft, payload_size);
    struct event *event = event_new(draft);
    if (event->flaw)
        event->parcel.size = payload_size;
    return event;
}

static struct draft draft_of_row(const struct renderer *renderer, const struct slice *row, bool keep) {
    return (struct draft){.shape = renderer->shape,
                          .row = row,
                          .error = &renderer->error,
                          .kept = row,
                          .kept_count = keep ? renderer->shape->column_count : 0};
}

struct event *render_row(struct renderer *renderer, const struct slice *row, bool keep) {
    struct draft draft = draft_of_row(renderer, row, keep);

    return render(renderer, renderer->router, &draft);
}

struct event *render_message(struct renderer *renderer, struct slice content, bool keep) {
    struct draft draft = {.shape = message_shape(renderer->parser),
                          .error = &renderer->error,
                          .kept = &content,
                          .kept_count = keep ? 1 : 0};

    if (!message_parse(renderer->parser, content, &draft.row, &renderer->error))
        draft.cause = CAUSE_MALFORMED;
    draft.names = message_names(renderer->parser);
    struct event *event = render(renderer, renderer->message_router, &draft);
    event->is_message = true;
    return event;
}

struct event *render_oversized(struct renderer *renderer, const struct slice *row, size_t size) {
    struct draft draft = draft_of_row(renderer, row, false);

    /* Only for the name of the topic, where what is known tells it. */
    if (router_render(renderer->router, row, &draft.record, &renderer->error) != CAUSE_NONE)
        draft.record.topic = NULL;
    return refuse_size(renderer, &draft, size);
}

struct event *render_incomplete(struct renderer *renderer, const struct slice *row, bool keep) {
    struct draft draft = draft_of_row(renderer, row, keep);

    draft.cause = CAUSE_MALFORMED;
    error_set(&renderer->error, ERROR_EVENT_HELD,
              "the table had other columns for the id, the aggregate id or the payload when it was written");
    error_hint(&renderer->error, "Give those columns their old names until it has gone, or skip the event.");
    return render(renderer, renderer->router, &draft);
}
