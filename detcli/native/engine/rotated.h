// Rotated boxes, with the arithmetic of core/geometry/rotated.py and core/geometry/rotated_overlap.py step for step.
#pragma once

#include "overlap.h"
#include "route.h"

namespace detcli {
namespace {

inline bool is_finite(const Rotated& box) { return is_finite(Box{box.x, box.y, box.width, box.height}) && is_finite(box.angle); }

inline Turned turned(const Rotated& box) { return {box, cos32(box.angle), sin32(box.angle)}; }

inline Box hull_of(const Turned& turned) {
    const auto ends = [](float centre, float along, float across, float& low, float& high) {
        const float front = centre + along, back = centre - along;
        low = smaller(smaller(front + across, front - across), smaller(back - across, back + across));
        high = larger(larger(front + across, front - across), larger(back - across, back + across));
    };
    const float half_width = turned.box.width / 2, half_height = turned.box.height / 2;
    Box hull;
    ends(turned.box.x, unfused(half_width * turned.cos), unfused(half_height * -turned.sin), hull.x1, hull.x2);
    ends(turned.box.y, unfused(half_width * turned.sin), unfused(half_height * turned.cos), hull.y1, hull.y2);
    return hull;
}

inline Rotated regularized(Rotated box) {
    constexpr float half_turn = 3.14159265358979323846f;
    const auto modulo = [&](float turn) {
        const float rest = fmodf(box.angle, turn);
        return rest < 0 ? rest + turn : rest;
    };
    if (modulo(half_turn) >= half_turn / 2) swap(box.width, box.height);
    box.angle = modulo(half_turn / 2);
    return box;
}

inline Rotated unstretched(const Rotated& box, const Transform& transform) {
    const auto length = [](float x, float y) { return sqrtf(x * x + y * y); };
    const float cos = cos32(box.angle), sin = sin32(box.angle), x = cos / transform.divisor[0], y = sin / transform.divisor[1];
    return {transform.moved(box.x, 0), transform.moved(box.y, 1), box.width * length(x, y),
            box.height * length(sin / transform.divisor[0], cos / transform.divisor[1]), float(atan2(double(y), double(x)))};
}

// The matrix [[a, c], [c, b]] of a box's Gaussian.
struct Covariance {
    float a, b, c, determinant;

    explicit Covariance(const Turned& turned) {
        const float p = turned.box.width * turned.box.width / 12, q = turned.box.height * turned.box.height / 12;
        const float x = turned.cos, y = turned.sin;
        a = p * (x * x) + q * (y * y);
        b = p * (y * y) + q * (x * x);
        c = (p - q) * x * y;
        determinant = a * b - c * c;
        if (determinant < 0) determinant = 0;
    }
};

inline float probiou(const Turned& first, const Turned& second) {
    constexpr float epsilon = 1e-7f;
    const Covariance one(first), two(second);
    const float a = one.a + two.a, b = one.b + two.b, c = one.c + two.c, determinant = a * b - c * c;
    const float dx = first.box.x - second.box.x, dy = first.box.y - second.box.y;
    const float apart = (a * (dy * dy) + b * (dx * dx)) / (determinant + epsilon) * 0.25f;
    const float skew = c * dx * dy / (determinant + epsilon) * 0.5f;
    const float shape = float(log(double(determinant / (4 * sqrtf(one.determinant * two.determinant) + epsilon) + epsilon))) * 0.5f;
    const float bhattacharyya = larger(epsilon, smaller(100.0f, apart - skew + shape));  // a NaN stays one
    return 1 - sqrtf(1 - exp32(-bhattacharyya) + epsilon);
}

// A rectangle in the axes of another, `frame`, which there is upright around the origin.
class Seen {
public:
    bool apart, inside;

    Seen(const Turned& box, const Turned& frame) : right_(fabs(double(frame.box.width)) / 2), top_(fabs(double(frame.box.height)) / 2) {
        const double dx = double(box.box.x) - double(frame.box.x), dy = double(box.box.y) - double(frame.box.y);
        const double cos = double(frame.cos), sin = double(frame.sin), own_cos = double(box.cos), own_sin = double(box.sin);
        x_ = unfused(dx * cos) + unfused(dy * sin);
        y_ = unfused(dy * cos) - unfused(dx * sin);
        const double turn_cos = own_cos * cos + own_sin * sin, turn_sin = own_sin * cos - own_cos * sin;  // exact products
        const double half_width = fabs(double(box.box.width)) / 2, half_height = fabs(double(box.box.height)) / 2;
        along_[0] = half_width * turn_cos;
        along_[1] = half_width * turn_sin;
        across_[0] = -half_height * turn_sin;
        across_[1] = half_height * turn_cos;
        const double reach_x = fabs(along_[0]) + fabs(across_[0]), reach_y = fabs(along_[1]) + fabs(across_[1]);
        apart = fabs(x_) - reach_x >= right_ || fabs(y_) - reach_y >= top_;
        inside = fabs(x_) + reach_x < right_ && fabs(y_) + reach_y < top_;
    }

