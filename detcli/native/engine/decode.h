// One row's codes into a box and keypoints, with the arithmetic of core/decode/codes.py step for step.
#pragma once

#include "anchor_table.h"
#include "bins.h"
#include "frame.h"
#include "route.h"

namespace detcli {
namespace {

struct Decoder : Frame {
    // `column` matters where each class has a box of its own.
    Box box_of(uint32_t row, uint32_t column) const {
        float codes[4];
        const Anchor anchor = anchor_of(row);
        read_codes(row, column, anchor, codes);
        const Ends x = decode_axis(anchor, 0, codes[0], codes[2]), y = decode_axis(anchor, 1, codes[1], codes[3]);
        return {x.low, y.low, x.high, y.high};
    }

    // Distances run along the turned box's own axes; any other box turns on its centre.
    Rotated rotated_of(uint32_t row) const {
        const Coder& coder = plan.coder;
        const float code = read(plan.angle, row);
        const float angle = ((coder.angle.squash ? sigmoid32(code) : code) + coder.angle.offset) * coder.angle.factor;
        if (coder.formula != Formula::centres && coder.formula != Formula::distance) {
            const Box box = box_of(row, 0);
            return {(box.x1 + box.x2) / 2, (box.y1 + box.y2) / 2, box.x2 - box.x1, box.y2 - box.y1, angle};
        }
        float codes[4];
        const Anchor given = anchor_of(row);
        read_codes(row, 0, given, codes);
        if (coder.formula == Formula::centres) return {codes[0], codes[1], codes[2], codes[3], angle};
        const float* anchor = given.reference;
        const float u = (codes[2] - codes[0]) / 2, v = (codes[3] - codes[1]) / 2, cos = cos32(angle), sin = sin32(angle);
        const float x = unfused(u * cos) - unfused(v * sin), y = unfused(u * sin) + unfused(v * cos);
        return {x * anchor[2] + anchor[0], y * anchor[3] + anchor[1], (codes[0] + codes[2]) * anchor[2], (codes[1] + codes[3]) * anchor[3],
                angle};
    }

    // Writes the row's keypoints, with x and y moved by `transform`.
    void keypoints_of(uint32_t row, const Transform& transform, float* points) const {
        const Coder& coder = plan.coder;
        const PointCoder& rule = coder.points;
        read(plan.keypoints, row, 0, rule.count * rule.values, points);
        const Box box = rule.unit == PointUnit::box ? box_of(row, 0) : Box{};
        const Anchor anchor = anchor_of(row, true);
        for (float* point = points; point < points + rule.count * rule.values; point += rule.values) {
            if (coder.y_first) swap(point[0], point[1]);
            for (int axis = 0; axis < 2; axis++) {
                float value = point[axis] * rule.scale + rule.offset;
                if (rule.unit == PointUnit::box) {
                    value = axis ? value * (box.y2 - box.y1) + box.y1 : value * (box.x2 - box.x1) + box.x1;
                } else if (rule.unit == PointUnit::decoded) {
                    value = value / rule.divisor[axis] * rule.factor[axis];
                } else {
                    if (coder.formula != Formula::yolo) value = value / coder.scales[axis] * anchor.factors[axis];
                    value = value * anchor.reference[axis + 2] + anchor.reference[axis];
                }
                point[axis] = transform.moved(value, axis);
            }
            if (rule.values > 2 && rule.squash_visibility) point[2] = sigmoid32(point[2]);
        }
    }

private:
    struct Ends {
        float low, high;
    };

    // A row's four numbers from each of the coder's tables, or from the tensor that holds the anchors.
    struct Anchor {
        float reference[4], factors[4];
    };

    DETCLI_INLINE Anchor anchor_of(uint32_t row, bool for_keypoints = false) const {
        const Coder& coder = plan.coder;
        Anchor anchor = {};
        if (plan.anchor_rows.with_variances) read(plan.anchors, row, 4, 4, anchor.factors);
        else read_table(coder.factors, row, anchor.factors);
        const bool centred = for_keypoints || (coder.formula != Formula::corner && coder.formula != Formula::corner_size);
        if (plan.anchors.count) read_anchor(row, centred, anchor.reference);
        else read_table(for_keypoints ? coder.point_anchors : coder.references, row, anchor.reference);
        return anchor;
    }

    // Writes the anchor that a tensor holds, x first, as its centre and size or as its corners.
    void read_anchor(uint32_t row, bool centred, float* out) const {
        const AnchorRows& form = plan.anchor_rows;
        read(plan.anchors, row, 0, 4, out);
        if (form.y_first) swap_axes(out);
        for (int axis = 0; axis < 2 && form.centred != centred; axis++) {
            const float first = out[axis], second = out[axis + 2], size = second - first + plan.coder.extra;
            const Ends corners = around(first, second / 2, 0);
            out[axis] = !centred ? corners.low : form.centre_from_corner ? first + size / 2 : (first + second) / 2;
            out[axis + 2] = centred ? size : corners.high;
        }
    }

    static DETCLI_INLINE void swap_axes(float* box) {
        swap(box[0], box[1]);
        swap(box[2], box[3]);
    }

