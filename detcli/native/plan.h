// What the engine works from. Each struct mirrors its namesake in detcli/core, which explains the fields.
#pragma once

#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "stored.h"

namespace detcli {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr size_t no_limit = std::numeric_limits<size_t>::max();

using Arrays = const void* const*;  // one frame's data
using Four = std::array<float, 4>;

// A tensor is not finite, a class id is not one, or a box overflows. The NumPy engine words the message.
struct BadFrame {};

struct Box {
    float x1, y1, x2, y2;

    bool finite() const { return (x1 - x1) + (y1 - y1) + (x2 - x2) + (y2 - y2) == 0; }
};

struct Head {
    size_t array = 0;
    Stored type = Stored::float32;
    size_t offset = 0;
    size_t outer = 1, inner = 0, channels = 0;
    size_t outer_stride = 0, inner_stride = 0, channel_stride = 1;
    Quantization quantization;
    size_t first_row = 0, first_column = 0;  // of this head within its role
    size_t lead = 0;                         // adjacent columns before it, which only have to be finite

    size_t rows() const { return outer * inner; }
    size_t item_size() const {
        return with_type(type, [](auto item) { return sizeof item; });
    }
    const char* at(Arrays arrays, size_t element) const {
        return static_cast<const char*>(arrays[array]) + (offset + element) * item_size();
    }
    const char* row(Arrays arrays, size_t row_of_role) const {
        const uint32_t own = uint32_t(row_of_role - first_row), across = uint32_t(inner);
        return at(arrays, outer == 1 ? own * inner_stride : own / across * outer_stride + own % across * inner_stride);
    }
};

struct Role {
    std::vector<Head> heads;

    explicit operator bool() const { return !heads.empty(); }

    // Writes the real values of `count` columns of a row.
    void read(Arrays arrays, size_t row, size_t column, size_t count, float* out) const {
        const Head* head = heads.data();
        while (row >= head->first_row + head->rows()) head++;
        const char* data = head->row(arrays, row);
        const size_t stride = head->channel_stride;
        const Quantization quantization = head->quantization;
        with_type(head->type, [&](auto item) {
            for (size_t i = 0; i < count; i++) {
                out[i] = dequantize(widen(load<decltype(item)>(data, (column + i) * stride)), quantization);
            }
        });
    }
    float read(Arrays arrays, size_t row, size_t column = 0) const {
        float value;
        read(arrays, row, column, 1, &value);
        return value;
    }
};

struct Scoring {
    enum Activation { none, sigmoid, softmax } activation = none;
    bool squash_objectness = false, geometric_mean = false;
    float objectness_floor = -infinity;
    ptrdiff_t background = -1;  // one of the background columns
    int64_t class_offset = 0;
};

struct Coder {
    enum Formula { center_size, linear, corner, corner_size, yolo, distance, corners, centres } formula = corners;
    bool y_first = false, per_class = false, wide = false, squared = false, squash = false;
    std::vector<Four> anchors, references, factors;
    Four scales = {1, 1, 1, 1};
    float extra = 0, max_log_size = infinity;
    size_t bins = 1;
    size_t points = 0, point_values = 2;
    float point_scale = 1, point_offset = 0;
    bool squash_visibility = false;

    size_t point_width() const { return points * point_values; }
};

struct Overlap {
    enum Formula { plain, touching, signed_areas, diou, ios, ioc, ioe } formula = plain;
    bool sort_corners = false, nan_suppresses = false;
    float extra = 0, union_epsilon = 0, beta = 1;
};

struct Selection {
    enum Method { regular, fast, soft, matrix, weighted, none } method = regular;
    Overlap overlap;
    std::vector<float> floors;
    std::vector<uint32_t> groups;
    float lowest_floor = 0;
    size_t offered = 0;  // columns whose floor is finite
    bool best_only = false, class_first = false, drop_flipped = false, gaussian = false;
    size_t max_detections = no_limit, class_cap = no_limit, top_k = no_limit, max_candidates = no_limit;
    size_t classes_per_box = 1;
    float limit = 0, eta = 1, sigma = 1, post_threshold = 0;
};

struct Plan {
    std::vector<size_t> array_bytes;
    size_t rows = 0, score_columns = 0;
    Role boxes, scores, objectness, keypoints, class_ids;
    std::vector<Head> classes;  // the scores less the background, by row and then by column
    std::vector<Head> others;   // every other float value, which only has to be finite
    Scoring scoring;
    Coder coder;
    Selection selection;
};

struct Transform {
    std::array<float, 2> offset = {0, 0}, divisor = {1, 1}, factor = {1, 1}, limit = {infinity, infinity};
    bool clips = false;

    float move(float value, int axis) const { return (value - offset[axis]) / divisor[axis] * factor[axis]; }
    float clamp(float value, int axis) const {
        return !clips || !std::isfinite(value) ? value : value < 0 ? 0 : value > limit[axis] ? limit[axis] : value;
    }
    Box operator()(const Box& box) const {
        const auto place = [&](float value, int axis) { return clamp(move(value, axis), axis); };
        return {place(box.x1, 0), place(box.y1, 1), place(box.x2, 0), place(box.y2, 1)};
    }
};

struct Route {
    Transform to_nms, to_output;
};

// Both round once, as core/arrays.py does.
inline float exp32(float value) { return float(std::exp(double(value))); }
inline float sigmoid32(float value) { return float(1 / (1 + std::exp(-double(value)))); }

}  // namespace detcli
