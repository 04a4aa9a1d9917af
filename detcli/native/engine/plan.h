// The engine's interface: one flat, constant plan in, detections out. Each field is explained by its namesake in
// detcli/core. core/plan reads the declarations here to fill them in, so keep them to plain fields.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace detcli {

constexpr uint32_t no_limit = UINT32_MAX;

template <class T>
struct Span {
    const T* items;
    size_t count;
};

struct Region {
    size_t offset, count;  // bytes into the workspace, and items
};
template <class T>
struct Buffer {
    size_t offset, count;  // as in Region
};

struct Box {
    float x1, y1, x2, y2;
};

struct Rotated {
    float x, y, width, height, angle;
};

// Where the numbers are. Offsets and strides count elements.

enum class Stored : uint8_t { float32, float16, float64, uint8, int8, uint16, int16, int32, int64 };

struct Quantization {
    float scale, zero;  // a stored value q means (q - zero) * scale
};

struct Channel {
    size_t offset;
    Quantization quantization;
};

// For a head that strides and one scale cannot describe.
struct Packing {
    Span<Channel> channels;  // [anchors, columns]; empty if the head is not packed
    bool anchor_major;
    uint32_t width;
    size_t line_stride, cell_stride;
};

// Some rows of one role. They are [outer, inner], outer first.
struct Head {
    uint32_t array;
    Stored type;
    uint32_t first_row, rows, inner, columns;
    size_t array_size, offset, outer_stride, inner_stride, column_stride;
    Quantization quantization;
    Packing packing;
    Span<double> powers;   // for bins of 8 bits: exp of each byte's real value
    Span<float> sigmoids;  // for scores of 8 bits: the sigmoid of each
};

// The one array holds counts and rows, which are first unpacked into the workspace. The heads then lie there.
struct DetectionList {
    Stored type;
    uint32_t classes, most;
    Quantization quantization;
};

// One read of some class columns, in `passes` of `rows` each. It gives each row its largest value so far.
struct Sweep {
    uint32_t array;
    Stored type;
    bool planes;  // the rows are adjacent, and not the columns
    bool first;   // no earlier sweep covers these rows
    uint32_t passes, rows, columns;
    uint32_t lead;  // columns just before these, which only have to be finite
    size_t offset, pass_stride, stride;
    uint32_t first_row, pass_step, row_step;
    Quantization quantization;
};

// Floats that only have to be finite: `passes` of `runs` of `count` adjacent values.
struct Check {
    uint32_t array;
    Stored type;
    size_t offset, passes, pass_stride, runs, run_stride, count;
};

// Scores

enum class Activation : uint8_t { none, sigmoid, softmax, tanh, exp, square };
enum class Combine : uint8_t { product, geometric_mean, weighted };

struct Scoring {
    Activation activation;
    Combine combine;
    bool squash_objectness;
    float objectness_floor, objectness_weight, class_weight;
    int32_t background;                 // one of the background columns, or -1
    uint32_t first_class, class_count;  // the columns from the first class to the last
    uint32_t rows_of_a_class;           // where a row's place says its class; else 0
    int32_t class_offset;
    float class_id_slack;  // how far a quantised class id may be from a whole number
    float padding;         // -inf if there is none
};

// Boxes

enum class Formula : uint8_t { center_size, linear, corner, corner_size, yolo, distance, corners, centres, top_left };
enum class PointUnit : uint8_t { anchors, decoded, box };

struct PointCoder {
    uint32_t count, values;
    PointUnit unit;
    bool squash_visibility;
    float scale, offset, divisor[2], factor[2];
};

struct AngleCoder {
    bool squash, regularize;
    float offset, factor;
};

struct AnchorGrid {
    uint32_t rows, width, height, per_cell;
};

// One of a grid's four numbers along its axis: an anchor's value in the first cell plus a `step` for each cell. Those
// float32 bits are exact, or need a correction for each cell and anchor; or else every value is listed.
enum class Fit : uint8_t { exact, corrected, listed };

struct GridColumn {
    Fit fit;
    uint32_t first;  // of its values
    float step;
    uint32_t first_correction;
};

// Without grids, `values` has four numbers for each row, or four for all rows, or none if the formula does not use it.
struct AnchorTable {
    Span<float> values;
    Span<AnchorGrid> grids;
    Span<GridColumn> columns;  // four for each grid
    Span<int8_t> corrections;
    bool anchor_major;
};

struct Coder {
    Formula formula;
    Activation centre_activation, size_activation;
    bool y_first, by_axis, per_class, wide, scaled_distances;
    uint32_t bins;
    float scales[4], extra, max_log_size;
    AnchorTable point_anchors, references, factors;
    PointCoder points;
    AngleCoder angle;
};

// How to read the role `anchors`, which then stands for the coder's tables.
struct AnchorRows {
    bool y_first, centred, centre_from_corner, with_variances;
};

