// A frame's candidates in visiting order, a band at a time, in a buffer of any size.
//
// A band is all the candidates from one place in that order up to another. Only rows whose bound reaches the band's
// lowest score are read again. Each band is four times as wide as the last, up to what the buffer holds, and
// one that overflows ends earlier. A row that has given its only candidate is not read again.
#pragma once

#include "bounds.h"
#include "classes.h"
#include "columns.h"
#include "sort.h"

namespace detcli {
namespace {

class Bands : public Bounds {
protected:
    Bands(const Frame& frame, const Classes& classes)
        : Bounds{{frame}}, classes_(classes), columns_(frame), band_(at(plan.workspace.band)), spare_(at(plan.workspace.spare)) {}

    // The place in any order just after all the candidates with this score.
    static Candidate after(float score) { return {score, no_limit, no_limit}; }

    // One pass through the candidates of some rows.
    struct Walk {
        uint32_t first_row, rows;
        bool firsts_only;  // each row offers only the first of its candidates
        uint32_t width;    // of the next band, in rows
        Candidate from = {infinity, 0, 0};
        float floor = 0;  // of the last band, before any overflow
        bool overflowed = false;
    };

    DETCLI_INLINE bool class_first() const { return plan.selection.class_first; }
    DETCLI_INLINE bool one_a_row() const { return plan.selection.best_only || plan.class_ids.count || plan.scoring.rows_of_a_class; }
    DETCLI_INLINE bool cut_is_known() const { return plan.selection.max_candidates != no_limit && cut_.row != no_limit; }

    DETCLI_INLINE bool is_cut(const Candidate& candidate) const {
        const Selection& selection = plan.selection;
        if (cut_is_known() && !goes_before(candidate, cut_, true)) return true;
        if (selection.level_top_k == no_limit || selection.level_top_k_of_anchors) return false;
        size_t level = 0;
        while (candidate.row - selection.levels.items[level].first_row >= selection.levels.items[level].rows) level++;
        return !goes_before(candidate, at(plan.workspace.cuts)[level], selection.class_first);
    }

    // Calls take(candidate) for the row's candidates that reach `floor`, by column, until it returns false. `raw_floor`
    // is its `raw_reaching`, where that is the same for all rows.
    template <class Take>
    DETCLI_INLINE void each_candidate(uint32_t row, float floor, float raw_floor, Take take) {
        const RowScale scale = scale_of(row);
        if (rows_differ()) raw_floor = raw_reaching(floor, scale);
        const auto offer = [&](const Candidate& candidate, float raw) DETCLI_INLINED {
            if (candidate.score < floor || !(candidate.score >= classes_[candidate.column].floor)) return true;
            return (plan.selection.local_peaks && !is_peak(candidate, raw)) || take(candidate);
        };
        // Where the bound is the row's largest raw value, no class after that one is better. Different raw values can
        // round to one score, so one before it may be as good, unless raw values are scores.
        const bool one = one_a_row();
        const float largest = one && !rows_differ() ? at(plan.workspace.bounds)[row] : infinity;
        const float least = one && !rows_differ() && uses(Activation::none) ? largest : raw_floor;
        Candidate best = {-infinity, row, 0};
        float best_raw = 0;
        columns_.each(row, least, rows_differ() ? -infinity : raw_floor, [&](uint32_t column, Raw raw) DETCLI_INLINED {
            if (one && column > plan.scoring.first_class && rule_of(column).background) return true;
            const Candidate candidate = {score_of(raw, scale), row, column};
            if (!one) return offer(candidate, raw.value);
            if (candidate.score > best.score) best = candidate, best_raw = raw.value;
            return raw.value < largest;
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
            return true;
        });
        return first;
    }

