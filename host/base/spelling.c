/* Edit distance, ignoring case, in which swapping two neighbours is one edit. */
#include "base/spelling.h"

#include <ctype.h>

enum { SPELLING_BYTES_MAX = 63, SPELLING_EDITS_MAX = 3 };

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

static size_t spelling_distance(struct slice a, struct slice b)
{
    unsigned char edits[SPELLING_BYTES_MAX + 1][SPELLING_BYTES_MAX + 1];
    for (size_t i = 0; i <= a.size; i++) {
        for (size_t j = 0; j <= b.size; j++) {
            size_t best = i + j;
            if (i > 0 && j > 0) {
                best = smaller(edits[i - 1][j], edits[i][j - 1]) + 1;
                best = smaller(best, (size_t)edits[i - 1][j - 1] +
                                         !same_letter(a.data[i - 1], b.data[j - 1]));
            }
            if (i > 1 && j > 1 && same_letter(a.data[i - 1], b.data[j - 2]) &&
                same_letter(a.data[i - 2], b.data[j - 1])) {
                best = smaller(best, (size_t)edits[i - 2][j - 2] + 1);
            }
            edits[i][j] = (unsigned char)best;
        }
    }
    return edits[a.size][b.size];
}

void spelling_consider(struct spelling *spelling, struct slice candidate)
{
    struct slice word = spelling->word;
    if (word.size > SPELLING_BYTES_MAX || candidate.size > SPELLING_BYTES_MAX) {
        return;
    }
    size_t distance = spelling_distance(word, candidate);
    bool near = distance <= smaller(word.size / 3, SPELLING_EDITS_MAX) ||
                (word.size >= 3 && slice_starts_with(candidate, word));
    if (near && (spelling->best.data == NULL || distance < spelling->distance)) {
        spelling->best = candidate;
        spelling->distance = distance;
    }
}
