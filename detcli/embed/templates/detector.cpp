// @licence@
// detcli's engine and this detector's plan. To change a setting other than a threshold, change the config and run `detcli embed` again.
#include "detector.h"

// The plan is a constant, so the compiler drops each part of the engine that it does not use. It would warn of those.
#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wdiv-by-zero"
#endif
#if defined(__clang__)
#pragma clang diagnostic ignored "-Wconstant-logical-operand"
#endif

@include basics.h@

namespace detcli {
namespace {

@plan@

}  // namespace
}  // namespace detcli

#define DETCLI_FIXED_PLAN fixed_plan

@include engine.h@

namespace detcli {
namespace {

// Each name ends with a zero byte. The last one is empty, and stands for every class that has none.
constexpr int label_origin = @label_origin@;
constexpr char label_text[] = @label_text@;
constexpr @label_type@ label_starts[] = @label_starts@;

// Each result differs if the compiler fuses a multiply and an add, reorders a sum, or multiplies in place of dividing.
bool arithmetic_is_changed() {
    const volatile float near_one = 1 + 0x1p-13f, square = 1 + 0x1p-12f, five = 5;
    return near_one * near_one - square != 0 || near_one + 0x1p20f - 0x1p20f != 1 || five / 3 > 0x1.aaaaaap0f;
}

int check_arguments(const void* const tensors[], int photo_width, int photo_height, void* work, size_t work_bytes) {
    if (!work || work_bytes < DETECTOR_WORKSPACE_BYTES || uintptr_t(work) % 8) return DETECTOR_BAD_WORKSPACE;
    if (!tensors || photo_width < 0 || photo_height < 0 || !photo_width != !photo_height) return DETECTOR_BAD_ARGUMENT;
    if (!photo_width && fixed_plan.spaces.decoded == Space::image_pixels) return DETECTOR_BAD_ARGUMENT;
    for (int i = 0; i < DETECTOR_TENSORS; i++) {
        if (!tensors[i]) return DETECTOR_BAD_ARGUMENT;
    }
    return arithmetic_is_changed() ? DETECTOR_CHANGED_ARITHMETIC : 0;
}

// The least and the most bytes of each tensor.
constexpr size_t tensor_sizes[DETECTOR_TENSORS][2] = @tensor_sizes@;

int check_sizes(const detector_tensor tensors[], const void* arrays[]) {
    if (!tensors) return DETECTOR_BAD_ARGUMENT;
    for (int i = 0; i < DETECTOR_TENSORS; i++) {
        if (tensors[i].bytes < tensor_sizes[i][0] || tensors[i].bytes > tensor_sizes[i][1]) return DETECTOR_BAD_TENSOR_SIZE;
        arrays[i] = tensors[i].data;
    }
    return 0;
}

// Some frameworks compare overlaps with a threshold of 64 bits. For those, 0.6f must mean 0.6, as it does in a config.
double iou_as_written(float threshold) {
    const Selection& selection = fixed_plan.selection;
    if (!selection.wide_limit) return double(threshold);
    if (threshold == float(selection.thresholds.iou)) return selection.thresholds.iou;
    const double decimal = int32_t(double(threshold) * 1e7 + 0.5) / 1e7;
    return float(decimal) == threshold ? decimal : double(threshold);
}

// Returns the size that a photo is resized to. The steps are those of `resized_box` in core/geometry/resize.py.
detector_rect letterboxed(double width, double height) {
    const Spaces& spaces = fixed_plan.spaces;
    const double outer_width = spaces.input_size[0], outer_height = spaces.input_size[1];
    const double ratio = smaller(outer_width / width, outer_height / height), aspect = height / width;
    double across = width * ratio, down = height * ratio;
    if (spaces.rounding == Rounding::down) {
        const bool is_tall = outer_height / height < outer_width / width;
        across = is_tall ? width * outer_height / height : outer_width;
        down = is_tall ? outer_height : height * outer_width / width;
    } else if (spaces.rounding == Rounding::down_by_height) {
        const bool is_tall = aspect > outer_height / outer_width;
        across = is_tall ? outer_height / aspect : outer_width;
        down = is_tall ? outer_height : outer_width * aspect;
    } else if (spaces.resize == Resize::letterbox || spaces.rounding != Rounding::none) {
        across = rint(across);
        down = rint(down);
    }
    return {0, 0, larger(int(across), 1), larger(int(down), 1)};
}

struct Output {
    detector_detection* found;
    int capacity, count;
};

void take(void* context, const Detection& given) {
    Output& output = *static_cast<Output*>(context);
    if (output.count++ >= output.capacity) return;
    detector_detection& found = output.found[output.count - 1];
    found.x1 = given.box.x1;
    found.y1 = given.box.y1;
    found.x2 = given.box.x2;
    found.y2 = given.box.y2;
    found.score = given.score;
    found.class_id = given.class_id;
    found.anchor = int32_t(given.anchor);
#if DETECTOR_KEYPOINTS
    memcpy(found.keypoints, given.keypoints, sizeof found.keypoints);
#endif
#if DETECTOR_ROTATED
    store(found.rotated, given.rotated);
#endif
#if DETECTOR_MASKS
    found.mask_x = given.window.left;
    found.mask_y = given.window.top;
    found.mask_width = given.window.right - given.window.left;
    found.mask_height = given.window.bottom - given.window.top;
    store(found.mask_box, given.mask_box);
#endif
}

// Returns how many detections there are, of which `capacity` at most are written; or a status.
int find_all(const void* const arrays[], Thresholds thresholds, int photo_width, int photo_height, void* work, size_t work_bytes,
             detector_detection* found, int capacity) {
    if (const int fault = check_arguments(arrays, photo_width, photo_height, work, work_bytes)) return fault;
    if (!found || capacity < 0) return DETECTOR_BAD_ARGUMENT;
    Output output = {found, capacity, 0};
    const Status status = detect({arrays, work}, thresholds, {double(photo_width), double(photo_height)}, {take, &output});
    return status == Status::ok ? output.count : -int(status);
}

}  // namespace
}  // namespace detcli

