/* checks.h: what the schema's types and ranges cannot say. All offline; schema.h has the contract. */
#pragma once

#include "settings/conninfo.h"
#include "settings/settings.h"

/* checks.c */
bool check_listen(const char *value, struct error *error);
bool check_brokers(const char *value, struct error *error);
bool check_name(const char *value, struct error *error);
bool check_slot(const char *value, struct error *error);
bool check_template(const char *value, struct error *error);
bool check_topic(const char *value, struct error *error);
bool check_header(const struct pair *header, struct error *error);
const char *check_secret(const struct secret *secret, bool given_inline, struct error *error);
const char *check_route(const void *group, size_t earlier, struct error *error);
const char *check_database(const void *group, size_t earlier, struct error *error);

/* properties.c, which never repeats a secret property's value. */
bool check_property(const struct pair *property, struct error *error);
const char *check_kafka(const void *group, size_t earlier, struct error *error);
