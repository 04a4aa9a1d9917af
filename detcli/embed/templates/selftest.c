/* @licence@ */
/* Runs the stored frames, and checks every bit of the detections against detcli's. Returns 0 if all are the same. */
#include <stdio.h>
#include <string.h>

#include "detector.h"

typedef struct {
    const char *id;
    int width, height;
    detector_tensor tensors[DETECTOR_TENSORS];
    int count;
    const uint32_t *words; /* each detection's fields in turn, then with masks a checksum of its pixels */
} stored_frame;

#include "selftest_frames.h"

#define FIELD_WORDS (sizeof(detector_detection) / sizeof(uint32_t))

static union {
    unsigned char bytes[DETECTOR_WORKSPACE_BYTES];
    double alignment;
} work;
static detector_detection found[DETECTOR_MAX_DETECTIONS];

static void print_word(uint32_t word, char kind) {
    float number;
    memcpy(&number, &word, sizeof number);
    if (kind == 'f') printf("%.9g (0x%08lx)", (double)number, (unsigned long)word);
    else printf("%ld", (long)(int32_t)word);
}

#if DETECTOR_MASKS
static unsigned char mask[LARGEST_MASK];

/* CRC-32 */
static uint32_t mask_checksum(const stored_frame *frame, const detector_detection *detection) {
    uint32_t sum = 0xffffffffu;
    long pixel;
    int bit;
    if (detector_draw_mask(frame->tensors, frame->width, frame->height, work.bytes, sizeof work, detection, mask, sizeof mask)) return 0;
    for (pixel = 0; pixel < (long)detection->mask_width * detection->mask_height; pixel++) {
        sum ^= mask[pixel];
        for (bit = 0; bit < 8; bit++) sum = sum >> 1 ^ (sum & 1) * 0xedb88320u;
    }
    return ~sum;
}
#endif

static int frame_agrees(const stored_frame *frame) {
    const detector_options options = DETECTOR_DEFAULT_OPTIONS;
    const int count =
        detector_detect(frame->tensors, &options, frame->width, frame->height, work.bytes, sizeof work, found, DETECTOR_MAX_DETECTIONS);
    const uint32_t *expected = frame->words;
    int index;
    if (count < 0) {
        printf("FAILED: frame %s: %s\n", frame->id, detector_error(count));
        return 0;
    }
    for (index = 0; index < count && index < frame->count; index++) {
        uint32_t words[FIELD_WORDS + 1];
        size_t word;
        memcpy(words, &found[index], sizeof found[index]);
        for (word = 0; word < FIELD_WORDS + DETECTOR_MASKS; word++, expected++) {
#if DETECTOR_MASKS
            if (word == FIELD_WORDS) words[word] = mask_checksum(frame, &found[index]);
#endif
            if (words[word] == *expected) continue;
            printf("FAILED: frame %s, detection %d: %s is ", frame->id, index, field_names[word]);
            print_word(words[word], field_kinds[word]);
            printf(" here, but ");
            print_word(*expected, field_kinds[word]);
            printf(" in detcli\n");
            return 0;
        }
    }
    if (count != frame->count) printf("FAILED: frame %s has %d detections here, but %d in detcli\n", frame->id, count, frame->count);
    return count == frame->count;
}

int main(void) {
    const int frame_count = (int)(sizeof frames / sizeof *frames);
    int frame, detections = 0;
    for (frame = 0; frame < frame_count; frame++) {
        if (!frame_agrees(&frames[frame])) return 1;
        detections += frames[frame].count;
    }
    printf("passed: %d detections in %d frames are the same as detcli's, bit for bit\n", detections, frame_count);
    return 0;
}
