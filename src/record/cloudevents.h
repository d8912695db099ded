/* cloudevents.h: the values of CloudEvents 1.0 attributes, for the Kafka binding's binary mode. */
#pragma once

#include "record/shape.h"

#define CLOUDEVENTS_TIME_SIZE sizeof "2000-01-01T00:00:00.000000000+00:00"

/* A URI reference that names the database. It holds no "$". */
char *cloudevents_source(const char *database);

const char *cloudevents_content_type(enum column_kind payload);

/* Whether UTF-8 text can be an attribute's value: it is not empty and has no control characters. */
bool cloudevents_string_valid(struct slice value);

/* RFC 3339, from itself or from PostgreSQL's ISO style. NULL for all else, such as infinity or no zone. */
struct slice cloudevents_time(struct slice timestamp, char buffer[static CLOUDEVENTS_TIME_SIZE]);
