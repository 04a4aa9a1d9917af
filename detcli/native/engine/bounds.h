// The one pass over a frame. It finds any value that is not finite, and gives every row a bound on its best score.
// Bounds decide how much work is done, never the result.
#pragma once

#include "scan.h"
#include "scores.h"

namespace detcli {
namespace {

// Returns a bound on the largest value of a softmax, some 6% above it, without calling exp. A float's bits rise about
// as its logarithm does, so a line through them gives exp to within that; the sum is in integers so that it vectorises.
inline float largest_share_bound(const float* logits, size_t count, float largest) {
    constexpr float per_unit = 0x1p23f * 1.442695f, at_zero = 0x1p23f * (127 + 14 - 0.087f);  // exp(0) is under 2^14
    uint32_t total = 0;
    for (size_t i = 0; i < count; i++) {
        const float below = logits[i] - largest;
        total += uint32_t(int32_t(bits_as<float>(int32_t((below < -20 ? -20 : below) * per_unit + at_zero))));
    }
    return 0x1p14f / float(total);
}

struct Bounds : Scores {
    // A row that can hold no candidate gets -inf, which no floor reaches.
    Status scan(float lowest_floor) const {
        uint32_t real_rows = plan.rows;
        if (!count_real_rows(real_rows)) return Status::bad_count;
        if (!sweep_and_check(real_rows)) return Status::not_finite;
        if (uses(Activation::softmax)) bound_softmax(real_rows);
        if (has_objectness()) bound_products(real_rows, lowest_floor);
        float* bounds = at(plan.workspace.bounds);
        for (uint32_t row = 0; (plan.class_ids.count || plan.scoring.padding > -infinity) && row < real_rows; row++) {
            const float value = is_padding(row) ? -1 : plan.class_ids.count ? read(plan.class_ids, row) : 0, id = nearest_whole(value);
            if (!(id >= -1 && id < most_classes && fabsf(value - id) <= plan.scoring.class_id_slack)) return Status::bad_class_id;
            if (id < 0) bounds[row] = -infinity;  // an unused row
        }
        for (uint32_t row = real_rows; row < plan.rows; row++) bounds[row] = -infinity;
        return Status::ok;
    }

    static float nearest_whole(float value) { return floorf(value + 0.5f); }
    float score_of_bound(float bound) const { return are_logits() ? sigmoid32(bound) : bound; }
    float bound_reaching(float score) const { return are_logits() ? logit_reaching(score) : score; }

private:
    static constexpr float most_classes = 100'000;  // limits.CLASSES

    // Whether the bounds, before any objectness, are still to go through the sigmoid.
    DETCLI_INLINE bool classes_are_logits() const {
        return uses(Activation::sigmoid) || (uses(Activation::softmax) && plan.scoring.background >= 0);
    }
    DETCLI_INLINE bool are_logits() const { return classes_are_logits() && !has_objectness(); }

    // Lowers `rows` to the count and to the end marker; false if either cannot be right.
    DETCLI_INLINE bool count_real_rows(uint32_t& rows) const {
        if (plan.count.count) {
            const float count = read(plan.count, 0);
            if (!is_count(count, rows)) return false;
            rows = uint32_t(count);
        }
        for (uint32_t row = 0; plan.batch_index.count && row < rows; row++) {
            const float frame = read(plan.batch_index, row);
            if (frame > 0.5f) return false;
            if (frame < -0.5f) rows = row;
        }
        return true;
    }

    // Gives each row its largest class score, and returns whether all values are finite.
    DETCLI_INLINE bool sweep_and_check(uint32_t real_rows) const {
        bool finite = true;
        for (const Sweep& sweep : plan.sweeps) {
            with_type(sweep.type, [&](auto item) { finite &= run<decltype(item)>(sweep); });
        }
        for (uint32_t row = 0; !plan.sweeps.count && row < real_rows; row++) at(plan.workspace.bounds)[row] = read(plan.scores, row);
        if (plan.count.count || plan.batch_index.count) finite = real_rows_are_finite(real_rows);
        for (const Check& check : plan.checks) {
            with_type(check.type, [&](auto item) { finite &= run<decltype(item)>(check); });
        }
        return finite;
    }

    DETCLI_INLINE bool is_padding(uint32_t row) const {
        if (plan.scoring.padding == -infinity) return false;
        for (uint32_t column = 0; column < plan.score_columns; column++) {
            if (read(plan.scores, row, column) != plan.scoring.padding) return false;
        }
        return true;
    }

