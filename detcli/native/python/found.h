// The engine with a heap around it: a workspace, and a frame's detections as columns.
#pragma once

#include <memory>
#include <vector>

#include "kernels.h"

namespace detcli {

struct Found {
    std::vector<Box> boxes;
    std::vector<float> scores, keypoints;
    std::vector<int64_t> class_ids, anchors;
    std::vector<Rotated> rotated;
    std::vector<Box> mask_boxes;
    std::vector<Window> windows;
    size_t mask_pixels = 0;  // in all the windows
    size_t mask_size[2] = {};

    Status detect(const Plan& plan, const void* const* arrays, Thresholds thresholds, Photo photo);
    void draw_masks(const Plan& plan, const void* const* arrays, Photo photo, uint8_t* pixels);

    // Fills in only `anchors`. The arguments are those of `Kernels::suppress_boxes`.
    Status suppress_boxes(const Plan& plan, const void* const* arrays, uint32_t count);

private:
    void* workspace(const Plan& plan);

    std::unique_ptr<char[]> memory_;
    size_t bytes_ = 0;
};

inline size_t point_width(const Plan& plan) { return size_t(plan.coder.points.count) * plan.coder.points.values; }
inline size_t pixels_of(const Window& window) { return size_t(window.right - window.left) * size_t(window.bottom - window.top); }

}  // namespace detcli
