#include "source/relation.h"

#include "pg/columns.h"

struct relation {
    const struct shape *shape;
    struct renderer *renderer;
    size_t *columns; /* for each of the stream's, the shape's or NO_COLUMN */
    size_t column_count;
    bool complete;
    bool *named; /* for each of the shape's columns */
    struct slice *row;
    struct text *unhexed; /* for each of the shape's columns */
};

struct relation *relation_new(const struct shape *shape, struct renderer *renderer) {
    struct relation *relation = must_malloc(sizeof *relation);

    *relation = (struct relation){.shape = shape,
                                  .renderer = renderer,
                                  .named = must_calloc(shape->column_count, sizeof *relation->named),
                                  .row = must_calloc(shape->column_count, sizeof *relation->row),
                                  .unhexed = must_calloc(shape->column_count, sizeof *relation->unhexed)};
    return relation;
}

void relation_free(struct relation *relation) {
    if (!relation)
        return;
    for (size_t i = 0; i < relation->shape->column_count; i++)
        text_free(&relation->unhexed[i]);
    free(relation->unhexed);
    free(relation->row);
    free(relation->named);
    free(relation->columns);
    free(relation);
}

static bool brings(const struct relation *relation, size_t column) {
    for (size_t i = 0; i < relation->column_count; i++)
        if (relation->columns[i] == column)
            return true;
    return false;
}

/* The stream's places from `place` up to `place_end`, and the shape's columns from `column` up to
 * `column_end`, have names that the other side does not know. They are the same columns, renamed, if there
 * are as many of each; at the end of the row, one side may also have gained some. */
static void match_run(struct relation *relation, size_t place, size_t place_end, size_t column,
                      size_t column_end) {
    const struct shape *shape = relation->shape;
    size_t count = 0;

    for (size_t i = column; i < column_end; i++)
        count += !shape->columns[i].generated;
    if (count != place_end - place && place_end < relation->column_count)
        return;
    for (; column < column_end && place < place_end; column++) {
        if (shape->columns[column].generated)
            continue;
        /* A wrong guess at this one would pass new events over as published. */
        if (column != shape->roles[ROLE_PUBLISHED_AT] && !brings(relation, column))
            relation->columns[place] = column;
        place++;
    }
}

/* Only the columns that both sides know say where the others are: any may have been dropped. */
static void match_renamed(struct relation *relation) {
    size_t first_place = 0;
    size_t first_column = 0;

    for (size_t place = 0; place < relation->column_count; place++) {
        if (relation->columns[place] == NO_COLUMN)
            continue;
        match_run(relation, first_place, place, first_column, relation->columns[place]);
        first_place = place + 1;
        first_column = relation->columns[place] + 1;
    }
    match_run(relation, first_place, relation->column_count, first_column, relation->shape->column_count);
}

void relation_describe(struct relation *relation, struct pgoutput_list names) {
    const size_t *roles = relation->shape->roles;

    relation->column_count = names.count;
    relation->columns = must_resize(relation->columns, names.count + 1, sizeof *relation->columns);
    for (size_t i = 0; i < relation->column_count; i++) {
        AUTO(free) char *name = renderer_show(relation->renderer, pgoutput_next_name(&names));
        relation->columns[i] = column_named(relation->shape, name);
    }
    for (size_t i = 0; i < relation->shape->column_count; i++)
        relation->named[i] = brings(relation, i);
    match_renamed(relation);
    relation->complete = brings(relation, roles[ROLE_ID]) && brings(relation, roles[ROLE_AGGREGATE_ID]) &&
                         brings(relation, roles[ROLE_PAYLOAD]);
    memset(relation->row, 0, relation->shape->column_count * sizeof *relation->row);
}

const struct slice *relation_row(struct relation *relation, struct pgoutput_list values) {
    if (values.count != relation->column_count)
        return NULL;
    for (size_t i = 0; i < relation->column_count; i++) {
        struct slice value = pgoutput_next_value(&values);
        size_t column = relation->columns[i];
        if (column == NO_COLUMN)
            continue;
        /* What does not look like bytea is from before the column became one. */
        if (value.data && relation->shape->columns[column].kind == COLUMN_BYTEA) {
            text_truncate(&relation->unhexed[column], 0);
            if (pgoutput_unhex(value, &relation->unhexed[column]))
                value = text_slice(&relation->unhexed[column]);
        }
        relation->row[column] = value;
    }
    return relation->row;
}

bool relation_names(const struct relation *relation, size_t column) {
    return relation->named[column];
}

bool relation_is_complete(const struct relation *relation) {
    return relation->complete;
}
