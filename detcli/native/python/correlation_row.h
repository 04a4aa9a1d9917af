// The inner loop of a correlation, for kernels.cpp.
#pragma once

#include "../engine/lanes.h"
#include "kernels.h"

namespace detcli {
namespace {

#if !defined(DETCLI_VECTORS)
template <class T>
using Vector [[gnu::vector_size(16)]] = T;
using Floats = Vector<float>;
#endif
constexpr size_t float_lanes = sizeof(Floats) / sizeof(float);

// Two vectors of x by `Shifts` shifts stay in registers while the channels go by.
template <size_t Shifts, bool Subtract>
void correlate_tile(const RowCorrelation& row, size_t shift, size_t x, size_t channel, size_t end) {
    Floats sums[Shifts][2];
    ptrdiff_t offsets[Shifts];
    for (size_t s = 0; s < Shifts; s++) {
        offsets[s] = row.shifts[shift + s];
        for (size_t v = 0; v < 2; v++) sums[s][v] = Floats{};
    }
    const float *first = row.first + channel * row.width + x, *second = row.second + channel * row.second_width + x;
    for (; channel < end; channel++, first += row.width, second += row.second_width) {
        for (size_t v = 0; v < 2; v++) {
            const Floats a = load<Floats>(first, v);
            for (size_t s = 0; s < Shifts; s++) {
                const Floats b = load<Floats>(second + offsets[s], v);
                sums[s][v] += Subtract ? Floats(Vector<uint32_t>(a - b) & 0x7fffffff) : a * b;
            }
        }
    }
    for (size_t s = 0; s < Shifts; s++) {
        for (size_t v = 0; v < 2; v++) {
            float* at = row.sums + (shift + s) * row.width + x + v * float_lanes;
            const Floats total = load<Floats>(at) + sums[s][v];
            store(at, total);
        }
    }
}

template <bool Subtract>
void correlate_tiles(const RowCorrelation& row) {
    constexpr size_t channels_in_cache = 32;
    for (size_t channel = 0; channel < row.channels; channel += channels_in_cache) {
        const size_t end = smaller(channel + channels_in_cache, row.channels);
        for (size_t x = 0; x < row.width; x += 2 * float_lanes) {
            size_t shift = 0;
            for (; shift + 5 <= row.shift_count; shift += 5) correlate_tile<5, Subtract>(row, shift, x, channel, end);
            for (; shift < row.shift_count; shift++) correlate_tile<1, Subtract>(row, shift, x, channel, end);
        }
    }
}

void correlate_row(const RowCorrelation& row) { row.subtract ? correlate_tiles<true>(row) : correlate_tiles<false>(row); }

}  // namespace
}  // namespace detcli
