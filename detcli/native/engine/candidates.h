// A frame's candidates in visiting order, a band at a time, in a buffer of any size.
//
// A band is all the candidates from one place in that order up to another. Only rows whose bound reaches the band's
// lowest score are read again. Each band is four times as wide as the last, and one that overflows ends earlier.
#pragma once

#include "bounds.h"
#include "classes.h"
#include "columns.h"
#include "sort.h"

namespace detcli {
namespace {

class Candidates : Bounds {
public:
    Candidates(const Frame& frame, const Classes& classes)
        : Bounds{{frame}}, classes_(classes), columns_(frame), band_(at(plan.workspace.band)), spare_(at(plan.workspace.spare)) {}

    Status start() {
        const Status status = scan(lowest_);
        if (status == Status::ok && plan.selection.level_top_k != no_limit) cut_levels();
        return status;
    }

    // Gives the next candidate that passes the cuts before NMS; false when there is none.
    DETCLI_INLINE bool next(Candidate& candidate) {
        while (taken_ < size_ || refill()) {
            candidate = band_[taken_++];
            if (plan.selection.top_k == no_limit && plan.selection.class_cap == no_limit) return true;
            ClassState& state = classes_[candidate.column];
            if (state.seen >= plan.selection.top_k) continue;
            if (++state.seen == plan.selection.top_k) close(state);
            return true;
        }
        return false;
    }

    // Says that a class needs no more candidates.
    void close(ClassState& state) {
        if (state.seen == no_limit) return;
        state.seen = no_limit;
        if (plan.selection.max_candidates != no_limit) return;  // that cut counts every class
        state.floor = infinity;
        open_columns_--;
    }

    // Returns a row's `classes_per_box` best classes, the lower first among equals.
    const Candidate* best_classes(uint32_t row) {
        Candidate* best = at(plan.workspace.best);
        const uint32_t most = plan.selection.classes_per_box;
        const RowScale scale = scale_of(row);
        uint32_t count = 0;
        columns_.each(row, -infinity, -infinity, [&](uint32_t column, Raw raw) {
            if (rule_of(column).floor == infinity) return true;
            const Candidate candidate = {score_of(raw, scale), row, column};
            uint32_t place = count;
            for (; place && candidate.score > best[place - 1].score; place--) best[place] = best[place - 1];
            best[place] = candidate;
            count += count < most;
            return true;
        });
        return best;
    }

private:
    // The place in any order just after all the candidates with this score.
    static Candidate after(float score) { return {score, no_limit, no_limit}; }

    // One pass through the candidates of some rows.
    struct Walk {
        uint32_t first_row, rows;
        bool class_first;
        bool firsts_only;  // each row offers only the first of its candidates
        uint32_t width;    // of the next band, in rows
        Candidate from = {infinity, 0, 0};
        float floor = 0;  // of the last band, before any overflow
        bool overflowed = false;
    };

    // Calls take(candidate) for the row's candidates that reach `floor`, by column. `raw_floor` is its `raw_reaching`,
    // where that is the same for all rows.
    template <class Take>
    DETCLI_INLINE void each_candidate(uint32_t row, float floor, float raw_floor, Take take) {
        const RowScale scale = scale_of(row);
        if (rows_differ()) raw_floor = raw_reaching(floor, scale);
        const auto offer = [&](const Candidate& candidate, float raw) DETCLI_INLINED {
            if (candidate.score < floor || !(candidate.score >= classes_[candidate.column].floor)) return;
            if (!plan.selection.local_peaks || is_peak(candidate, raw)) take(candidate);
        };
        // Different raw values can round to one score, so only raw values that are scores settle the best by themselves.
        const bool one = plan.selection.best_only || plan.class_ids.count || plan.scoring.rows_of_a_class;
        const bool settled = one && uses(Activation::none) && !has_objectness();
        Candidate best = {-infinity, row, 0};
        float best_raw = 0;
        const float band_floor = rows_differ() ? -infinity : raw_floor;
        columns_.each(row, settled ? at(plan.workspace.bounds)[row] : raw_floor, band_floor, [&](uint32_t column, Raw raw) DETCLI_INLINED {
            if (one && column > plan.scoring.first_class && rule_of(column).background) return true;
            const Candidate candidate = {score_of(raw, scale), row, column};
            if (!one) offer(candidate, raw.value);
            if (!one || !(candidate.score > best.score)) return true;
            best = candidate;
            best_raw = raw.value;
            return !settled;
        });
        if (plan.class_ids.count) best.column = uint32_t(nearest_whole(read(plan.class_ids, row)));
        if (plan.scoring.rows_of_a_class) best.column = row / plan.scoring.rows_of_a_class;
        if (one) offer(best, best_raw);
    }

