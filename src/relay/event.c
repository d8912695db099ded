/* The draft is walked twice by the same code: once to measure it, and once to copy it. */
#include "relay/event.h"

enum {
    /* What a batch spends on a record and on a header, beside their bytes. */
    RECORD_OVERHEAD = 32,
    HEADER_OVERHEAD = 6,
};

struct packer {
    const struct draft *draft;
    char *base; /* NULL while measuring */
    size_t size;
    const struct slice *kept; /* the copies */
};

static void *reserve(struct packer *packer, size_t size) {
    size_t at = packer->size;

    packer->size += size;
    return packer->base ? packer->base + at : NULL;
}

static struct slice pack(struct packer *packer, struct slice value) {
    char *copy = reserve(packer, value.size);

    if (!copy || !value.data)
        return value;
    return (struct slice){memcpy(copy, value.data, value.size), value.size};
}

static const char *pack_string(struct packer *packer, const char *string) {
    return pack(packer, (struct slice){string, strlen(string) + 1}).data;
}

/* Most of a record is values of the row, which need not be there twice. */
static struct slice share(struct packer *packer, struct slice value) {
    const struct draft *draft = packer->draft;

    for (size_t i = 0; i < draft->kept_count; i++)
        if (draft->kept[i].data == value.data && draft->kept[i].size == value.size)
            return packer->kept ? packer->kept[i] : value;
    return pack(packer, value);
}

static void pack_flaw(struct packer *packer, struct flaw *copy) {
    const struct draft *draft = packer->draft;
    struct flaw flaw = {.cause = draft->cause};

    flaw.topic = pack_string(packer, draft->record.topic ? draft->record.topic : "");
    flaw.message = pack_string(packer, draft->error->message);
    flaw.hint = pack_string(packer, draft->error->hint);
    if (copy)
        *copy = flaw;
}

static void pack_record(struct packer *packer, struct parcel *parcel, struct header *headers) {
    const struct record *record = &packer->draft->record;

    parcel->record = (struct record){.headers = headers, .header_count = record->header_count};
    parcel->record.topic = pack_string(packer, record->topic);
    parcel->record.key = share(packer, record->key);
    parcel->record.value = share(packer, record->value);
    parcel->size = RECORD_OVERHEAD + record->key.size + record->value.size;
    for (size_t i = 0; i < record->header_count; i++) {
        struct header header = {.name = pack(packer, record->headers[i].name)};
        header.value = pack(packer, record->headers[i].value);
        parcel->size += HEADER_OVERHEAD + header.name.size + header.value.size;
        if (headers)
            headers[i] = header;
    }
}

static void pack_event(struct packer *packer, struct event *event) {
    const struct draft *draft = packer->draft;
    const struct slice *names = draft->names ? draft->names : draft->row;
    bool flawed = draft->cause != CAUSE_NONE;

    /* What needs alignment goes before the bytes. */
    struct slice *kept = reserve(packer, draft->kept_count * sizeof *kept);
    void *parts =
        reserve(packer, flawed ? sizeof(struct flaw) : draft->record.header_count * sizeof(struct header));

    for (size_t i = 0; i < draft->kept_count; i++) {
        struct slice copy = pack(packer, draft->kept[i]);
        if (kept)
            kept[i] = copy;
    }
    packer->kept = kept;
    *event = (struct event){.kept = draft->kept_count ? kept : NULL, .flaw = flawed ? parts : NULL};
    event->id = share(packer, shape_value(draft->shape, names, ROLE_ID));
    event->aggregate_type = share(packer, shape_value(draft->shape, names, ROLE_AGGREGATE_TYPE));
    event->aggregate_id = share(packer, shape_value(draft->shape, names, ROLE_AGGREGATE_ID));
    if (flawed)
        pack_flaw(packer, parts);
    else
        pack_record(packer, &event->parcel, parts);
    event->weight = packer->size;
}

struct event *event_new(const struct draft *draft) {
    struct event measured;

    pack_event(&(struct packer){.draft = draft, .size = sizeof measured}, &measured);
    struct event *event = must_malloc(measured.weight);
    pack_event(&(struct packer){.draft = draft, .base = (char *)event, .size = sizeof *event}, event);
    return event;
}

void event_set_row(struct event *event, struct slice seq) {
    char printed[24] = {0};

    event->has_row = seq.data && seq.size < sizeof printed;
    if (event->has_row)
        event->row_seq = strtoll(memcpy(printed, seq.data, seq.size), NULL, 10);
}

void events_push(struct events *events, struct event *event) {
    event->parcel.next = NULL;
    if (events->last)
        events->last->parcel.next = &event->parcel;
    else
        events->first = event;
    events->last = event;
    events->count++;
    events->weight += event->weight;
}

struct event *events_pop(struct events *events) {
    struct event *event = events->first;

    if (!event)
        return NULL;
    events->first = event_next(event);
    if (!events->first)
        events->last = NULL;
    events->count--;
    events->weight -= event->weight;
    return event;
}

void events_free(struct events *events) {
    while (events->first)
        free(events_pop(events));
}
