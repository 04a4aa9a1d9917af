// The mean of a softmax over bins (DFL), for a box's four sides at once and without the C library's exp.
#pragma once

#include "lanes.h"

namespace detcli {
namespace {

// Rounds a mean that is known to within `error` of itself; false if so little could change the float32.
DETCLI_INLINE bool round_surely(double mean, double error, float& rounded) {
    rounded = float(mean * (1 - error));
    return rounded == float(mean * (1 + error));
}

#if defined(DETCLI_VECTORS)

// Returns exp to within 1e-11 of itself, for values from -700 to 700: 2^n times the Taylor series of what is left.
DETCLI_INLINE Vector<double> near_exp(Vector<double> x) {
    constexpr double log2_e = 1.4426950408889634, ln_2 = 0.6931471805599453;
    constexpr double shift = 0x1.8p52 + 1023;  // adding this leaves n, with a double's bias, in the lowest bits
    const Vector<double> shifted = x * log2_e + shift, r = x - (shifted - shift) * ln_2, r2 = r * r, r4 = r2 * r2;
    const Vector<double> low = (1 + r) + r2 * (1.0 / 2 + r * (1.0 / 6));
    const Vector<double> high = (1.0 / 24 + r * (1.0 / 120)) + r2 * (1.0 / 720 + r * (1.0 / 5040));
    return (low + r4 * (high + r4 * (1.0 / 40320 + r * (1.0 / 362880)))) *
           bits_as<Vector<double>>(bits_as<Vector<uint64_t>>(shifted) << 52);
}

// `logits` is [4, bins]. Returns false, about once in 300 boxes, if the result must come from the library's exp after all.
inline bool quick_means(const float* logits, uint32_t bins, float* means) {
    constexpr size_t lanes = register_bytes / sizeof(double);
    constexpr double largest_logit = 300;  // within this, no logit need be subtracted: it cancels out of the mean
    bool sure = true;
    for (size_t first = 0; first < 4; first += lanes) {
        Vector<double> total = {}, weighted = {}, largest_square = {};
        for (size_t bin = bins; bin--;) {
            Vector<double> x = {};
            for (size_t lane = 0; lane < lanes; lane++) x[lane] = double(logits[(first + lane) * bins + bin]);
            largest_square = larger(largest_square, x * x);
            weighted += total;
            total += near_exp(x);
        }
        for (size_t lane = 0; lane < lanes; lane++) {
            sure = sure && largest_square[lane] <= largest_logit * largest_logit &&
                   round_surely(weighted[lane] / total[lane], 4e-11, means[first + lane]);
        }
    }
    return sure;
}

#else

DETCLI_INLINE bool quick_means(const float*, uint32_t, float*) { return false; }

#endif

}  // namespace
}  // namespace detcli
