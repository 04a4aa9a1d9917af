// One row's codes into a box and keypoints, with the arithmetic of core/decode.py step for step.
#pragma once

#include "plan.h"

namespace detcli {

// `scratch` saves an allocation for each box.
Box decode_box(const Plan& plan, Arrays arrays, uint32_t row, uint32_t column, std::vector<float>& scratch);

// Writes the row's `point_width()` values, with x and y moved by `transform`.
void decode_keypoints(const Plan& plan, Arrays arrays, uint32_t row, const Transform& transform, float* points);

}  // namespace detcli