    // Fills the band from `walk.from` on, and moves that to the band's end; false if the walk is over.
    bool gather(Walk& walk) {
        size_ = 0;
        if (walk.from.score < lowest_ || (walk.from.row == no_limit && walk.from.score == lowest_)) return false;
        if (!walk.overflowed) {
            walk.floor = floor_for(walk);
            walk.width = smaller(walk.width, walk.rows) * 4;
        }
        const Selection& selection = plan.selection;
        const bool has_cuts = cut_is_known() || selection.level_top_k != no_limit;
        const float start = walk.from.score;
        end_band_at(after(walk.floor));
        // A band of one score can end early: at its last column if ties go by class, and otherwise at its last row.
        const auto add = [&](const Candidate& candidate) DETCLI_INLINED {
            const bool inside = candidate.score < start && (until_.row == no_limit || candidate.score > until_.score) && !has_cuts;
            if (!inside && !belongs(candidate, walk)) return !(class_first() && until_.score == start && candidate.column > until_.column);
            band_[size_] = candidate;
            if (++size_ == plan.workspace.band.count) shorten_band();
            return true;
        };
        const uint32_t first = walk.overflowed && !class_first() && walk.floor == start ? walk.from.row : walk.first_row;
        const float* bounds = at(plan.workspace.bounds);
        each_reaching(bounds + first, walk.first_row + walk.rows - first, 1, least_bound_, [&](uint32_t index) {
            const uint32_t row = first + index;
            if (bounds[row] < least_bound_) return true;
            if (selection.level_top_k_of_anchors && walk.firsts_only) add(first_of(row, until_.score, raw_floor_));
            else each_candidate(row, until_.score, raw_floor_, add);
            return class_first() || until_.score != start || row < until_.row;
        });
        counters_of(*this).sort(band_, spare_, size_, class_first());
        walk.from = until_;
        walk.overflowed = until_.row != no_limit;
        // The next band only finishes this score, if a floor is then cheap to choose or the tie is large.
        if (walk.overflowed && (one_a_row() || band_[0].score == until_.score)) walk.floor = until_.score;
        return true;
    }

    const Classes& classes_;
    Columns columns_;
    Candidate *band_, *spare_;
    uint32_t size_ = 0;
    float lowest_ = classes_.cutoffs.lowest_floor;
    Candidate cut_ = after(-infinity);  // the first that max_candidates drops, once that is known

private:
    // Returns how many of a walk's rows may reach a score, but no more than `most`.
    uint32_t rows_reaching(const Walk& walk, float score, uint32_t most) const {
        uint32_t count = 0;
        const float* bounds = at(plan.workspace.bounds) + walk.first_row;
        each_reaching(bounds, walk.rows, 1, bound_reaching(score), [&](uint32_t) { return ++count < most; });
        return count;
    }

    // Returns how many rows the next band should read: those that the last one left open, and as many new ones as fit.
    uint32_t width_for(const Walk& walk) const {
        const uint32_t open = walk.from.row == no_limit ? rows_reaching(walk, walk.from.score, no_limit) : 0;
        const uint32_t fresh = larger(walk.width, 2 * open) - open, capacity = uint32_t(plan.workspace.band.count);
        return open + smaller(fresh, capacity < walk.rows ? capacity - capacity / 4 : walk.rows);
    }

    // Returns a score that the bounds of about so many rows reach, or the lowest floor if there are too few.
    float floor_for(const Walk& walk) {
        const uint32_t width = width_for(walk);
        // The best rows are few, so they mostly stay apart when the bounds are folded onto each other.
        const size_t capacity = plan.workspace.spare.count * sizeof(Candidate) / sizeof(float);
        const size_t folds = larger<size_t>(walk.rows / 4 / (size_t(width) + 8), (walk.rows + capacity - 1) / capacity);
        const uint32_t length = folds ? uint32_t(walk.rows / folds) : 0;
        if (length <= width || rows_reaching(walk, lowest_, width) < width) return lowest_;
        float* folded = reinterpret_cast<float*>(spare_);
        max_of_planes(at(plan.workspace.bounds) + walk.first_row, length, length, folds, folded);
        const uint32_t excess = smaller(width, uint32_t(plan.workspace.band.count / 5));
        return larger(lowest_, score_of_bound(counters_of(*this).value_near_rank(folded, length, width, excess)));
    }

    void end_band_at(const Candidate& until) {
        until_ = until;
        least_bound_ = bound_reaching(until.score);
        if (!rows_differ()) raw_floor_ = raw_reaching(until.score, {});
    }

    // Keeps the better half of a full band. If all are tied and come in their order, no later one will be between them.
    void shorten_band() {
        counters_of(*this).sort(band_, spare_, size_, class_first());
        size_ = !class_first() && band_[0].score == band_[size_ - 1].score ? size_ - 1 : size_ / 2;
        end_band_at(band_[size_]);
    }

    DETCLI_INLINE bool belongs(const Candidate& candidate, const Walk& walk) const {
        return !goes_before(candidate, walk.from, class_first()) && goes_before(candidate, until_, class_first()) && !is_cut(candidate);
    }

    // The end of the band that is being gathered, and what a row's bound and a class's raw value must be to reach it
    Candidate until_ = {};
    float least_bound_ = 0, raw_floor_ = 0;
};

}  // namespace
}  // namespace detcli
