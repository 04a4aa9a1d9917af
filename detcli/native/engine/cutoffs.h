// One call's thresholds as the float32 values that scores and overlaps are compared with. The steps are those of
// core/nms/selection.py, so a call gives the same bits as a config that states its thresholds.
#pragma once

#include "frame.h"
#include "sort.h"

namespace detcli {
namespace {

class Cutoffs : Frame {
public:
    float lowest_floor;  // of all classes
    float limit;         // a box is suppressed by an overlap above this

    Cutoffs(const Frame& frame, Thresholds given) : Frame(frame), least_floor_(plan.selection.least_floor) {
        const Selection& selection = plan.selection;
        limit = float(given.iou);
        if (selection.wide_limit && double(limit) > given.iou) limit = next_below(limit);
        floor_ = selection.inclusive ? float(given.score) : next_above(float(given.score));
        lowest_floor = infinity;
        for (uint32_t column = 0; column <= selection.rules.count; column++) lowest_floor = smaller(lowest_floor, floor_of(column));
        // In matrix NMS a score that is not negative only falls, so one at post_threshold cannot pass it.
        if (selection.method == Method::matrix && lowest_floor >= 0) {
            least_floor_ = larger(least_floor_, next_above(selection.post_threshold));
            lowest_floor = larger(lowest_floor, least_floor_);
        }
    }

    // Returns the least score that passes in a class.
    DETCLI_INLINE float floor_of(uint32_t column) const {
        const ClassRule rule = rule_of(column);
        return larger(rule.uses_threshold ? floor_ : rule.floor, least_floor_);
    }

    // Returns the least overlap that can change a result.
    float least_overlap() const {
        const Selection& selection = plan.selection;
        if (selection.method == Method::matrix || (selection.method == Method::soft && selection.gaussian)) return 0;
        return selection.eta < 1 ? smaller(limit, 0.5f * selection.eta) : limit;
    }

private:
    static float next_above(float value) { return value_of_key(falling_key(value) - 1); }
    static float next_below(float value) { return value_of_key(falling_key(value) + 1); }

    float floor_, least_floor_;
};

}  // namespace
}  // namespace detcli
