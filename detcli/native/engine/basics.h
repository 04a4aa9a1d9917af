// What the C++ library would give, if a board had one. Everything is in an unnamed namespace, here and in the other
// headers: the engine is compiled once for each instruction set or detector, and the linker must not share the copies.
#pragma once

#include "exact.h"

#include <math.h>
#include <string.h>

#include "plan.h"

// For small functions in hot loops, which -Os would otherwise call.
#if defined(__GNUC__)
#define DETCLI_INLINED __attribute__((always_inline))  // follows a lambda's parameters
#else
#define DETCLI_INLINED
#endif
#define DETCLI_INLINE inline DETCLI_INLINED

namespace detcli {
namespace {

constexpr float infinity = HUGE_VALF;

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

template <class T>
DETCLI_INLINE T larger(T a, T b) {
    return b < a ? a : b;
}

template <class T>
DETCLI_INLINE T smaller(T a, T b) {
    return a < b ? a : b;
}

template <class T>
DETCLI_INLINE void swap(T& a, T& b) {
    const T first = a;
    a = b;
    b = first;
}

// Unrolled at any level of optimisation, so that four sums or vectors stay in registers.
template <class Step>
DETCLI_INLINE void four_times(Step step) {
    step(0), step(1), step(2), step(3);
}

// Arrays need not be aligned.
template <class T>
DETCLI_INLINE T load(const void* data, ptrdiff_t index = 0) {
    T value;
    memcpy(&value, static_cast<const char*>(data) + index * ptrdiff_t(sizeof(T)), sizeof value);
    return value;
}

template <class T>
DETCLI_INLINE void store(void* data, const T& value) {
    memcpy(data, &value, sizeof value);
}

template <class To, class From>
DETCLI_INLINE To bits_as(From from) {
    static_assert(sizeof(To) == sizeof(From));
    return load<To>(&from);
}

// Returns how many bits it takes to write the value.
DETCLI_INLINE int bit_width(uint32_t value) {
#if defined(__GNUC__)
    return value ? 32 - __builtin_clz(value) : 0;
#else
    int width = 0;
    for (; value; value >>= 1) width++;
    return width;
#endif
}

DETCLI_INLINE bool is_finite(float value) { return value - value == 0; }
DETCLI_INLINE bool is_finite(const Box& box) { return (box.x1 - box.x1) + (box.y1 - box.y1) + (box.x2 - box.x2) + (box.y2 - box.y2) == 0; }

// GCC 12's vectoriser fuses a sum of products that stands beside a difference of products, whatever it is told.
template <class T>
DETCLI_INLINE T unfused(T product) {
    const volatile T rounded = product;
    return rounded;
}

// Each rounds once, as core/arrays.py does.
inline float cos32(float angle) { return float(cos(double(angle))); }
inline float sin32(float angle) { return float(sin(double(angle))); }
inline float exp32(float value) { return float(exp(double(value))); }
inline float tanh32(float value) { return float(tanh(double(value))); }
inline float power32(float value, float exponent) { return float(pow(double(larger(value, 0.0f)), double(exponent))); }
inline float sigmoid32(float value) { return float(1 / (1 + exp(-double(value)))); }

}  // namespace
}  // namespace detcli