enum class Space : uint8_t { input_normalized, input_pixels, image_normalized, image_pixels };
enum class Resize : uint8_t { stretch, letterbox, letterbox_top_left };
enum class Rounding : uint8_t { none, nearest, padding, down, down_by_height };

struct Spaces {
    uint32_t input_size[2];
    Resize resize;
    Rounding rounding;
    Space decoded, nms, result;
    bool clip_for_nms, clip_to_last_pixel, clip_result;
};

struct Masking {
    uint32_t grid[2];
    bool in_photo, crop_first, truncate;
};

// Suppression

enum class Measure : uint8_t { plain, touching, signed_areas, diou, ios, ioc, ioe, probiou, polygon };
enum class Method : uint8_t { greedy, yolact, none, soft, matrix, weighted };

struct Overlap {
    Measure measure;
    bool sort_corners, nested_is_whole, nan_suppresses;
    bool at_most_iou;  // it never exceeds the plain IoU
    float extra, union_epsilon, beta;
};

struct Thresholds {
    double score, iou;
};

struct ClassRule {
    float floor;  // unless it `uses_threshold`
    uint32_t group;
    bool background, uses_threshold;
};

struct Level {
    uint32_t first_row, rows, width, height;
};

struct Selection {
    Method method;
    Thresholds thresholds;  // the config's. A call may give others
    Span<ClassRule> rules;  // of the first columns
    ClassRule other_rule;   // of each other column, whose group is 0 if `together`, or else its own
    float least_floor;
    bool inclusive, wide_limit;
    bool together, best_only, class_first, drop_flipped, gaussian;
    uint32_t offered;  // columns whose floor is finite
    uint32_t max_detections, class_cap, top_k, max_candidates, level_top_k, classes_per_box;
    bool level_top_k_of_anchors, local_peaks, anchor_major;
    Span<Level> levels;
    float eta, sigma, post_threshold;
    uint32_t first_width;  // how many rows the first band of scores should have
};

// The workspace. records.h has its types.

struct Candidate;
struct ClassState;
struct Entry;
struct Waiting;
struct Turned;
struct Tap;

struct Workspace {
    size_t bytes;
    Buffer<float> unpacked;     // a detection list's count and rows
    Buffer<float> bounds;       // one for each row
    Buffer<float> values;       // one row's scores or box codes
    Buffer<float> points;       // one row's keypoints
    Buffer<uint32_t> columns;   // those that have a candidate in some adjacent rows
    Buffer<Candidate> band;     // the candidates that are visited next
    Buffer<Candidate> spare;    // for sorting a band, and for rows' maxima
    Buffer<Candidate> best;     // one row's best classes
    Buffer<Candidate> cuts;     // the first candidate that level_top_k drops from each level
    Buffer<uint32_t> counters;  // a power of two, and one more
    Buffer<ClassState> classes;
    Buffer<Box> decoded;  // a power of two: the boxes of recent rows
    Buffer<uint8_t> decoded_rows;
    Buffer<Entry> entries;  // the candidates that a method holds on to, and one more
    Buffer<Turned> turned;
    Buffer<Waiting> heap;
    Buffer<uint32_t> order, near;
    Buffer<double> sums;
    Buffer<uint32_t> pool;  // the index of boxes: `list_words` for its lists, and the rest for its grids
    size_t list_words;
    Buffer<float> weights, logits, fine_lines, strip_lines;  // for masks
    Buffer<Tap> fine_taps, strip_taps;
};

struct Plan {
    uint32_t rows, score_columns;
    uint32_t types;  // a bit for each type of Stored that the tensors have
    bool packed;     // some head is
    Span<Head> boxes, sizes, scores, objectness, keypoints, class_ids, angle, mask_coefficients, anchors, batch_index, count, prototypes;
    DetectionList detection_list;
    Span<Sweep> sweeps;
    Span<Check> checks;
    Span<Head> counted;  // with a count or a batch index: the floats whose real rows have to be finite
    Scoring scoring;
    Coder coder;
    AnchorRows anchor_rows;
    Spaces spaces;
    Masking masking;
    Overlap overlap;
    Selection selection;
    Workspace workspace;
};

// What comes out

enum class Status : uint8_t { ok, not_finite, bad_class_id, bad_count, overflow, workspace_full };

struct Photo {
    double width, height;  // 0 x 0 if it is not known
};

struct Window {
    int32_t left, top, right, bottom;  // the last two are one past the last pixel
};

struct Detection {
    Box box;
    float score;
    int32_t class_id;
    uint32_t anchor;
    const float* keypoints;  // lasts until the next detection
    Rotated rotated;
    Box mask_box;  // in the mask's pixels
    Window window;
};

// Takes the detections one by one, best first. If the status is then not ok, they mean nothing.
struct Sink {
    void (*take)(void* context, const Detection& detection);
    void* context;
};

}  // namespace detcli
