/* Calls a detector wrongly in each way, and prints the status and its message. It is C and C++. */
#include <math.h>
#include <stdio.h>

#include "detector.h"

static double work[DETECTOR_WORKSPACE_BYTES / 8 + 1];
static float boxes[DETECTOR_TENSOR_0_BYTES / 4], scores[DETECTOR_TENSOR_1_BYTES / 4];
static detector_detection found[DETECTOR_MAX_DETECTIONS];

static void show(const char* what, int status) { printf("%s|%d|%s\n", what, status < 0 ? status : 0, detector_error(status)); }

int main(void) {
    const void *tensors[] = {boxes, scores}, *one_missing[] = {boxes, NULL};
    const detector_tensor sized[] = {{boxes, sizeof boxes}, {scores, sizeof scores}}, swapped[] = {sized[1], sized[0]};
    const detector_tensor longer[] = {sized[0], {boxes, sizeof scores + 1}};
    const detector_options usual = DETECTOR_DEFAULT_OPTIONS, bad[] = {{NAN, 0.5f}, {INFINITY, 0.5f}, {0.5f, 45}, {0.5f, -0.1f}};
    detector_rect rect;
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
    show("sized", detector_detect(sized, &usual, 64, 48, work, bytes, found, most));
    show("no options", detector_detect(sized, NULL, 64, 48, work, bytes, found, most));
    show("other order", detector_detect(swapped, &usual, 64, 48, work, bytes, found, most));
    show("longer tensor", detector_detect(longer, &usual, 64, 48, work, bytes, found, most));
    show("no sized tensors", detector_detect(NULL, &usual, 64, 48, work, bytes, found, most));
    show("NaN score", detector_detect(sized, &bad[0], 64, 48, work, bytes, found, most));
    show("infinite score", detector_detect(sized, &bad[1], 64, 48, work, bytes, found, most));
    show("IoU in percent", detector_detect(sized, &bad[2], 64, 48, work, bytes, found, most));
    show("negative IoU", detector_detect(sized, &bad[3], 64, 48, work, bytes, found, most));
    show("no photo to place", detector_place(0, 0, &rect));
    for (int status = -12; status < 0; status++) puts(detector_error(status));
    return 0;
}
