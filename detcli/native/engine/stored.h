// The types in which tensors are stored.
#pragma once

#include "basics.h"

namespace detcli {
namespace {

struct Half {
    uint16_t bits;
};

template <class T>
constexpr bool is_float = is_same<T, float> || is_same<T, Half> || is_same<T, double>;
template <class T>
constexpr bool is_short_integer = !is_float<T> && sizeof(T) <= 2;

// Short integers are compared as they are stored, and every other type as float32.
template <class T, bool = is_short_integer<T>>
struct LaneOf {
    using type = float;
};
template <class T>
struct LaneOf<T, true> {
    using type = T;
};
template <class T>
using Lane = typename LaneOf<T>::type;

template <class T>
DETCLI_INLINE Lane<T> to_lane(T value) {
    return Lane<T>(value);
}

DETCLI_INLINE float to_lane(Half value) {
    const uint32_t sign = uint32_t(value.bits & 0x8000) << 16, rest = value.bits & 0x7fffu;
    if (rest < 0x400) return bits_as<float>(sign | bits_as<uint32_t>(float(rest) * 0x1p-24f));
    return bits_as<float>(sign | ((rest << 13) + (rest >= 0x7c00 ? 0x70000000u : 0x38000000u)));
}

template <class T>
DETCLI_INLINE float real_value(T stored, Quantization quantization) {
    if constexpr (is_float<T>) return to_lane(stored);
    else return (float(stored) - quantization.zero) * quantization.scale;
}

DETCLI_INLINE bool is_count(float value, uint32_t most) { return value >= 0 && value <= float(most) && value == float(uint32_t(value)); }

// Returns a short integer below which none reaches the real value `floor`.
template <class T>
int32_t stored_floor(float floor, Quantization quantization) {
    constexpr int32_t span = int32_t(1) << 8 * sizeof(T), low = T(-1) < 0 ? -span / 2 : 0, high = low + span - 1;
    const float guess = floor / quantization.scale + quantization.zero - 1;
    int32_t value = guess > float(high) ? high : guess > float(low) ? int32_t(guess) : low;
    while (value < high && real_value(value, quantization) < floor) value++;
    return value;
}

}  // namespace
}  // namespace detcli
