/* playback.h: publishes a tape, and sees to it that each aggregate ends on its newest event although the
 * relay runs at the same time. From its start, a first SIGINT, SIGTERM or SIGHUP stops it between two
 * aggregates. */
#pragma once

#include "ctl/tape.h"

/* Starts zeroed. */
struct playback_totals {
    int64_t published; /* of the tape's events */
    int64_t repeated;  /* newer ones, which the relay published meanwhile */
    int64_t refused_aggregates;
    bool interrupted;
};

/* Starts the error with the event's id. */
void event_blame(const struct event *event, struct error *error);

/* Fails unless all of the tape was published. */
bool playback(const struct settings *settings, const struct history *history, struct renderer *renderer,
              struct tape *tape, struct playback_totals *totals, struct error *error);
