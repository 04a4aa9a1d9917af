// The few vector operations that differ between instruction sets. Only vector.cpp includes this.
#pragma once

#include <type_traits>

#include "stored.h"

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace detcli {
namespace {

#if defined(__AVX2__)
constexpr size_t register_bytes = 32;
constexpr const char* instruction_set = "AVX2";
#else
constexpr size_t register_bytes = 16;
#if defined(__SSE2__)
constexpr const char* instruction_set = "SSE2";
#elif defined(__aarch64__)
constexpr const char* instruction_set = "NEON";
#else
constexpr const char* instruction_set = "generic";
#endif
#endif

template <class T, size_t Bytes>
struct VectorOf {
    typedef T type __attribute__((vector_size(Bytes)));
};
template <class T, size_t Bytes = register_bytes>
using Vector = typename VectorOf<T, Bytes>::type;

// Integers are compared as they are stored, and every kind of float as float32.
template <class T>
using Lane = std::conditional_t<std::is_integral_v<T>, T, float>;

template <class V>
inline V larger(V a, V b) {
    return b < a ? a : b;
}

template <class V>
inline V smaller(V a, V b) {
    return a < b ? a : b;
}

#if defined(__aarch64__)
inline Vector<float> larger(Vector<float> a, Vector<float> b) { return vmaxq_f32(a, b); }
inline Vector<float> smaller(Vector<float> a, Vector<float> b) { return vminq_f32(a, b); }
#elif defined(__SSE2__)
inline Vector<float, 16> larger(Vector<float, 16> a, Vector<float, 16> b) { return _mm_max_ps(a, b); }
inline Vector<float, 16> smaller(Vector<float, 16> a, Vector<float, 16> b) { return _mm_min_ps(a, b); }
#endif
#if defined(__AVX2__)
inline Vector<float> larger(Vector<float> a, Vector<float> b) { return _mm256_max_ps(a, b); }
inline Vector<float> smaller(Vector<float> a, Vector<float> b) { return _mm256_min_ps(a, b); }
#endif

template <class T, size_t Bytes = register_bytes>
inline Vector<Lane<T>, Bytes> load_lanes(const void* data, ptrdiff_t index) {
    using V = Vector<Lane<T>, Bytes>;
    const char* at = static_cast<const char*>(data) + index * ptrdiff_t(sizeof(T));
    if constexpr (std::is_same_v<T, Lane<T>>) return load<V>(at);
#if defined(__F16C__)
    else if constexpr (std::is_same_v<T, Half> && Bytes == 32) return _mm256_cvtph_ps(load<__m128i>(at));
#elif defined(__aarch64__)
    else if constexpr (std::is_same_v<T, Half>) return vcvt_f32_f16(load<float16x4_t>(at));
#endif
    else {
        V lanes = {};
        for (size_t i = 0; i < Bytes / sizeof(float); i++) lanes[i] = widen(load<T>(at, i));
        return lanes;
    }
}

template <class L, size_t Bytes>
inline L largest_lane(Vector<L, Bytes> v) {
    if constexpr (Bytes > 16) {
        return largest_lane<L, 16>(larger(load<Vector<L, 16>>(&v, 0), load<Vector<L, 16>>(&v, 1)));
    } else {
        using V = Vector<L, 16>;
        using Words = Vector<uint64_t, 16>;
        v = larger(v, V(Words{Words(v)[1], Words(v)[1]}));
        v = larger(v, V(Words(v) >> 32));
        if constexpr (sizeof(L) <= 2) v = larger(v, V(Words(v) >> 16));
        if constexpr (sizeof(L) == 1) v = larger(v, V(Words(v) >> 8));
        return v[0];
    }
}

// A comparison's result as a word, with `mask_bits` bits for each of its bytes.
#if defined(__AVX2__)
constexpr size_t mask_bits = 1;
inline uint64_t mask_of(Vector<uint8_t> bytes) { return uint32_t(_mm256_movemask_epi8(__m256i(bytes))); }
#elif defined(__SSE2__)
constexpr size_t mask_bits = 1;
inline uint64_t mask_of(Vector<uint8_t> bytes) { return uint32_t(_mm_movemask_epi8(__m128i(bytes))); }
#elif defined(__aarch64__)
constexpr size_t mask_bits = 4;
inline uint64_t mask_of(Vector<uint8_t> bytes) { return bits_as<uint64_t>(vshrn_n_u16(uint16x8_t(bytes), 4)); }
#else
constexpr size_t mask_bits = 1;
inline uint64_t mask_of(Vector<uint8_t> bytes) {
    uint64_t mask = 0;
    for (size_t i = 0; i < register_bytes; i++) mask |= uint64_t(bytes[i] & 1) << i;
    return mask;
}
#endif

}  // namespace
}  // namespace detcli