    template <class T>
    bool run(const Sweep& sweep) const {
        const bool in_place = is_float<T> && sweep.first && sweep.row_step == 1;
        const uint32_t most = uint32_t(smaller<size_t>(plan.workspace.spare.count * sizeof(Candidate), 16384) / sizeof(Lane<T>));
        const Quantization quantization = sweep.quantization;
        const size_t step = sweep.row_step;
        bool finite = true;
        for (uint32_t pass = 0; pass < sweep.passes; pass++) {
            for (uint32_t start = 0; start < sweep.rows; start += most) {
                const size_t rows = smaller(most, sweep.rows - start), row_stride = sweep.planes ? 1 : sweep.stride;
                const T* data = data_of<T>(sweep.array, sweep.offset + pass * sweep.pass_stride + start * row_stride);
                float* __restrict bounds = at(plan.workspace.bounds) + sweep.first_row + pass * sweep.pass_step + start * step;
                auto* maxima = static_cast<Lane<T>*>(in_place ? static_cast<void*>(bounds) : at(plan.workspace.spare));
                finite &= sweep.planes ? max_of_planes(data, rows, sweep.stride, sweep.columns, maxima)
                                       : max_of_rows(data, rows, sweep.stride, sweep.lead, sweep.columns, maxima);
                if (in_place) continue;
                const auto real = [&](size_t i) { return (float(load<Lane<T>>(maxima + i)) - quantization.zero) * quantization.scale; };
                if (sweep.first) {
                    for (size_t i = 0; i < rows; i++) bounds[i * step] = real(i);
                } else {
                    for (size_t i = 0; i < rows; i++) bounds[i * step] = larger(bounds[i * step], real(i));
                }
            }
        }
        return finite;
    }

    template <class T>
    bool run(const Check& check) const {
        if constexpr (is_float<T>) {
            for (size_t pass = 0; pass < check.passes; pass++) {
                const T* data = data_of<T>(check.array, check.offset + pass * check.pass_stride);
                if (!all_finite(data, check.runs, check.run_stride, check.count)) return false;
            }
        }
        return true;
    }

    bool real_rows_are_finite(uint32_t real_rows) const {
        for (const Head& head : plan.counted) {
            for (uint32_t row = head.first_row; row < smaller(head.first_row + head.rows, real_rows); row++) {
                for (uint32_t column = 0; column < head.columns; column++) {
                    if (!is_finite(read({&head, 1}, row, column))) return false;
                }
            }
        }
        return true;
    }

    void bound_softmax(uint32_t rows) const {
        float *bounds = at(plan.workspace.bounds), *values = at(plan.workspace.values);
        for (uint32_t row = 0; row < rows; row++) {
            if (plan.scoring.background >= 0) {  // a class's share is at most what it would be against the background alone
                bounds[row] = larger(bounds[row] - read(plan.scores, row, uint32_t(plan.scoring.background)), -FLT_MAX);
            } else {
                read(plan.scores, row, 0, plan.score_columns, values);
                bounds[row] = largest_share_bound(values, plan.score_columns, bounds[row]);
            }
        }
    }

    // Where one factor is at most 1, the other must reach the floor alone, and most rows need no arithmetic at all.
    void bound_products(uint32_t rows, float floor) const {
        const Scoring& scoring = plan.scoring;
        const bool logits = classes_are_logits(), both_squashed = logits && scoring.squash_objectness;
        const float least_class = both_squashed ? logit_reaching(factor_reaching(floor, scoring.class_weight, 1, 1)) : -infinity;
        const float needed = factor_reaching(floor, scoring.objectness_weight, 1, 1);
        const float least_objectness = scoring.squash_objectness ? logit_reaching(needed) : needed;
        float* bounds = at(plan.workspace.bounds);
        for (uint32_t row = 0; row < rows; row++) {
            const float best = bounds[row];
            bounds[row] = -infinity;
            if (best < least_class) continue;
            const float raw = read(plan.objectness, row);
            if (raw < least_objectness && (logits || (best <= 1 && (raw >= 0 || scoring.squash_objectness)))) continue;
            const float objectness = scoring.squash_objectness ? sigmoid32(raw) : raw;
            const float top = logits ? sigmoid32(best) * (1 + slack) + tiny : best;
            if (objectness >= scoring.objectness_floor) bounds[row] = objectness < 0 ? infinity : combine(top, objectness);
        }
    }
};

}  // namespace
}  // namespace detcli
