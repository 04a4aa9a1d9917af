/* Runs a detector on the frames in frames.bin, and writes what it finds to found.bin.
   Each buffer is on the heap and has exactly its stated size, so that AddressSanitizer sees an overrun. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "detector.h"

static FILE *frames, *results;

/* A buffer with padding ends with its last value. */
static detector_tensor read_tensor(const detector_tensor_info* info, int32_t stored) {
    void* data = malloc(info->min_bytes);
    if (fread(data, 1, info->min_bytes, frames) != info->min_bytes || fseek(frames, stored - (long)info->min_bytes, SEEK_CUR)) exit(3);
    return (detector_tensor){data, info->min_bytes};
}

/* For photos of many sizes: the size, and where the photo goes. */
static void write_places(void) {
    FILE* places = fopen("places.bin", "wb");
    for (int i = 0; i < 900; i++) {
        const int size[] = {1 + i % 30 * (i % 30) * 5, 1 + i / 30 * (i / 30) * 3};
        detector_rect rect;
        if (detector_place(size[0], size[1], &rect)) exit(5);
        fwrite(size, sizeof size, 1, places);
        fwrite(&rect, sizeof rect, 1, places);
    }
    fclose(places);
}

int main(void) {
    void* work = malloc(DETECTOR_WORKSPACE_BYTES);
    detector_detection* found = (detector_detection*)malloc(DETECTOR_MAX_DETECTIONS * sizeof *found);
    int32_t head[3 + DETECTOR_TENSORS]; /* the photo's size, each tensor's bytes, and whether options follow */
    write_places();
    frames = fopen("frames.bin", "rb");
    results = fopen("found.bin", "wb");
    while (fread(head, sizeof head, 1, frames)) {
        detector_tensor tensors[DETECTOR_TENSORS];
        detector_options options = DETECTOR_DEFAULT_OPTIONS;
        int32_t count;
        if (head[2 + DETECTOR_TENSORS] && !fread(&options, sizeof options, 1, frames)) exit(3);
        for (int i = 0; i < DETECTOR_TENSORS; i++) tensors[i] = read_tensor(&detector_tensor_infos[i], head[2 + i]);
        memset(work, 0xa5, DETECTOR_WORKSPACE_BYTES);
        count = detector_detect(tensors, &options, head[0], head[1], work, DETECTOR_WORKSPACE_BYTES, found, DETECTOR_MAX_DETECTIONS);
        fwrite(&count, sizeof count, 1, results);
        if (count > 0) fwrite(found, sizeof *found, (size_t)count, results);
#if DETECTOR_MASKS
        for (int i = 0; i < count; i++) {
            const size_t bytes = (size_t)found[i].mask_width * (size_t)found[i].mask_height;
            unsigned char* mask = (unsigned char*)malloc(bytes);
            memset(work, 0x5a, DETECTOR_WORKSPACE_BYTES);
            if (detector_draw_mask(tensors, head[0], head[1], work, DETECTOR_WORKSPACE_BYTES, &found[i], mask, bytes)) exit(4);
            fwrite(mask, 1, bytes, results);
            free(mask);
        }
#endif
        for (int i = 0; i < DETECTOR_TENSORS; i++) free((void*)tensors[i].data);
    }
    free(work);
    free(found);
    return fclose(results);
}
