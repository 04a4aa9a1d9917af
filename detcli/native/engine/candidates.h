// The candidates that NMS visits, in order: those of the bands that pass level_top_k, max_candidates and top_k.
#pragma once

#include "bands.h"

namespace detcli {
namespace {

class Candidates : Bands {
public:
    Candidates(const Frame& frame, const Classes& classes) : Bands(frame, classes) {}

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
    // Returns the first candidate of a walk that a cut to `count` drops, or a place after them all.
    Candidate first_dropped(Walk walk, uint32_t count) {
        for (; gather(walk); count -= size_) {
            if (count < size_) return band_[count];
        }
        return after(-infinity);
    }

    void cut_levels() {
        const Selection& selection = plan.selection;
        Candidate* cut = at(plan.workspace.cuts);
        float* bounds = at(plan.workspace.bounds);
        for (const Level& level : selection.levels) {
            const Walk walk = {level.first_row, level.rows, true, 2 * smaller(selection.level_top_k, level.rows) + 16};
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
        for (uint32_t i = 0; one_a_row() && i < size_; i++) at(plan.workspace.bounds)[band_[i].row] = -infinity;
        size_ = taken_ = 0;
        while (!size_) {
            const Walk before = walk_;
            if (!open_columns_ || !gather(walk_)) return false;
            if (plan.selection.max_candidates != no_limit && !cut_is_known() && !band_is_within_max_candidates()) {
                if (size_) walk_ = before;
                size_ = 0;
            }
        }
        return true;
    }

    // That cut takes equal scores by class first, whatever the order of the visit. So a band must hold all the candidates
    // of each of its scores, or they must have been counted. If not, this counts them, and the band is gathered again.
    bool band_is_within_max_candidates() {
        const bool splits_a_tie = walk_.overflowed && walk_.from.score != counted_tie_;
        while (splits_a_tie && size_ && band_[size_ - 1].score == walk_.from.score) walk_.from = band_[--size_];
        uint32_t left = plan.selection.max_candidates - given_;
        if (size_ <= left && (size_ || !splits_a_tie)) {
            given_ += size_;
            return true;
        }
        counted_tie_ = size_ ? band_[left].score : walk_.from.score;
        for (uint32_t i = 0; i < size_ && band_[i].score > counted_tie_; i++) left--;
        cut_ = first_dropped_of_tie(counted_tie_, left);
        if (cut_is_known()) lowest_ = cut_.score;
        return false;
    }

    // Returns the candidate that comes after `count` others of this score, by column and then by row; or a place after
    // them all. Each pass counts the candidates by some more bits of their column, and the last finds the row.
    Candidate first_dropped_of_tie(float score, uint32_t count) {
        const Counters counters = counters_of(*this);
        uint32_t column = 0;
        const uint32_t last_column = plan.class_ids.count ? no_limit : uint32_t(plan.workspace.classes.count) - 1;
        for (int unknown_bits = bit_width(last_column); unknown_bits > 0;) {
            const int shift = larger(0, unknown_bits - counters.most_bits);
            const uint32_t bins = uint32_t(1) << (unknown_bits - shift);
            memset(counters.counts, 0, (bins + 1) * sizeof *counters.counts);
            each_of_score(score,
                          [&](const Candidate& candidate) { counters.counts[smaller((candidate.column - column) >> shift, bins)]++; });
            uint32_t bin = 0;
            for (; bin < bins && counters.counts[bin] <= count; bin++) count -= counters.counts[bin];
            if (bin == bins) return after(score);
            column += bin << shift;
            unknown_bits = shift;
        }
        Candidate dropped = after(score);
        each_of_score(score, [&](const Candidate& candidate) {
            if (candidate.column == column && count-- == 0) dropped = candidate;
        });
        return dropped;
    }

    template <class Take>
    void each_of_score(float score, Take take) {
        const float raw_floor = rows_differ() ? 0 : raw_reaching(score, {});
        each_reaching(at(plan.workspace.bounds), plan.rows, 1, bound_reaching(score), [&](uint32_t row) {
            each_candidate(row, score, raw_floor, [&](const Candidate& candidate) {
                if (candidate.score == score && !is_cut(candidate)) take(candidate);
                return true;
            });
            return true;
        });
    }

    uint32_t taken_ = 0, open_columns_ = plan.selection.offered;
    Walk walk_ = {0, plan.rows, false, plan.selection.first_width};
    // For max_candidates: the candidates in the bands so far, and the last score whose candidates were counted
    uint32_t given_ = 0;
    float counted_tie_ = -infinity;
};

}  // namespace
}  // namespace detcli
