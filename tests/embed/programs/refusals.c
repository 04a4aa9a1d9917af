/* Calls a detector wrongly in each way, and prints the status and its message. It is C and C++. */
#include <stdio.h>

#include "detector.h"

static double work[DETECTOR_WORKSPACE_BYTES / 8 + 1];
static float boxes[DETECTOR_TENSOR_0_BYTES / 4], scores[DETECTOR_TENSOR_1_BYTES / 4];
static detector_detection found[DETECTOR_MAX_DETECTIONS];

static void show(const char* what, int status) { printf("%s|%d|%s\n", what, status < 0 ? status : 0, detector_error(status)); }

int main(void) {
    const void *tensors[] = {boxes, scores}, *one_missing[] = {boxes, NULL};
    const size_t bytes = DETECTOR_WORKSPACE_BYTES;
    const int most = DETECTOR_MAX_DETECTIONS;
    show("right", detector_run(tensors, 64, 48, work, bytes, found, most));
    show("small output", detector_run(tensors, 64, 48, work, bytes, found + most - 1, 1));
    show("small workspace", detector_run(tensors, 64, 48, work, bytes - 1, found, most));
    show("odd workspace", detector_run(tensors, 64, 48, (char*)work + 4, bytes, found, most));
    show("no workspace", detector_run(tensors, 64, 48, NULL, bytes, found, most));
    show("no tensors", detector_run(NULL, 64, 48, work, bytes, found, most));
    show("no scores", detector_run(one_missing, 64, 48, work, bytes, found, most));
    show("no output", detector_run(tensors, 64, 48, work, bytes, NULL, most));
    show("no height", detector_run(tensors, 64, 0, work, bytes, found, most));
    show("negative size", detector_run(tensors, -64, -48, work, bytes, found, most));
    for (int status = -10; status < 0; status++) puts(detector_error(status));
    return 0;
}