    // Finds the first of a row's candidates in visiting order; its score is -inf if none reaches `floor`.
    Candidate first_of(uint32_t row, float floor, float raw_floor) {
        Candidate first = {-infinity, row, 0};
        each_candidate(row, floor, raw_floor, [&](const Candidate& candidate) {
            if (candidate.score > first.score) first = candidate;
        });
        return first;
    }

    // Returns a score that the bounds of about `walk.width` rows reach, or the lowest floor if there are too few.
    float floor_for(const Walk& walk) {
        const float* bounds = at(plan.workspace.bounds) + walk.first_row;
        // The best rows are few, so they mostly stay apart when the bounds are folded onto each other.
        const size_t capacity = plan.workspace.spare.count * sizeof(Candidate) / sizeof(float);
        const size_t folds = larger<size_t>(walk.rows / 4 / (size_t(walk.width) + 8), (walk.rows + capacity - 1) / capacity);
        const uint32_t length = folds ? uint32_t(walk.rows / folds) : 0;
        if (length <= walk.width) return lowest_;
        uint32_t count = 0;
        each_reaching(bounds, walk.rows, 1, bound_reaching(lowest_), [&](uint32_t) { return ++count < walk.width; });
        if (count < walk.width) return lowest_;
        float* folded = reinterpret_cast<float*>(spare_);
        max_of_planes(bounds, length, length, folds, folded);
        return larger(lowest_, score_of_bound(counters_of(*this).value_near_rank(folded, length, walk.width)));
    }

    void end_band_at(const Candidate& until) {
        until_ = until;
        least_bound_ = bound_reaching(until.score);
        if (!rows_differ()) raw_floor_ = raw_reaching(until.score, {});
    }

    void keep_better_half(const Walk& walk) {
        counters_of(*this).sort(band_, spare_, size_, walk.class_first);
        end_band_at(band_[size_ /= 2]);
    }

    DETCLI_INLINE bool belongs(const Candidate& candidate, const Walk& walk) const {
        return !goes_before(candidate, walk.from, walk.class_first) && goes_before(candidate, until_, walk.class_first) &&
               !is_cut(candidate);
    }

    // Fills the band from `walk.from` on, and moves that to the band's end; false if the walk is over.
    bool gather(Walk& walk) {
        const bool started = walk.from.row == no_limit;
        size_ = taken_ = 0;
        if (walk.from.score < lowest_ || (started && walk.from.score == lowest_)) return false;
        if (!walk.overflowed) {
            do {  // where bounds are equal, a wider band may have the same floor
                walk.floor = floor_for(walk);
                walk.width = smaller(walk.width, no_limit / 4) * 4;
            } while (started && walk.floor >= walk.from.score);
        }
        const Selection& selection = plan.selection;
        const bool has_cuts = cut_known_ || selection.level_top_k != no_limit;
        end_band_at(after(walk.floor));
        const auto add = [&, start = walk.from.score](const Candidate& candidate) DETCLI_INLINED {
            const bool inside = candidate.score < start && (until_.row == no_limit || candidate.score > until_.score) && !has_cuts;
            if (!inside && !belongs(candidate, walk)) return;
            band_[size_] = candidate;
            if (++size_ == plan.workspace.band.count) keep_better_half(walk);
        };
        const float* bounds = at(plan.workspace.bounds) + walk.first_row;
        each_reaching(bounds, walk.rows, 1, least_bound_, [&](uint32_t index) {
            if (bounds[index] < least_bound_) return true;
            if (selection.level_top_k_of_anchors && walk.firsts_only) add(first_of(walk.first_row + index, until_.score, raw_floor_));
            else each_candidate(walk.first_row + index, until_.score, raw_floor_, add);
            return true;
        });
        counters_of(*this).sort(band_, spare_, size_, walk.class_first);
        walk.from = until_;
        walk.overflowed = until_.row != no_limit;
        return true;
    }

