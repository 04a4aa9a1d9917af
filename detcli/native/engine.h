// A frame's arrays into detections: the same ones, in the same order, as core/engine.py gives.
//
// Candidates arrive best first across all classes. Only one that is visited is decoded, it meets only the kept boxes
// of its own group, and the work ends at max_detections.
#pragma once

#include <deque>

#include "candidates.h"
#include "kept.h"
#include "rescore.h"

namespace detcli {

struct Detections {
    std::vector<Box> boxes;
    std::vector<float> scores, keypoints;
    std::vector<int64_t> class_ids, anchors;
};

// Holds the buffers that one thread reuses from frame to frame.
class Engine {
public:
    // Throws BadFrame. The result lasts until the next call.
    const Detections& run(const Plan& plan, Arrays arrays, const Route& route);

private:
    struct ClassCounts {
        size_t seen = 0, kept = 0;
        KeptBoxes* boxes = nullptr;  // of the group that is named after this column
    };

    template <class Visit>
    void each_admitted(Visit visit);
    Box box_of(const Candidate& candidate);
    KeptBoxes& boxes_of(uint32_t column);
    void run_greedy();
    void run_rescored();
    void average(const Entry* leader, Box& box);
    void emit(const Entry& entry);

    const Plan* plan_ = nullptr;
    Arrays arrays_ = nullptr;
    const Route* route_ = nullptr;
    Candidates candidates_;
    std::vector<ClassCounts> counts_;
    std::vector<Box> decoded_;  // by row
    std::vector<uint8_t> is_decoded_;
    std::deque<KeptBoxes> pool_;
    size_t pool_used_ = 0;
    std::vector<Entry> entries_;
    std::vector<float> codes_, points_;
    Detections found_;
};

// Greedy NMS on boxes that are given outright. `groups`, which may be null, numbers the groups from 0.
struct BoxNms {
    Overlap overlap;
    float limit = 0, floor = -infinity;
    bool drop_flipped = false;
    size_t max_detections = no_limit;

    // Returns the kept indices, best first. Throws BadFrame.
    std::vector<int64_t> run(const Box* boxes, const float* scores, const int64_t* groups, size_t count) const;
};

}  // namespace detcli