int detector_place(int photo_width, int photo_height, detector_rect* rect) {
    using namespace detcli;
    if (!rect || photo_width < 1 || photo_height < 1) return DETECTOR_BAD_ARGUMENT;
    *rect = {0, 0, DETECTOR_INPUT_WIDTH, DETECTOR_INPUT_HEIGHT};
    if (fixed_plan.spaces.resize != Resize::stretch) *rect = letterboxed(photo_width, photo_height);
    if (fixed_plan.spaces.resize == Resize::letterbox) {
        rect->x = (DETECTOR_INPUT_WIDTH - rect->width) / 2;
        rect->y = (DETECTOR_INPUT_HEIGHT - rect->height) / 2;
    }
    return 0;
}

int detector_detect(const detector_tensor tensors[], const detector_options* options, int photo_width, int photo_height, void* work,
                    size_t work_bytes, detector_detection* found, int capacity) {
    using namespace detcli;
    const void* arrays[DETECTOR_TENSORS];
    if (const int fault = check_sizes(tensors, arrays)) return fault;
    Thresholds thresholds = fixed_plan.selection.thresholds;
    if (options) {
        const float score = options->score_threshold, iou = options->iou_threshold;
        if (!(fabsf(score) <= 1e38f && iou >= 0 && iou <= 1)) return DETECTOR_BAD_THRESHOLD;
        thresholds = {double(score), iou_as_written(iou)};
    }
    const int count = find_all(arrays, thresholds, photo_width, photo_height, work, work_bytes, found, capacity);
    return count < 0 ? count : smaller(count, capacity);
}

int detector_run(const void* const tensors[], int photo_width, int photo_height, void* work, size_t work_bytes,
                 detector_detection* found, int capacity) {
    using namespace detcli;
    const int count = find_all(tensors, fixed_plan.selection.thresholds, photo_width, photo_height, work, work_bytes, found, capacity);
    return count >= 0 && count > capacity ? DETECTOR_OUTPUT_TOO_SMALL : count;
}

#if DETECTOR_MASKS
int detector_draw_mask(const detector_tensor tensors[], int photo_width, int photo_height, void* work, size_t work_bytes,
                       const detector_detection* detection, unsigned char* mask, size_t mask_bytes) {
    const void* arrays[DETECTOR_TENSORS];
    if (const int fault = detcli::check_sizes(tensors, arrays)) return fault;
    return detector_mask(arrays, photo_width, photo_height, work, work_bytes, detection, mask, mask_bytes);
}

int detector_mask(const void* const tensors[], int photo_width, int photo_height, void* work, size_t work_bytes,
                  const detector_detection* detection, unsigned char* mask, size_t mask_bytes) {
    using namespace detcli;
    if (const int fault = check_arguments(tensors, photo_width, photo_height, work, work_bytes)) return fault;
    if (!detection || !mask || uint32_t(detection->anchor) >= fixed_plan.rows) return DETECTOR_BAD_ARGUMENT;
    Masks masks({tensors, work}, {double(photo_width), double(photo_height)});
    const Box box = load<Box>(detection->mask_box);
    if (!is_finite(box)) return DETECTOR_BAD_ARGUMENT;
    if (area_of(masks.window_of(box)) > mask_bytes) return DETECTOR_OUTPUT_TOO_SMALL;
    masks.draw(uint32_t(detection->anchor), box, mask);
    return 0;
}
#endif

const char* detector_error(int status) {
    switch (status) {
        case DETECTOR_NOT_FINITE: return "a tensor holds NaN or infinity; check the tensors' order and types";
        case DETECTOR_BAD_CLASS_ID: return "a class id is not a whole number from 0 to 99,999; check the tensors' order and types";
        case DETECTOR_BAD_COUNT: return "the count of rows is not a whole number that fits the tensors; check their order and types";
        case DETECTOR_OVERFLOW: return "a box decodes to infinity; check the tensors' order, and decode and quantization in the config";
        case DETECTOR_TOO_MANY_CANDIDATES:
            return "the frame has more candidates than the workspace holds; set nms.max_candidates or nms.top_k, and run "
                   "detcli embed again, or raise the score threshold";
        case DETECTOR_OUTPUT_TOO_SMALL: return "the output is too small; it needs room for DETECTOR_MAX_DETECTIONS, or for a mask's window";
        case DETECTOR_BAD_WORKSPACE: return "the workspace must have DETECTOR_WORKSPACE_BYTES and be aligned to 16";
        case DETECTOR_BAD_ARGUMENT: return "a pointer is null, or a size or a detection is not valid";
        case DETECTOR_CHANGED_ARITHMETIC: return "the compiler fused or reordered arithmetic, which changes the results; compile with -ffp-contract=off -fno-fast-math";
        case DETECTOR_BAD_TENSOR_SIZE: return "a tensor has the wrong size; check the tensors' order, types and padding against the header";
        case DETECTOR_BAD_THRESHOLD: return "score_threshold must be finite, and iou_threshold from 0 to 1";
        default: return status < 0 ? "unknown status" : "no error";
    }
}

const char* detector_label(int class_id) {
    using namespace detcli;
    constexpr uint32_t count = sizeof label_starts / sizeof *label_starts - 1;
    return label_text + label_starts[smaller(uint32_t(class_id) - uint32_t(label_origin), count)];
}
