// The types in which tensors are stored. Everything here has internal linkage, because vector.cpp includes it under
// other instruction sets and the linker must not share its copies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace detcli {

enum class Stored { float32, float16, float64, uint8, int8, uint16, int16, int32, int64 };
constexpr int score_types = 7;  // the last two hold only class ids

struct Half {
    uint16_t bits;
};

// A stored value q means (q - zero) * scale.
struct Quantization {
    float scale = 1, zero = 0;
};

template <class To, class From>
static inline To bits_as(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

// Arrays need not be aligned.
template <class T>
static inline T load(const void* data, ptrdiff_t index = 0) {
    T value;
    std::memcpy(&value, static_cast<const char*>(data) + index * ptrdiff_t(sizeof(T)), sizeof value);
    return value;
}

template <class T>
static inline float widen(T value) {
    return float(value);
}

static inline float widen(Half value) {
    const uint32_t sign = uint32_t(value.bits & 0x8000) << 16, rest = value.bits & 0x7fff;
    if (rest < 0x400) return bits_as<float>(sign | bits_as<uint32_t>(float(rest) * 0x1p-24f));
    return bits_as<float>(sign | ((rest << 13) + (rest >= 0x7c00 ? 0x70000000u : 0x38000000u)));
}

static inline float dequantize(float stored, Quantization q) { return (stored - q.zero) * q.scale; }

// Calls `use` with a value of the C++ type that `type` names.
template <class Use>
static inline auto with_type(Stored type, Use use) {
    switch (type) {
        case Stored::float32: return use(float());
        case Stored::float16: return use(Half());
        case Stored::float64: return use(double());
        case Stored::uint8: return use(uint8_t());
        case Stored::int8: return use(int8_t());
        case Stored::uint16: return use(uint16_t());
        case Stored::int16: return use(int16_t());
        case Stored::int32: return use(int32_t());
        default: return use(int64_t());
    }
}

}  // namespace detcli
