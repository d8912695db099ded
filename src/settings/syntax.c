/* libconfig drops the rest of a file after an unclosed string or comment, wraps large integers, and exits
 * on a bad @include; its versions differ on trailing commas and on a last line with no end. So one pass
 * refuses the former and smooths out the latter before libconfig sees the text. Lines keep their numbers. */
#include "settings/syntax.h"

#include "base/text.h"

#include <ctype.h>

enum {
    DEEPEST = 16,
    LONGEST_NUMBER = 9, /* fits an int, in decimal or hex */
};

struct scan {
    char *at;
    char *previous; /* the last character of the token before, or NULL */
    unsigned line;
    struct {
        char bracket;
        unsigned line;
    } open[DEEPEST];
    size_t depth;
    struct error *error;
};

static bool refuse(struct scan *scan, const char *cause, const char *hint) {
    error_set(scan->error, ERROR_CONFIG, "%s", cause);
    return error_hint(scan->error, "%s", hint);
}

static bool sees(const struct scan *scan, const char *text) {
    return strncmp(scan->at, text, strlen(text)) == 0;
}

static bool follows(const struct scan *scan, char character) {
    return scan->previous && *scan->previous == character;
}

static void blank(struct scan *scan, size_t size) {
    for (char *end = scan->at + size; scan->at < end; scan->at++) {
        if (*scan->at == '\n')
            scan->line++;
        else
            *scan->at = ' ';
    }
}

/* Includes the no-break space that comes with text copied from a web page, and the byte-order mark of a
 * file that was appended to another. */
static bool skip_space(struct scan *scan) {
    for (;;) {
        if (isspace((unsigned char)*scan->at)) {
            blank(scan, 1);
        } else if (sees(scan, "\xc2\xa0")) {
            blank(scan, 2);
        } else if (sees(scan, "\xef\xbb\xbf")) {
            blank(scan, 3);
        } else if (sees(scan, "#") || sees(scan, "//")) {
            blank(scan, strcspn(scan->at, "\n"));
        } else if (sees(scan, "/*")) {
            const char *end = strstr(scan->at + 2, "*/");
            if (!end)
                return refuse(scan, "this comment is never closed", "End it with */.");
            blank(scan, (size_t)(end + 2 - scan->at));
        } else {
            return true;
        }
    }
}

static bool scan_string(struct scan *scan) {
    /* libconfig would join the two, and a password could end up inside a value that is logged. */
    if (follows(scan, '"') && scan->depth > 0 && scan->open[scan->depth - 1].bracket != '{')
        return refuse(scan, "a comma is missing before this string", "Put commas between a list's items.");
    for (scan->at++; *scan->at != '"'; scan->at++) {
        if (*scan->at == '\0' || *scan->at == '\n')
            return refuse(scan, "a string on this line is never closed",
                          "Look for a missing, stray or curly quote. Inside a string, write a quote as \\\". "
                          "To continue on the next line, close the string and open another.");
        if (sees(scan, "\\x00") || sees(scan, "\\X00"))
            return refuse(scan, "a string cannot hold \\x00", "For a backslash, write two.");
        if (sees(scan, "\\\"") || sees(scan, "\\\\"))
            scan->at++;
    }
    scan->at++;
    return true;
}

static bool scan_word(struct scan *scan) {
    const char *start = scan->at;

    while (isalnum((unsigned char)*scan->at) || *scan->at == '_')
        scan->at++;
    if (isdigit((unsigned char)*start) && scan->at - start > LONGEST_NUMBER)
        return refuse(scan, "this number is too large", "Text and durations go in double quotes.");
    if (isalpha((unsigned char)*start) && *scan->at == '.')
        return refuse(scan, "a name cannot hold a dot",
                      "Text goes in double quotes, and Kafka's properties in a list: "
                      "properties = [ \"security.protocol=SSL\" ];");
    return true;
}

static bool scan_opening(struct scan *scan) {
    if (scan->depth == DEEPEST)
        return refuse(scan, "brackets are nested too deeply", "Look for ones that are never closed.");
    scan->open[scan->depth].bracket = *scan->at++;
    scan->open[scan->depth++].line = scan->line;
    return true;
}

static bool scan_closing(struct scan *scan) {
    char closing = *scan->at;
    int opening = closing == '}' ? '{' : closing == ']' ? '[' : '(';

    if (scan->depth == 0)
        return error_set(scan->error, ERROR_CONFIG, "this \"%c\" closes nothing", closing);
    scan->depth--;
    if (scan->open[scan->depth].bracket != opening)
        return error_set(scan->error, ERROR_CONFIG, "this \"%c\" does not close the \"%c\" of line %u",
                         closing, scan->open[scan->depth].bracket, scan->open[scan->depth].line);
    /* The bracket moves up to the last item, over any trailing comma: libconfig gives an item the line
     * of the token after it. */
    if (closing != '}' && (follows(scan, ',') || follows(scan, '"'))) {
        char *place = follows(scan, ',') ? scan->previous : scan->previous + 1;
        memmove(place + 1, place, (size_t)(scan->at - place));
        if (place[0] == ',')
            place[1] = ' ';
        place[0] = closing;
    }
    scan->at++;
    return true;
}

static bool scan_token(struct scan *scan) {
    unsigned char first = (unsigned char)*scan->at;

    if (first == '"')
        return scan_string(scan);
    if (strchr("{[(", first))
        return scan_opening(scan);
    if (strchr("}])", first))
        return scan_closing(scan);
    if (first == '@')
        return refuse(scan, "@include is not supported", "Put every setting in this one file.");
    if (first == '\'' || sees(scan, "\xe2\x80\x98") || sees(scan, "\xe2\x80\x9c") ||
        sees(scan, "\xe2\x80\x9d") || sees(scan, "\xe2\x80\x9e") || first == 0x93)
        return refuse(scan, "curly or single quotes cannot start a string",
                      "Use straight double quotes: \".");
    if (first >= 0x80)
        return refuse(scan, "there is a character that is not ASCII outside strings and comments",
                      "It may be invisible: type the line again.");
    if (iscntrl(first) && !isspace(first))
        return refuse(scan, "there is a control character outside strings and comments",
                      "It is invisible, and may be a terminal's colour code: type the line again.");
    if (isalnum(first))
        return scan_word(scan);
    scan->at++;
    return true;
}

static bool scan_text(struct scan *scan) {
    while (skip_space(scan)) {
        if (*scan->at == '\0') {
            if (scan->depth == 0)
                return true;
            scan->line = scan->open[scan->depth - 1].line;
            return error_set(scan->error, ERROR_CONFIG, "this \"%c\" is never closed",
                             scan->open[scan->depth - 1].bracket);
        }
        if (!scan_token(scan))
            return false;
        scan->previous = scan->at - 1;
    }
    return false;
}

bool syntax_parse(char *text, config_t *config, unsigned *line, struct error *error) {
    struct scan scan = {.at = text, .line = 1, .error = error};

    if (!scan_text(&scan)) {
        *line = scan.line;
        return false;
    }
    if (config_read_string(config, text))
        return true;
    *line = (unsigned)config_error_line(config);
    error_set(error, ERROR_CONFIG, "%s", config_error_text(config));
    if (strcmp(error->message, "syntax error") == 0)
        error_hint(error, "A setting is written name = \"value\"; a list of strings [ \"a\", \"b\" ], and a "
                          "list of groups ( { ... }, { ... } ).");
    return false;
}
