/* Post-processing as vendors' demos write it: threshold the integers, decode, qsort, and greedy NMS in each class.
   It is written for one model, whose numbers are constants in model.h, and it computes in float only. Unlike most demos,
   it decodes a row once for all its classes, and NMS stops when it has enough. */
#include <math.h>
#include <stdlib.h>

#include "detector.h"
#include "model.h"

typedef detector_detection Candidate;

static Candidate candidates[1 << 16]; /* enough for the frames that are measured */

#if defined(SSD)

/* Out of line, or GCC spends twice the instructions on each score in the loop below. */
__attribute__((noinline)) static void add(Candidate* next, const uint8_t* codes, int row, int class_id, int score) {
    if (next > candidates && next[-1].anchor == row) {
        *next = next[-1];
    } else {
        const float* anchor = anchors[row]; /* cx, cy, w, h */
        const float y = (float)(codes[0] - BOX_ZERO) * BOX_SCALE / 10 * anchor[3] + anchor[1];
        const float x = (float)(codes[1] - BOX_ZERO) * BOX_SCALE / 10 * anchor[2] + anchor[0];
        const float h = expf((float)(codes[2] - BOX_ZERO) * BOX_SCALE / 5) * anchor[3] / 2;
        const float w = expf((float)(codes[3] - BOX_ZERO) * BOX_SCALE / 5) * anchor[2] / 2;
        *next = (Candidate){x - w, y - h, x + w, y + h, 0, 0, row};
    }
    next->score = (float)score * SCORE_SCALE;
    next->class_id = class_id;
}

static int find_candidates(const void* const tensors[]) {
    const uint8_t *codes = tensors[0], *scores = tensors[1];
    const int floor = (int)ceilf(SCORE_THRESHOLD / SCORE_SCALE);
    Candidate* next = candidates;
    for (int row = 0; row < ROWS; row++, codes += 4, scores += CLASSES + 1) {
        for (const uint8_t* score = scores + 1; score <= scores + CLASSES; score++) {
            if (*score >= floor) add(next++, codes, row, (int)(score - scores) - 1, *score);
        }
    }
    return (int)(next - candidates);
}

#else

#define BINS 16

static float mean_bin(const int8_t* logits, int step) {
    float total = 0, weighted = 0;
    for (int bin = 0; bin < BINS; bin++) {
        const float power = expf((float)(logits[bin * step] - ZERO) * SCALE);
        total += power;
        weighted += power * (float)bin;
    }
    return weighted / total;
}

static int find_candidates(const void* const tensors[]) {
    const int floor = (int)ceilf(logf(SCORE_THRESHOLD / (1 - SCORE_THRESHOLD)) / SCALE) + ZERO;
    int count = 0, first_row = 0;
    for (int level = 0; level < 3; level++) {
        const int grid = SIDE / (8 << level), cells = grid * grid, step = CHANNELS_FIRST ? cells : 1;
        const int box_step = CHANNELS_FIRST ? 1 : 4 * BINS + !SPLIT * CLASSES;
        const int score_step = CHANNELS_FIRST ? 1 : CLASSES + !SPLIT * 4 * BINS;
        const int8_t *boxes = tensors[level], *scores = SPLIT ? tensors[3 + level] : boxes + 4 * BINS * step;
        for (int cell = 0; cell < cells; cell++) {
            const int8_t *logits = scores + cell * score_step, *bins = boxes + cell * box_step;
            int best = floor - 1, best_class = -1;
            for (int class_id = 0; class_id < CLASSES; class_id++) {
                if (logits[class_id * step] > best) {
                    best = logits[class_id * step];
                    best_class = class_id;
                }
            }
            if (best_class < 0) continue;
            const float x = (float)(cell % grid) + 0.5f, y = (float)(cell / grid) + 0.5f, unit = 1 / (float)grid;
            candidates[count++] = (Candidate){
                (x - mean_bin(bins, step)) * unit,
                (y - mean_bin(bins + BINS * step, step)) * unit,
                (x + mean_bin(bins + 2 * BINS * step, step)) * unit,
                (y + mean_bin(bins + 3 * BINS * step, step)) * unit,
                1 / (1 + expf((float)(ZERO - best) * SCALE)),
                best_class,
                first_row + cell,
            };
        }
        first_row += cells;
    }
    return count;
}

#endif

/* Equal scores go in the framework's order, so that the results can be compared. */
static int better_first(const void* left, const void* right) {
    const Candidate *a = left, *b = right;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    return CLASS_FIRST && a->class_id != b->class_id ? a->class_id - b->class_id : a->anchor - b->anchor;
}

static int overlap_too_much(const Candidate* a, const Candidate* b) {
    const float w = (a->x2 < b->x2 ? a->x2 : b->x2) - (a->x1 > b->x1 ? a->x1 : b->x1);
    const float h = (a->y2 < b->y2 ? a->y2 : b->y2) - (a->y1 > b->y1 ? a->y1 : b->y1);
    if (w <= 0 || h <= 0) return 0;
    return w * h / ((a->x2 - a->x1) * (a->y2 - a->y1) + (b->x2 - b->x1) * (b->y2 - b->y1) - w * h) > IOU_THRESHOLD;
}

/* Coordinates are fractions of the network's input. */
int detector_run(const void* const tensors[], int photo_width, int photo_height, void* work, size_t work_bytes, detector_detection* found,
                 int capacity) {
    const int count = find_candidates(tensors);
    int kept = 0;
    (void)photo_width, (void)photo_height, (void)work, (void)work_bytes;
    qsort(candidates, (size_t)count, sizeof *candidates, better_first);
    for (const Candidate* next = candidates; next < candidates + count && kept < capacity; next++) {
        int at = 0;
        while (at < kept && !(found[at].class_id == next->class_id && overlap_too_much(&found[at], next))) at++;
        if (at == kept) found[kept++] = *next;
    }
    return kept;
}