    // Returns the first candidate of a walk that a cut to `count` drops, or a place after them all.
    Candidate first_dropped(Walk walk, uint32_t count) {
        for (; gather(walk); count -= size_) {
            if (count < size_) return band_[count];
        }
        return after(-infinity);
    }

    static uint32_t width_for(uint32_t count) { return smaller(count, no_limit / 4) * 2 + 16; }

    DETCLI_INLINE bool is_cut(const Candidate& candidate) const {
        const Selection& selection = plan.selection;
        if (selection.max_candidates != no_limit && cut_known_ && !goes_before(candidate, cut_, true)) return true;
        if (selection.level_top_k == no_limit || selection.level_top_k_of_anchors) return false;
        size_t level = 0;
        while (candidate.row - selection.levels.items[level].first_row >= selection.levels.items[level].rows) level++;
        return !goes_before(candidate, at(plan.workspace.cuts)[level], selection.class_first);
    }

    void cut_levels() {
        const Selection& selection = plan.selection;
        Candidate* cut = at(plan.workspace.cuts);
        float* bounds = at(plan.workspace.bounds);
        for (const Level& level : selection.levels) {
            const Walk walk = {level.first_row, level.rows, selection.class_first, true, width_for(selection.level_top_k)};
            *cut = after(-infinity);
            const Candidate first = *cut = first_dropped(walk, selection.level_top_k);
            cut++;
            if (first.score == -infinity) continue;
            const float least_bound = bound_reaching(first.score), raw_floor = rows_differ() ? 0 : raw_reaching(first.score, {});
            for (uint32_t row = level.first_row; row < level.first_row + level.rows; row++) {
                if (bounds[row] < least_bound || (selection.level_top_k_of_anchors &&
                                                  !goes_before(first_of(row, first.score, raw_floor), first, selection.class_first))) {
                    bounds[row] = -infinity;
                }
            }
        }
        size_ = 0;
    }

    bool refill() {
        do {
            const Walk before = walk_;
            if (!open_columns_ || !gather(walk_)) return false;
            if (plan.selection.max_candidates != no_limit && !cut_known_ && !within_max_candidates()) {
                const uint32_t most = plan.selection.max_candidates;
                cut_ = first_dropped({0, plan.rows, true, false, width_for(most)}, most);
                cut_known_ = true;
                lowest_ = larger(lowest_, cut_.score);
                walk_ = before;
                size_ = 0;
            }
        } while (!size_);
        return true;
    }

    // That cut takes equal scores by class first, whatever the order of the visit. Until it is known where it falls, a
    // band must therefore hold all the candidates of each of its scores.
    bool within_max_candidates() {
        while (walk_.overflowed && size_ && band_[size_ - 1].score == walk_.from.score) walk_.from = band_[--size_];
        given_ += size_;
        return given_ <= plan.selection.max_candidates && (size_ || !walk_.overflowed);
    }

    const Classes& classes_;
    Columns columns_;
    Candidate *band_, *spare_;
    uint32_t size_ = 0, taken_ = 0, open_columns_ = plan.selection.offered;
    Walk walk_ = {0, plan.rows, plan.selection.class_first, false, plan.selection.first_width};
    float lowest_ = classes_.cutoffs.lowest_floor;
    // The end of the band that is being gathered, and what a row's bound and a class's raw value must be to reach it
    Candidate until_ = {};
    float least_bound_ = 0, raw_floor_ = 0;
    // max_candidates
    uint64_t given_ = 0;
    Candidate cut_ = after(-infinity);
    bool cut_known_ = false;
};

}  // namespace
}  // namespace detcli
