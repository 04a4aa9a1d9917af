/* @licence@ */
/* A detector's post-processing: one frame's tensors in, detections out. It uses no heap, and no memory but yours. */
#ifndef DETECTOR_H
#define DETECTOR_H

#include <stddef.h>
#include <stdint.h>

/* The network's input. detector_place says where a photo goes in it. */
@input@
/* The network takes (pixel - mean) / std, for pixels from 0 to 255. PAD is the pixel around the photo. Each has three
   values, in the order of the input's channels. A compiled model often does this scaling itself. */
@scaling@

/* The tensors, in the order in which `tensors` must list them. It may not be the order of the model's outputs.
@tensor_lines@
*/
@tensors@

/* The results. CLASSES is 0 if the model gives class ids and the config has no labels. */
@results@

/* A workspace is aligned to 16, and keeps nothing between calls. Threads need one each. */
#define DETECTOR_WORKSPACE_BYTES @workspace_bytes@

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    DETECTOR_FLOAT32, DETECTOR_FLOAT16, DETECTOR_FLOAT64, DETECTOR_UINT8, DETECTOR_INT8, DETECTOR_UINT16, DETECTOR_INT16,
    DETECTOR_INT32, DETECTOR_INT64
} detector_type;

/* What a tensor must be. Check this against your driver once, when the model is loaded. */
typedef struct {
    const char *name; /* "" if the config gives none */
    int index;        /* among the model's outputs, or -1 if the config gives none */
    detector_type type;
    const char *layout;
    int rank;
    size_t shape[DETECTOR_MAX_RANK], byte_strides[DETECTOR_MAX_RANK], byte_offset;
    size_t bytes, min_bytes; /* they differ by the padding after the last value, which a buffer may lack */
    float scale;             /* a stored value q means (q - zero_point) * scale */
    int32_t zero_point;
    int channels; /* above 0 if each channel has its own scale and zero point; the two above are then 0 */
    const float *channel_scales;
    const int32_t *channel_zero_points;
} detector_tensor_info;

@channel_tables@static const detector_tensor_info detector_tensor_infos[DETECTOR_TENSORS] = {
@tensor_infos@
};

/* One of a frame's tensors. It is read where it lies, and need not be aligned. */
typedef struct {
    const void *data;
    size_t bytes;
} detector_tensor;

/* These replace nms.score_threshold and nms.iou_threshold for one call, with the same result as in the config.
   A class in nms.class_thresholds keeps its own. Start from the defaults, which are the config's. */
typedef struct {
    float score_threshold;
    float iou_threshold; /* from 0 to 1 */
} detector_options;

#define DETECTOR_DEFAULT_OPTIONS @default_options@

typedef struct {
    int x, y, width, height;
} detector_rect;

/* Coordinates are @coordinates@. */
typedef struct {
    float x1, y1, x2, y2;
    float score;
    int32_t class_id;
    int32_t anchor; /* the row of the tensors that it came from */
#if DETECTOR_KEYPOINTS
    float keypoints[DETECTOR_KEYPOINTS][DETECTOR_KEYPOINT_VALUES]; /* x, y and perhaps visibility */
#endif
#if DETECTOR_ROTATED
    float rotated[5]; /* cx, cy, w, h, radians; x1 to y2 are the upright box around it */
#endif
#if DETECTOR_MASKS
    int32_t mask_x, mask_y, mask_width, mask_height; /* the window of the mask, in pixels; outside it none is set */
    float mask_box[4];                               /* the box that the mask is cropped to */
#endif
} detector_detection;

enum {
    DETECTOR_NOT_FINITE = -1,
    DETECTOR_BAD_CLASS_ID = -2,
    DETECTOR_BAD_COUNT = -3,
    DETECTOR_OVERFLOW = -4,
    DETECTOR_TOO_MANY_CANDIDATES = -5,
    DETECTOR_OUTPUT_TOO_SMALL = -6,
    DETECTOR_BAD_WORKSPACE = -7,
    DETECTOR_BAD_ARGUMENT = -8,
    DETECTOR_CHANGED_ARITHMETIC = -9,
    DETECTOR_BAD_TENSOR_SIZE = -10,
    DETECTOR_BAD_THRESHOLD = -11
};

/* Writes the pixels of the input that a photo must be resized to; fill the others with DETECTOR_INPUT_PAD.
   Returns 0 or a negative status. */
int detector_place(int photo_width, int photo_height, detector_rect *rect);

/* Writes the best detections that fit in `found`, best first, and returns how many; or returns a negative status.
   `options` may be NULL. With a photo size of 0 x 0, coordinates are fractions of the network's input. */
int detector_detect(const detector_tensor tensors[], const detector_options *options, int photo_width, int photo_height,
                    void *work, size_t work_bytes, detector_detection *found, int capacity);

/* The short form. It has the default options, cannot check the tensors' sizes, and fails unless all detections fit. */
int detector_run(const void *const tensors[], int photo_width, int photo_height, void *work, size_t work_bytes,
                 detector_detection *found, int capacity);

#if DETECTOR_MASKS
/* Writes one detection's mask: mask_height rows of mask_width bytes, each 0 or 1. Returns 0 or a negative status.
   Pass the same tensors and photo size as to detector_detect. */
int detector_draw_mask(const detector_tensor tensors[], int photo_width, int photo_height, void *work, size_t work_bytes,
                       const detector_detection *detection, unsigned char *mask, size_t mask_bytes);

/* The short form, for the tensors of detector_run. */
int detector_mask(const void *const tensors[], int photo_width, int photo_height, void *work, size_t work_bytes,
                  const detector_detection *detection, unsigned char *mask, size_t mask_bytes);
#endif

/* Says what a negative status means, and what to change. */
const char *detector_error(int status);

/* Returns a class's name in UTF-8, or "" if it has none. */
const char *detector_label(int class_id);

#ifdef __cplusplus
}
#endif

#endif
