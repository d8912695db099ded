#include "settings/nearest.h"

#include "base/memory.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

enum {
    COMPARED_BYTES = 64
};

/* The share, in thousandths, of both names that is not in their longest common subsequence. */
static size_t distance(const char *a, const char *b) {
    size_t a_size = strnlen(a, COMPARED_BYTES);
    size_t b_size = strnlen(b, COMPARED_BYTES);
    size_t common[COMPARED_BYTES + 1] = {0};

    for (size_t i = 0; i < a_size; i++) {
        size_t diagonal = 0;
        for (size_t j = 1; j <= b_size; j++) {
            size_t above = common[j];
            bool same = tolower((unsigned char)a[i]) == tolower((unsigned char)b[j - 1]);
            common[j] = same ? diagonal + 1 : GREATER(above, common[j - 1]);
            diagonal = above;
        }
    }
    return 1000 * (a_size + b_size - 2 * common[b_size]) / GREATER(a_size + b_size, 1);
}

void nearest_consider(struct nearest *nearest, const char *candidate) {
    size_t apart = distance(nearest->wanted, candidate);

    if (!nearest->name || apart < nearest->distance) {
        nearest->name = candidate;
        nearest->distance = apart;
    }
}
