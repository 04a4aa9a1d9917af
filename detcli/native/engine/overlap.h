// The overlap of two finite, upright boxes, with the arithmetic of core/geometry/overlap.py step for step.
#pragma once

#include "basics.h"

namespace detcli {
namespace {

constexpr Box everywhere = {-infinity, -infinity, infinity, infinity};

DETCLI_INLINE Box in_order(const Box& box) {
    return {smaller(box.x1, box.x2), smaller(box.y1, box.y2), larger(box.x1, box.x2), larger(box.y1, box.y2)};
}

DETCLI_INLINE bool is_flipped(const Box& box) { return box.x2 < box.x1 || box.y2 < box.y1; }

DETCLI_INLINE float area_of(const Box& box, float extra) { return (box.x2 - box.x1 + extra) * (box.y2 - box.y1 + extra); }

inline double signed_area(const Box& box) { return (double(box.x2) - double(box.x1)) * (double(box.y2) - double(box.y1)); }

inline float signed_overlap(const Box& a, const Box& b) {
    const double width = double(smaller(a.x2, b.x2)) - double(larger(a.x1, b.x1));
    const double height = double(smaller(a.y2, b.y2)) - double(larger(a.y1, b.y1));
    const double shared = width > 0 && height > 0 ? width * height : 0, areas = signed_area(a) + signed_area(b);
    return 1 - float(areas <= DBL_EPSILON ? 0 : 1 - shared / (areas - shared));
}

DETCLI_INLINE float plain_overlap(const Overlap& overlap, const Box& a, const Box& b) {
    const float width = smaller(a.x2, b.x2) - larger(a.x1, b.x1) + overlap.extra;
    const float height = smaller(a.y2, b.y2) - larger(a.y1, b.y1) + overlap.extra, shared = width * height;
    return width > 0 && height > 0 ? shared / (area_of(a, overlap.extra) + area_of(b, overlap.extra) - shared + overlap.union_epsilon) : 0;
}

DETCLI_INLINE float overlap_of(const Overlap& overlap, Box a, Box b) {  // a is kept, b is the candidate
    if (overlap.sort_corners) {
        a = in_order(a);
        b = in_order(b);
    }
    if (overlap.measure == Measure::plain) return plain_overlap(overlap, a, b);
    if (overlap.measure == Measure::signed_areas) return signed_overlap(a, b);
    const float width = smaller(a.x2, b.x2) - larger(a.x1, b.x1) + overlap.extra;
    const float height = smaller(a.y2, b.y2) - larger(a.y1, b.y1) + overlap.extra;
    const bool touching = overlap.measure == Measure::touching;
    const bool meet = touching ? b.x1 <= a.x2 && a.x1 <= b.x2 && b.y1 <= a.y2 && a.y1 <= b.y2 : width > 0 && height > 0;
    if (!meet) return 0;  // DIoU is negative here, which nothing tells from 0
    const float shared = width * height;
    const float area_a = touching && is_flipped(a) ? 0 : area_of(a, overlap.extra);
    const float area_b = touching && is_flipped(b) ? 0 : area_of(b, overlap.extra);
    const float iou = shared / (area_a + area_b - shared + overlap.union_epsilon);
    if (touching) return iou;
    if (overlap.measure == Measure::ios) return shared / smaller(area_a, area_b);
    if (overlap.measure == Measure::ioc) return shared / area_b;
    const float hull_width = larger(a.x2, b.x2) - smaller(a.x1, b.x1), hull_height = larger(a.y2, b.y2) - smaller(a.y1, b.y1);
    if (overlap.measure == Measure::ioe) return shared / (hull_width * hull_height);
    const float diagonal = hull_width * hull_width + hull_height * hull_height;
    const float dx = (a.x1 + a.x2) / 2 - (b.x1 + b.x2) / 2, dy = (a.y1 + a.y2) / 2 - (b.y1 + b.y2) / 2;
    return diagonal == 0 ? iou : iou - float(pow(double((dx * dx + dy * dy) / diagonal), double(overlap.beta)));
}

// Returns the box as the index takes it: two boxes overlap only if these meet.
DETCLI_INLINE Box reach_of(const Overlap& overlap, const Box& box) {
    if (overlap.at_most_iou && !overlap.sort_corners) return box;
    return overlap.measure == Measure::signed_areas && signed_area(box) <= DBL_EPSILON ? everywhere : in_order(box);
}

}  // namespace
}  // namespace detcli
