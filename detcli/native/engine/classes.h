// What a frame has counted for each class, and kept for each group of classes.
#pragma once

#include "cutoffs.h"

namespace detcli {
namespace {

class Classes : Frame {
public:
    const Cutoffs cutoffs;

    Classes(const Frame& frame, Thresholds thresholds) : Frame(frame), cutoffs(frame, thresholds), states_(at(plan.workspace.classes)) {
        for (uint32_t place = 0; place < plan.workspace.classes.count; place++) {
            states_[place] = is_hashed() ? ClassState{} : fresh(place, rule_of(place).group);
        }
    }

    DETCLI_INLINE ClassState& operator[](uint32_t column) const { return states_[is_hashed() ? place_of(column) : column]; }
    DETCLI_INLINE ClassState& group_of(uint32_t column) const { return states_[(*this)[column].group]; }

private:
    // Where rows come with class ids, there are far fewer rows than possible ids. The table's size is a power of two.
    DETCLI_INLINE bool is_hashed() const { return plan.class_ids.count; }

    DETCLI_INLINE ClassState fresh(uint32_t column, uint32_t group) const {
        return {column + 1, cutoffs.floor_of(column), 0, 0, group, cutoffs.limit, {}};
    }

    uint32_t find(uint32_t column) const {
        const uint32_t mask = uint32_t(plan.workspace.classes.count) - 1;
        uint32_t place = column & mask;
        while (states_[place].key && states_[place].key != column + 1) place = (place + 1) & mask;
        if (!states_[place].key) states_[place] = fresh(column, place);
        return place;
    }

    uint32_t place_of(uint32_t column) const {
        const uint32_t place = find(column);
        states_[place].group = find(rule_of(column).group);
        return place;
    }

    ClassState* states_;
};

}  // namespace
}  // namespace detcli
