// The overlap of two finite boxes, with the arithmetic of core/overlap.py step for step.
#pragma once

#include <algorithm>

#include "plan.h"

namespace detcli {

inline Box in_order(const Box& box) {
    return {std::min(box.x1, box.x2), std::min(box.y1, box.y2), std::max(box.x1, box.x2), std::max(box.y1, box.y2)};
}

// Returns the box as `overlap_of` takes it.
inline Box measured(const Overlap& overlap, const Box& box) { return overlap.sort_corners ? in_order(box) : box; }

inline bool is_flipped(const Box& box) { return box.x2 < box.x1 || box.y2 < box.y1; }

inline float area_of(const Box& box, float extra) { return (box.x2 - box.x1 + extra) * (box.y2 - box.y1 + extra); }

inline float signed_overlap(const Box& a, const Box& b) {
    const double width = double(std::min(a.x2, b.x2)) - std::max(a.x1, b.x1);
    const double height = double(std::min(a.y2, b.y2)) - std::max(a.y1, b.y1);
    const double shared = width > 0 && height > 0 ? width * height : 0;
    const double areas = (double(a.x2) - a.x1) * (double(a.y2) - a.y1) + (double(b.x2) - b.x1) * (double(b.y2) - b.y1);
    return 1 - float(areas <= std::numeric_limits<double>::epsilon() ? 0 : 1 - shared / (areas - shared));
}

inline float overlap_of(const Overlap& overlap, const Box& a, const Box& b) {  // a is kept, b is the candidate
    if (overlap.formula == Overlap::signed_areas) return signed_overlap(a, b);
    const float width = std::min(a.x2, b.x2) - std::max(a.x1, b.x1) + overlap.extra;
    const float height = std::min(a.y2, b.y2) - std::max(a.y1, b.y1) + overlap.extra;
    const bool touching = overlap.formula == Overlap::touching;
    const bool meet = touching ? b.x1 <= a.x2 && a.x1 <= b.x2 && b.y1 <= a.y2 && a.y1 <= b.y2 : width > 0 && height > 0;
    if (!meet) return 0;  // DIoU is negative here, which nothing tells from 0
    const float shared = width * height;
    const float area_a = touching && is_flipped(a) ? 0 : area_of(a, overlap.extra);
    const float area_b = touching && is_flipped(b) ? 0 : area_of(b, overlap.extra);
    const float iou = shared / (area_a + area_b - shared + overlap.union_epsilon);
    if (overlap.formula == Overlap::plain || touching) return iou;
    if (overlap.formula == Overlap::ios) return shared / std::min(area_a, area_b);
    if (overlap.formula == Overlap::ioc) return shared / area_b;
    const float hull_width = std::max(a.x2, b.x2) - std::min(a.x1, b.x1);
    const float hull_height = std::max(a.y2, b.y2) - std::min(a.y1, b.y1);
    if (overlap.formula == Overlap::ioe) return shared / (hull_width * hull_height);
    const float diagonal = hull_width * hull_width + hull_height * hull_height;
    const float dx = (a.x1 + a.x2) / 2 - (b.x1 + b.x2) / 2, dy = (a.y1 + a.y2) / 2 - (b.y1 + b.y2) / 2;
    return diagonal == 0 ? iou : iou - float(std::pow(double((dx * dx + dy * dy) / diagonal), double(overlap.beta)));
}

inline bool suppresses(const Overlap& overlap, const Box& kept, const Box& candidate, float limit) {
    const float value = overlap_of(overlap, kept, candidate);
    return overlap.nan_suppresses ? !(value <= limit) : value > limit;
}

}  // namespace detcli
