#include "decode.h"

#include <algorithm>

namespace detcli {
namespace {

struct Span {
    float low, high;
};

float expected_bin(const float* logits, size_t bins) {
    const double largest = *std::max_element(logits, logits + bins);
    double total = 0, weighted = 0;
    for (size_t bin = 0; bin < bins; bin++) {
        const double power = std::exp(logits[bin] - largest);
        total += power;
        weighted += power * double(bin);
    }
    return float(weighted / total);
}

Span around(float centre, float half, float extra) { return {centre - half, centre + half - extra}; }

// Each formula treats x (axis 0) and y (axis 1) alike: `near` is the axis's first code and `far` its second.
template <class Real>
Span from_offsets(const Coder& coder, uint32_t row, int axis, float near, float far) {
    const float first = coder.references[row][axis], second = coder.references[row][axis + 2];
    const Real shift = Real(near) / coder.scales[axis] * coder.factors[row][axis];
    Real growth = Real(far) / coder.scales[axis + 2] * coder.factors[row][axis + 2];
    if (coder.formula == Coder::corner) return {float(first + shift), float(second + growth)};
    if (coder.formula == Coder::corner_size) {
        return {float(first + shift * (second - first)), float(second + growth * (second - first))};
    }
    if (coder.formula == Coder::center_size) growth = Real(std::exp(double(std::min(growth, Real(coder.max_log_size)))));
    return around(float(shift * second + first), float(growth * second / 2), coder.extra);
}

Span from_cell(const Coder& coder, uint32_t row, int axis, float near, float far) {
    const Four &reference = coder.references[row], &factors = coder.factors[row];
    const auto squashed = [&](float code) { return coder.squash ? sigmoid32(code) : code; };
    const float centre = (squashed(near) * factors[axis + 2] + reference[axis]) * factors[axis];
    const float root = coder.squared ? squashed(far) * 2 : 0;
    return around(centre, (coder.squared ? root * root : exp32(far)) * reference[axis + 2] / 2, coder.extra);
}

Span decode_axis(const Coder& coder, uint32_t row, int axis, float near, float far) {
    switch (coder.formula) {
        case Coder::corners: return {near, far};
        case Coder::centres: return around(near, far / 2, 0);
        case Coder::yolo: return from_cell(coder, row, axis, near, far);
        case Coder::distance: {
            const float point = coder.references[row][axis], unit = coder.references[row][axis + 2];
            return {point - near * unit, point + far * unit};
        }
        default: return (coder.wide ? from_offsets<double> : from_offsets<float>)(coder, row, axis, near, far);
    }
}

}  // namespace

Box decode_box(const Plan& plan, Arrays arrays, uint32_t row, uint32_t column, std::vector<float>& scratch) {
    const Coder& coder = plan.coder;
    const size_t width = 4 * coder.bins;
    scratch.resize(width);
    float* codes = scratch.data();
    plan.boxes.read(arrays, row, coder.per_class ? column * width : 0, width, codes);
    if (coder.bins > 1) {
        for (size_t side = 0; side < 4; side++) codes[side] = expected_bin(codes + side * coder.bins, coder.bins);
    }
    const int x_at = coder.y_first, y_at = !coder.y_first;
    const Span x = decode_axis(coder, row, 0, codes[x_at], codes[x_at + 2]);
    const Span y = decode_axis(coder, row, 1, codes[y_at], codes[y_at + 2]);
    return {x.low, y.low, x.high, y.high};
}

void decode_keypoints(const Plan& plan, Arrays arrays, uint32_t row, const Transform& transform, float* points) {
    const Coder& coder = plan.coder;
    plan.keypoints.read(arrays, row, 0, coder.point_width(), points);
    for (float* point = points; point < points + coder.point_width(); point += coder.point_values) {
        if (coder.y_first) std::swap(point[0], point[1]);
        for (int axis = 0; axis < 2; axis++) {
            float value = point[axis] * coder.point_scale + coder.point_offset;
            if (!coder.anchors.empty()) {
                if (coder.formula != Coder::yolo) value = value / coder.scales[axis] * coder.factors[row][axis];
                value = value * coder.anchors[row][axis + 2] + coder.anchors[row][axis];
            }
            point[axis] = transform.move(value, axis);
        }
        if (coder.point_values > 2 && coder.squash_visibility) point[2] = sigmoid32(point[2]);
    }
}

}  // namespace detcli
