/* driver.c as it was written for the header of detcli 0.2.0. It must build and run unchanged, so do not edit it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "detector.h"

static FILE *frames, *results;

static void* read_bytes(size_t count) {
    void* bytes = malloc(count);
    if (fread(bytes, 1, count, frames) != count) exit(3);
    return bytes;
}

int main(void) {
    void* work = malloc(DETECTOR_WORKSPACE_BYTES);
    detector_detection* found = (detector_detection*)malloc(DETECTOR_MAX_DETECTIONS * sizeof *found);
    int32_t head[2 + DETECTOR_TENSORS]; /* the photo's size, and each tensor's bytes */
    frames = fopen("frames.bin", "rb");
    results = fopen("found.bin", "wb");
    while (fread(head, sizeof head, 1, frames)) {
        const void* tensors[DETECTOR_TENSORS];
        int32_t count;
        for (int i = 0; i < DETECTOR_TENSORS; i++) tensors[i] = read_bytes((size_t)head[2 + i]);
        memset(work, 0xa5, DETECTOR_WORKSPACE_BYTES);
        count = detector_run(tensors, head[0], head[1], work, DETECTOR_WORKSPACE_BYTES, found, DETECTOR_MAX_DETECTIONS);
        fwrite(&count, sizeof count, 1, results);
        if (count > 0) fwrite(found, sizeof *found, (size_t)count, results);
#if DETECTOR_MASKS
        for (int i = 0; i < count; i++) {
            const size_t bytes = (size_t)found[i].mask_width * (size_t)found[i].mask_height;
            unsigned char* mask = (unsigned char*)malloc(bytes);
            memset(work, 0x5a, DETECTOR_WORKSPACE_BYTES);
            if (detector_mask(tensors, head[0], head[1], work, DETECTOR_WORKSPACE_BYTES, &found[i], mask, bytes)) exit(4);
            fwrite(mask, 1, bytes, results);
            free(mask);
        }
#endif
        for (int i = 0; i < DETECTOR_TENSORS; i++) free((void*)tensors[i]);
    }
    free(work);
    free(found);
    return fclose(results);
}
