/* A camera's program, around a made-up NPU driver. It lists the outputs in the model's order, and pads their lines. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "detector.h"

typedef struct {
    const char* name;
    size_t line_bytes, bytes;
    float scale;
    void* buffer;
} npu_output;

static npu_output outputs[] = {{"scores", 16, 4 * 16, 0.125f, NULL}, {"boxes", 32, 4 * 32, 0.25f, NULL}};
static double work[DETECTOR_WORKSPACE_BYTES / 8];

static void npu_run(void) {
    for (int i = 0; i < 2; i++) {
        FILE* file = fopen(outputs[i].name, "rb");
        outputs[i].buffer = malloc(outputs[i].bytes);
        if (!fread(outputs[i].buffer, outputs[i].bytes, 1, file)) exit(3);
        fclose(file);
    }
}

static void show(const detector_tensor tensors[], float score_threshold, float iou_threshold, int capacity) {
    const detector_options options = {.score_threshold = score_threshold, .iou_threshold = iou_threshold};
    detector_detection* found = malloc((size_t)capacity * sizeof *found);
    const int count = detector_detect(tensors, &options, 96, 32, work, sizeof work, found, capacity);
    printf("%d:", count);
    for (int i = 0; i < count; i++) printf(" %s %g to %g;", detector_label(found[i].class_id), (double)found[i].x1, (double)found[i].x2);
    puts("");
    free(found);
}

int main(void) {
    const float std[] = DETECTOR_INPUT_STD;
    detector_tensor tensors[DETECTOR_TENSORS], as_listed[DETECTOR_TENSORS];
    detector_rect rect;
    detector_place(96, 32, &rect);
    printf("%d classes, %d x %d / %g, photo at %d %d %d %d\n", DETECTOR_CLASSES, DETECTOR_INPUT_WIDTH, DETECTOR_INPUT_HEIGHT,
           (double)std[2], rect.x, rect.y, rect.width, rect.height);
    npu_run();
    for (int i = 0; i < DETECTOR_TENSORS; i++) {
        const detector_tensor_info* info = &detector_tensor_infos[i];
        const npu_output* output = &outputs[strcmp(outputs[0].name, info->name) != 0];
        if (info->type != DETECTOR_INT8 || info->byte_strides[0] != output->line_bytes || info->scale != output->scale) return 2;
        tensors[i] = (detector_tensor){output->buffer, output->bytes};
        as_listed[i] = (detector_tensor){outputs[i].buffer, outputs[i].bytes};
    }
    show(as_listed, 0.3f, 0.7f, 10);
    show(tensors, 0.3f, 0.7f, 10);
    show(tensors, 0.3f, 0.7f, 1);
    show(tensors, 0.8f, 0.7f, 10);
    show(tensors, 0.1f, 0.7f, 10);
    show(tensors, 0.3f, 0.6f, 10);
    for (int i = 0; i < 2; i++) free(outputs[i].buffer);
    return 0;
}