    // Writes one code for each side or size, x first.
    DETCLI_INLINE void read_codes(uint32_t row, uint32_t column, const Anchor& anchor, float* codes) const {
        const Coder& coder = plan.coder;
        const uint32_t first = coder.per_class ? column * 4 * coder.bins : 0;
        const Head& head = head_of(plan.boxes, row);
        if (coder.bins > 1) {
            expected_bins(head, row, first, codes);
        } else {
            read(head, row, first, plan.sizes.count ? 2 : 4, codes);
            if (plan.sizes.count) read(plan.sizes, row, 0, 2, codes + 2);
        }
        if (coder.by_axis) swap(codes[1], codes[2]);
        if (coder.y_first) swap_axes(codes);
        if (!coder.scaled_distances) return;
        four_times([&](size_t side) DETCLI_INLINED { codes[side] = codes[side] / coder.scales[side] * anchor.factors[side]; });
    }

    DETCLI_INLINE void expected_bins(const Head& head, uint32_t row, uint32_t first, float* codes) const {
        if (!head.powers.count || !expected_from_table(head, row, first, codes)) expected_from_exp(head, row, first, codes);
    }

    void expected_from_exp(const Head& head, uint32_t row, uint32_t first, float* codes) const {
        const uint32_t bins = plan.coder.bins;
        float* logits = at(plan.workspace.values);
        read(head, row, first, 4 * bins, logits);
        if (quick_means(logits, bins, codes)) return;
        for (uint32_t side = 0; side < 4; side++, logits += bins) {
            float largest = logits[0];
            for (uint32_t bin = 1; bin < bins; bin++) largest = larger(largest, logits[bin]);
            double total = 0, weighted = 0;
            for (uint32_t bin = 0; bin < bins; bin++) {
                const double power = exp(double(logits[bin]) - double(largest));
                total += power;
                weighted += power * bin;
            }
            codes[side] = float(weighted / total);
        }
    }

    // The largest logit cancels out of the mean, so bytes need only a table. That moves the mean by some 1e-15 of itself;
    // false if so little could change the float32 that it rounds to.
    DETCLI_INLINE bool expected_from_table(const Head& head, uint32_t row, uint32_t first, float* codes) const {
        const uint32_t bins = plan.coder.bins;
        const Row<uint8_t> bytes = row_of<uint8_t>(head, row);
        const double* powers = head.powers.items;
        double total[4] = {}, weighted[4] = {};
        const auto add_up = [&](auto byte_of) {
            for (size_t bin = bins; bin--;) {
                four_times([&](size_t side) DETCLI_INLINED {
                    weighted[side] += total[side];
                    total[side] += powers[byte_of(side, bin)];
                });
            }
        };
        const uint8_t* start = bytes.data + first * bytes.stride;
        const uint8_t* sides[] = {start, start + bins * bytes.stride, start + 2 * bins * bytes.stride, start + 3 * bins * bytes.stride};
        if (bytes.channels) add_up([&](size_t side, size_t bin) { return bytes.stored(first + side * bins + bin); });
        else add_up([&](size_t side, size_t bin) { return sides[side][bin * bytes.stride]; });
        bool safe = true;
        for (uint32_t side = 0; side < 4; side++) safe &= round_surely(weighted[side] / total[side], 1e-13, codes[side]);
        return safe;
    }

    static Ends around(float centre, float half, float extra) { return {centre - half, centre + half - extra}; }

    // Each formula treats x (axis 0) and y (axis 1) alike: `near` is the axis's first code and `far` its second.
    DETCLI_INLINE Ends decode_axis(const Anchor& anchor, int axis, float near, float far) const {
        const Coder& coder = plan.coder;
        if (coder.formula == Formula::corners) return {near, far};
        if (coder.formula == Formula::centres) return around(near, far / 2, 0);
        if (coder.formula == Formula::top_left) return {near, near + far};
        const float* reference = anchor.reference + axis;
        if (coder.formula == Formula::distance) return {reference[0] - near * reference[2], reference[0] + far * reference[2]};
        const float* factors = anchor.factors + axis;
        if (coder.formula == Formula::yolo) return from_cell(reference, factors, near, far);
        if (coder.wide) return from_offsets<double>(reference, factors, coder.scales + axis, near, far);
        return from_offsets<float>(reference, factors, coder.scales + axis, near, far);
    }

    template <class Real>
    Ends from_offsets(const float* reference, const float* factors, const float* scales, float near, float far) const {
        const Coder& coder = plan.coder;
        const Real first = Real(reference[0]), second = Real(reference[2]), size = Real(reference[2] - reference[0]);
        const Real shift = Real(near) / Real(scales[0]) * Real(factors[0]);
        Real growth = Real(far) / Real(scales[2]) * Real(factors[2]);
        if (coder.formula == Formula::corner) return {float(first + shift), float(second + growth)};
        if (coder.formula == Formula::corner_size) return {float(first + shift * size), float(second + growth * size)};
        if (coder.formula == Formula::center_size) growth = Real(exp(double(smaller(Real(coder.max_log_size), growth))));
        return around(float(shift * second + first), float(growth * second / 2), coder.extra);
    }

    static DETCLI_INLINE float activated(float code, Activation activation) {
        if (activation == Activation::sigmoid) return sigmoid32(code);
        if (activation == Activation::exp) return exp32(code);
        return activation == Activation::tanh ? tanh32(code) : code;
    }

    Ends from_cell(const float* reference, const float* factors, float near, float far) const {
        const Coder& coder = plan.coder;
        const float centre = (activated(near, coder.centre_activation) * factors[2] + reference[0]) * factors[0];
        float growth = activated(far, coder.size_activation);
        if (coder.size_activation == Activation::square) {
            const float root = (coder.centre_activation == Activation::none ? far : sigmoid32(far)) * 2;
            growth = root * root;
        }
        return around(centre, growth * reference[2] / 2, coder.extra);
    }
};

}  // namespace
}  // namespace detcli
