// Raw values into scores, exactly as core/nms/candidates.py computes them, and the way back from a score to a raw value.
#pragma once

#include "frame.h"

namespace detcli {
namespace {

// Bounds are loosened by this much, to stay bounds however the exact score is rounded.
constexpr float slack = 1e-5f;
constexpr float tiny = 1e-30f;  // near the subnormals a relative slack is not enough

// Returns a value below which no sigmoid reaches `score`. The slack allows logf, whose table is small.
inline float logit_reaching(float score) {
    const double loose = double(smaller(score, 1.0f)) * (1 - double(slack));
    return score > tiny ? logf(float(loose / (1 - loose))) - 10 * slack : -FLT_MAX;
}

// A class's real value before its activation.
struct Raw {
    float value;
    const float* sigmoid;  // where a table has it
};

// What turns one row's raw values into scores.
struct RowScale {
    float objectness = 1;
    double largest = 0, total = 1;  // softmax
};

struct Scores : Frame {
    DETCLI_INLINE bool has_objectness() const { return plan.objectness.count; }
    DETCLI_INLINE bool uses(Activation activation) const { return plan.scoring.activation == activation; }
    DETCLI_INLINE bool rows_differ() const { return has_objectness() || uses(Activation::softmax); }

    float objectness_of(uint32_t row) const {
        const float raw = read(plan.objectness, row);
        return plan.scoring.squash_objectness ? sigmoid32(raw) : raw;
    }

    DETCLI_INLINE RowScale scale_of(uint32_t row) const {
        RowScale scale;
        if (has_objectness()) scale.objectness = objectness_of(row);
        if (uses(Activation::softmax)) add_up(row, scale);
        return scale;
    }

    void add_up(uint32_t row, RowScale& scale) const {
        float* values = at(plan.workspace.values);
        read(plan.scores, row, 0, plan.score_columns, values);
        float largest = values[0];
        for (uint32_t i = 1; i < plan.score_columns; i++) largest = larger(largest, values[i]);
        scale.largest = double(largest);
        scale.total = 0;
        for (uint32_t i = 0; i < plan.score_columns; i++) scale.total += exp(double(values[i]) - scale.largest);
    }

    float combine(float class_score, float objectness) const {
        const Scoring& scoring = plan.scoring;
        if (scoring.combine == Combine::weighted)
            return power32(class_score, scoring.class_weight) * power32(objectness, scoring.objectness_weight);
        const float product = class_score * objectness;
        return scoring.combine == Combine::geometric_mean ? sqrtf(larger(product, 0.0f)) : product;
    }

    // Returns a value below which one factor of `combine` cannot reach `score`, given the other and both their weights.
    float factor_reaching(float score, float weight, float other, float other_weight) const {
        const bool weighted = plan.scoring.combine == Combine::weighted;
        const float product = plan.scoring.combine == Combine::geometric_mean ? score * fabsf(score) : score;
        if (weighted) other = power32(other, other_weight);
        if (product < tiny || other < tiny) return -infinity;
        const float factor = smaller(product / other, 1 / tiny) * (1 - slack);
        return (weighted ? smaller(power32(factor, 1 / weight), 1 / tiny) * (1 - slack) : factor) - tiny;
    }

    DETCLI_INLINE float score_of(Raw raw, const RowScale& scale) const {
        float score = raw.value;
        if (uses(Activation::sigmoid)) score = raw.sigmoid ? *raw.sigmoid : sigmoid32(raw.value);
        if (uses(Activation::softmax)) score = float(exp(double(raw.value) - scale.largest) / scale.total);
        return has_objectness() ? combine(score, scale.objectness) : score;
    }

    // Returns a raw value below which no class of the row reaches `score`.
    float raw_reaching(float score, const RowScale& scale) const {
        if (has_objectness()) {
            score = factor_reaching(score, plan.scoring.class_weight, scale.objectness, plan.scoring.objectness_weight);
            if (score == -infinity) return score;
        }
        if (uses(Activation::none)) return score;
        if (uses(Activation::sigmoid)) return logit_reaching(score);
        if (score < tiny) return -infinity;
        const float raw = float(scale.largest + log(double(score) * scale.total) - double(slack));
        return raw - fabsf(raw) * FLT_EPSILON;
    }

    // Whether no cell of the 3 x 3 around a candidate has a higher score for its class.
    bool is_peak(const Candidate& candidate, float raw) const {
        const Level* level = plan.selection.levels.items;
        while (candidate.row - level->first_row >= level->rows) level++;
        const uint32_t width = level->width, cells = width * level->height, own = candidate.row - level->first_row;
        const uint32_t step = plan.selection.anchor_major ? 1 : level->rows / cells, cell = own / step % cells;
        const uint32_t x = cell % width, y = cell / width, origin = candidate.row - cell * step;
        for (uint32_t j = y ? y - 1 : 0; j <= y + 1 && j < level->height; j++) {
            for (uint32_t i = x ? x - 1 : 0; i <= x + 1 && i < width; i++) {
                const uint32_t row = origin + (j * width + i) * step;
                const float other = read(plan.scores, row, candidate.column);
                if (!rows_differ() && other <= raw) continue;
                const RowScale scale = scale_of(row);
                if (has_objectness() && scale.objectness < plan.scoring.objectness_floor) continue;
                if (score_of({other, nullptr}, scale) > candidate.score) return false;
            }
        }
        return true;
    }
};

}  // namespace
}  // namespace detcli
