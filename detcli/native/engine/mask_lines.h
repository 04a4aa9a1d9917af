// The inner loops of a mask, each along one line of it.
#pragma once

#include "frame.h"
#include "lanes.h"

namespace detcli {
namespace {

template <class V, class S>
DETCLI_INLINE V blend(V first, V second, S share) {
    return first * (1 - share) + second * share;
}

#if defined(DETCLI_VECTORS)
constexpr uint32_t cell_lanes = sizeof(Floats) / sizeof(float);

// Returns the logits of `cell_lanes` cells whose prototypes lie side by side. Each logit is a running sum, so the
// products are transposed to put each cell in a lane of its own.
template <class T>
DETCLI_INLINE Floats logits_across(const T* data, size_t step, Quantization quantization, const float* weights, uint32_t count) {
    Floats sums = {};
    for (uint32_t i = 0; i < count; i += 4) {
        const Floats four = load_fours(weights + i, 0, {});
        const auto products = [&](size_t cell) { return four * load_fours(data + cell * step + i, 4 * step, quantization); };
        const Floats a = products(0), b = products(1), c = products(2), d = products(3);
        const Floats low[] = {zipped<false>(a, c), zipped<false>(b, d)}, high[] = {zipped<true>(a, c), zipped<true>(b, d)};
        sums = sums + zipped<false>(low[0], low[1]) + zipped<true>(low[0], low[1]);
        sums = sums + zipped<false>(high[0], high[1]) + zipped<true>(high[0], high[1]);
    }
    return sums;
}
#endif

// Writes the logits of the cells from `left` to `right` of a line of `width`, and perhaps of a few more. `step` leads
// from one cell to the next.
template <class T>
void add_prototypes(Row<T> cells, size_t step, const float* weights, uint32_t count, uint32_t left, uint32_t right,
                    [[maybe_unused]] uint32_t width, float* logits) {
    const T* const line = cells.data;
#if defined(DETCLI_VECTORS)
    const bool planes = step == 1, across = cells.stride == 1 && count % 4 == 0;
    for (; left < right && width >= cell_lanes && !cells.channels && (planes || across); left += cell_lanes) {
        const uint32_t first = smaller(left, width - cell_lanes);
        Floats sums = {};
        if (!planes) sums = logits_across(line + first * step, step, cells.quantization, weights, count);
        for (uint32_t i = 0; planes && i < count; i++) sums += weights[i] * load_real(line + first + i * cells.stride, cells.quantization);
        store(logits + first, sums);
    }
#endif
    for (; left < right; left++) {
        cells.data = line + left * step;
        float sum = 0;
        for (uint32_t i = 0; i < count; i++) sum += weights[i] * cells[i];
        logits[left] = sum;
    }
}

// The sources of a line's samples, as columns.
struct Taps {
    int32_t *lows, *highs;
    float* shares;
};

// Calls step(i) for each i below `count`, in blocks of a fixed size that compilers vectorise. The last block overlaps.
template <int32_t Block = 32, class Step>
DETCLI_INLINE void in_blocks(int32_t count, Step step) {
#if defined(DETCLI_VECTORS)
    if constexpr (Block > 1) {
        if (count < Block) return in_blocks < Block == 32 ? 8 : 1 > (count, step);
    }
    for (int32_t start = 0; start < count; start += Block) {
        const ptrdiff_t first = smaller(start, count - Block);
        for (ptrdiff_t i = 0; i < Block; i++) step(first + i);
    }
#else
    for (int32_t i = 0; i < count; i++) step(i);
#endif
}

// It may read the seven floats after the last source.
inline void blend_across(const float* source, const Taps& taps, int32_t count, float* __restrict out) {
    int32_t i = 0;
#if defined(DETCLI_VECTORS) && defined(__AVX2__)
    // Where a line grows, eight samples have all their sources in one vector.
    for (; i < count && count >= 8; i += 8) {
        const int32_t first = smaller(i, count - 8), base = taps.lows[first];
        if (taps.highs[first + 7] - base > 7) break;
        const auto pick = [&](const int32_t* places) {
            return Floats(_mm256_permutevar8x32_ps(load<Floats>(source + base), __m256i(load<Vector<int32_t>>(places + first) - base)));
        };
        store(out + first, blend(pick(taps.lows), pick(taps.highs), load<Floats>(taps.shares + first)));
    }
#endif
    for (; i < count; i++) out[i] = blend(source[taps.lows[i]], source[taps.highs[i]], taps.shares[i]);
}

inline void blend_down(const float* __restrict above, const float* __restrict below, float share, int32_t count, float* __restrict out) {
    in_blocks(count, [=](ptrdiff_t i) { out[i] = blend(above[i], below[i], share); });
}

inline void threshold_down(const float* __restrict above, const float* __restrict below, float share, int32_t count,
                           uint8_t* __restrict out) {
    in_blocks(count, [=](ptrdiff_t i) { out[i] = blend(above[i], below[i], share) > 0; });
}

}  // namespace
}  // namespace detcli
