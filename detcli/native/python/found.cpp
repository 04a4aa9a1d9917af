#include "found.h"

namespace detcli {

// It is not cleared, so the pages that no frame needs are never touched.
void* Found::workspace(const Plan& plan) {
    constexpr size_t kept = 64 << 20;  // a larger one is given back when the next plan needs much less
    if (bytes_ < plan.workspace.bytes || bytes_ > 4 * plan.workspace.bytes + kept) {
        memory_.reset(new char[plan.workspace.bytes]);
        bytes_ = plan.workspace.bytes;
    }
    return memory_.get();
}

Status Found::detect(const Plan& plan, const void* const* arrays, Thresholds thresholds, Photo photo) {
    const auto clear = [](auto&... columns) { (columns.clear(), ...); };
    clear(boxes, scores, keypoints, class_ids, anchors, rotated, mask_boxes, windows);
    mask_pixels = 0;
    const bool in_photo = plan.masking.in_photo && photo.width > 0;
    mask_size[0] = in_photo ? size_t(photo.width) : plan.spaces.input_size[0];
    mask_size[1] = in_photo ? size_t(photo.height) : plan.spaces.input_size[1];
    auto add = [&](const Detection& detection) {
        boxes.push_back(detection.box);
        scores.push_back(detection.score);
        class_ids.push_back(detection.class_id);
        anchors.push_back(detection.anchor);
        if (plan.keypoints.count) keypoints.insert(keypoints.end(), detection.keypoints, detection.keypoints + point_width(plan));
        if (plan.angle.count) rotated.push_back(detection.rotated);
        if (!plan.prototypes.count) return;
        mask_boxes.push_back(detection.mask_box);
        windows.push_back(detection.window);
        mask_pixels += pixels_of(detection.window);
    };
    const auto take = [](void* context, const Detection& detection) { (*static_cast<decltype(add)*>(context))(detection); };
    return kernels().detect({plan, arrays, workspace(plan)}, thresholds, photo, {take, &add});
}

void Found::draw_masks(const Plan& plan, const void* const* arrays, Photo photo, uint8_t* pixels) {
    for (size_t i = 0; i < windows.size(); pixels += pixels_of(windows[i++])) {
        kernels().draw_mask({plan, arrays, workspace(plan)}, photo, uint32_t(anchors[i]), mask_boxes[i], pixels);
    }
}

Status Found::suppress_boxes(const Plan& plan, const void* const* arrays, uint32_t count) {
    anchors.clear();
    const auto take = [](void* context, const Detection& detection) { static_cast<Found*>(context)->anchors.push_back(detection.anchor); };
    return kernels().suppress_boxes({plan, arrays, workspace(plan)}, count, {take, this});
}

}  // namespace detcli
