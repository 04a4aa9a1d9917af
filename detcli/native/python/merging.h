// SAHI's merges of the detections of several tiles. frames/merging.py has the definition and the NumPy twin.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace detcli {

struct Merging {
    const double* exact;  // [count, 4]. Boxes are grouped as float32, and grown as they are here.
    const float* scores;
    const int64_t* class_ids;
    size_t count;
    double threshold;
    bool over_smaller, class_agnostic, chained, grows;
};

// The fields of `Groups` in frames/merging.py.
struct Groups {
    std::vector<int64_t> leaders, class_ids;
    std::vector<float> xyxy;
    std::vector<int64_t> places, united;
};

Groups merge_groups(const Merging& merging);

}  // namespace detcli
