// The engine and the other vector loops, as a table with one copy for each instruction set.
#pragma once

#include "../engine/plan.h"

namespace detcli {

// sums[s][x] += the sum over channels of f(first[c][x], second[c][x + shifts[s]]), for x below `width`.
struct RowCorrelation {
    static constexpr size_t width_multiple = 16;
    const float *first, *second;
    size_t channels, width, second_width;
    const int32_t* shifts;
    size_t shift_count;
    bool subtract;
    float* sums;
};

// What one call works from. `work` has the plan's `workspace.bytes`.
struct Call {
    const Plan& plan;
    const void* const* arrays;
    void* work;
};

struct Kernels {
    const char* name;
    Status (*detect)(const Call& call, Thresholds thresholds, Photo photo, Sink sink);
    // Writes the pixels of a detection's window.
    void (*draw_mask)(const Call& call, Photo photo, uint32_t anchor, const Box& mask_box, uint8_t* pixels);
    // NMS on `count` boxes that are given outright. The arrays are the boxes, the scores, and the groups (int64, from 0)
    // or null. The sink gets only each kept box's index, as its anchor.
    Status (*suppress_boxes)(const Call& call, uint32_t count, Sink sink);
    void (*correlate_row)(const RowCorrelation& row);
};

extern const Kernels baseline_kernels, avx2_kernels;

// The best table for this processor; DETCLI_INSTRUCTION_SET=baseline in the environment forces the plainest.
const Kernels& kernels();

}  // namespace detcli