    // Adds up the signed area under each edge, with the edge clamped into the frame.
    double shared_area() const {
        double total = 0, x0 = x_ - along_[0] + across_[0], y0 = y_ - along_[1] + across_[1];
        for (int corner = 0; corner < 4; corner++) {
            const double u = corner < 2 ? 1 : -1, v = corner % 3 ? -1 : 1;
            const double x1 = x_ + u * along_[0] + v * across_[0], y1 = y_ + u * along_[1] + v * across_[1];
            total += under(x0, y0, x1, y1);
            x0 = x1;
            y0 = y1;
        }
        return fabs(total);
    }

private:
    static double clamp(double value, double low, double high) { return larger(low, smaller(high, value)); }

    double under(double x0, double y0, double x1, double y1) const {
        const double start = clamp(x0, -right_, right_), end = clamp(x1, -right_, right_);
        if (start == end) return 0;
        const double slope = (y1 - y0) / (x1 - x0), first = y0 + (start - x0) * slope, last = y0 + (end - x0) * slope;
        const double low = smaller(first, last), high = larger(first, last);
        const double below = high > low ? clamp((-top_ - low) / (high - low), 0, 1) : 0;
        const double above = high > low ? clamp((high - top_) / (high - low), 0, 1) : 0;
        const double middle = (clamp(low, -top_, top_) + clamp(high, -top_, top_)) / 2;
        return (end - start) * ((above - below) * top_ + (1 - above - below) * middle);
    }

    double right_, top_, x_, y_, along_[2], across_[2];
};

inline float polygon(const Turned& a, const Turned& b, bool nested_is_whole) {
    const Seen seen(b, a), back(a, b);
    if (nested_is_whole && (seen.inside || back.inside)) return 1;
    const double area_a = fabs(double(a.box.width) * double(a.box.height)), area_b = fabs(double(b.box.width) * double(b.box.height));
    if (seen.apart || back.apart || area_a == 0 || area_b == 0) return 0;
    const double shared = seen.shared_area();
    return float(smaller(1.0, shared / (area_a + area_b - shared)));
}

DETCLI_INLINE float overlap_of(const Overlap& overlap, const Turned& a, const Turned& b) {
    return overlap.measure == Measure::probiou ? probiou(a, b) : polygon(a, b, overlap.nested_is_whole);
}

// A ProbIoU above `least` needs centres within so many standard deviations of both boxes.
inline float probiou_deviations(double least) {
    const double bhattacharyya = -log(larger(1 - (1 - least) * (1 - least) - 1e-6, 1e-8));
    return 2 * sqrtf(float(1.05 * bhattacharyya + 0.01));
}

// Returns the box as the index takes it: two boxes overlap enough to matter only if these meet.
DETCLI_INLINE Box reach_of(const Overlap& overlap, const Turned& turned, float deviations) {
    const Rotated& box = turned.box;
    float x = (fabsf(box.width * turned.cos) + fabsf(box.height * turned.sin)) / 2;
    float y = (fabsf(box.width * turned.sin) + fabsf(box.height * turned.cos)) / 2;
    if (overlap.measure == Measure::probiou) {
        // ProbIoU's epsilon, or rounding, can outweigh any distance where a box is tiny, huge or very thin.
        const Covariance spread(turned);
        if (!(spread.determinant > 1e-3f * larger(1.0f, spread.a * spread.b) && spread.determinant < 1e15f)) return everywhere;
        x = deviations * sqrtf(spread.a);
        y = deviations * sqrtf(spread.b);
    }
    const float margin = 1e-5f * (x + y + fabsf(box.x) + fabsf(box.y));
    const Box reach = {box.x - x - margin, box.y - y - margin, box.x + x + margin, box.y + y + margin};
    return is_finite(reach) ? reach : everywhere;
}

}  // namespace
}  // namespace detcli
