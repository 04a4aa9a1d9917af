// A kept candidate into a detection: its keypoints, its place in the photo, and the test that its mask is not empty.
#pragma once

#include "decode.h"
#include "masks.h"
#include "rotated.h"

namespace detcli {
namespace {

class Results : Decoder {
public:
    const Route route;

    Results(const Frame& frame, Photo photo, Sink sink) : Decoder{frame}, route(frame, photo), photo_(photo), sink_(sink) {}

    DETCLI_INLINE uint32_t point_width() const { return plan.coder.points.count * plan.coder.points.values; }

    // Decodes a row's keypoints into the space of NMS, where `emit` takes them from.
    float* load_keypoints(uint32_t row) const {
        if (point_width()) keypoints_of(row, route.to_nms, at(plan.workspace.points));
        return at(plan.workspace.points);
    }

    // `turned` is null for an upright box. Returns false if a number is not finite.
    bool emit(const Candidate& candidate, const Box& box, const Turned* turned) const {
        const int32_t class_id = int32_t(candidate.column) + plan.scoring.class_offset;
        Detection found = {box, candidate.score + 0.0f, class_id, candidate.row, at(plan.workspace.points), {}, {}, {}};
        if (plan.angle.count && !place(turned->box, found)) return false;
        // Adding 0 turns -0 into 0, so that both engines write the same text.
        const Box placed = route.to_output(found.box);
        found.box = {placed.x1 + 0.0f, placed.y1 + 0.0f, placed.x2 + 0.0f, placed.y2 + 0.0f};
        if (!is_finite(placed) || !is_finite(found.score) || (point_width() && !place_keypoints())) return false;
        if (plan.prototypes.count) {
            found.mask_box = route.to_pixels(box);
            if (!is_finite(found.mask_box)) return false;
            Masks masks(*this, photo_);
            found.window = masks.window_of(found.mask_box);
            if (!masks.has_pixels(candidate.row, found.mask_box, found.window)) return true;
        }
        sink_.take(sink_.context, found);
        return true;
    }

private:
    bool place(Rotated box, Detection& found) const {
        const Transform& transform = route.to_pixels;
        if (plan.coder.angle.regularize) box = regularized(box);
        const bool stretched = plan.spaces.resize == Resize::stretch && transform.divisor[0] != transform.divisor[1];
        box = stretched ? unstretched(box, transform) : transform(box);
        found.box = hull_of(turned(box));
        box = route.to_output(box);
        found.rotated = {box.x + 0.0f, box.y + 0.0f, box.width + 0.0f, box.height + 0.0f, box.angle + 0.0f};
        return is_finite(box);
    }

    bool place_keypoints() const {
        float* points = at(plan.workspace.points);
        for (uint32_t i = 0; i < point_width(); i++) {
            float value = points[i];
            if (const int axis = int(i % plan.coder.points.values); axis < 2) {
                if (plan.angle.count) value = route.to_pixels.moved(value, axis);
                value = route.to_output.clamped(route.to_output.moved(value, axis), axis);
            }
            if (!is_finite(value)) return false;
            points[i] = value + 0.0f;
        }
        return true;
    }

    Photo photo_;
    Sink sink_;
};

}  // namespace
}  // namespace detcli
