// The few vector operations that differ between instruction sets. Without DETCLI_VECTORS the engine uses plain loops.
#pragma once

#include "stored.h"

#if defined(DETCLI_PLAIN) || !defined(__GNUC__)
#elif defined(__SSE2__)
#define DETCLI_VECTORS
#include <immintrin.h>
#elif defined(__aarch64__) && defined(__ARM_NEON) && defined(__AARCH64EL__)
#define DETCLI_VECTORS
#include <arm_neon.h>
#elif defined(__ARM_FEATURE_SIMD32)
#define DETCLI_FOUR_BYTES  // a 32-bit Arm register compares four bytes at once
#endif

namespace detcli {
namespace {

// The address may lie past the array, so it is no pointer.
// A function that only prefetches must be inlined too: GCC drops a call to it, as one that has no effect.
DETCLI_INLINE void prefetch([[maybe_unused]] const void* data, [[maybe_unused]] size_t bytes = 0) {
#if defined(DETCLI_VECTORS)
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(data) + bytes));
#endif
}

#if defined(DETCLI_VECTORS)

#if defined(__AVX2__)
constexpr size_t register_bytes = 32;
#else
constexpr size_t register_bytes = 16;
#endif

template <class T, size_t Bytes>
struct VectorOf {
    typedef T type __attribute__((vector_size(Bytes)));
};
template <class T, size_t Bytes = register_bytes>
using Vector = typename VectorOf<T, Bytes>::type;
using Floats = Vector<float>;

#if defined(__aarch64__)
DETCLI_INLINE Floats larger(Floats a, Floats b) { return vmaxq_f32(a, b); }
DETCLI_INLINE Floats smaller(Floats a, Floats b) { return vminq_f32(a, b); }
#else
DETCLI_INLINE Vector<float, 16> larger(Vector<float, 16> a, Vector<float, 16> b) { return _mm_max_ps(a, b); }
DETCLI_INLINE Vector<float, 16> smaller(Vector<float, 16> a, Vector<float, 16> b) { return _mm_min_ps(a, b); }
#endif
#if defined(__AVX2__)
DETCLI_INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
DETCLI_INLINE Floats smaller(Floats a, Floats b) { return _mm256_min_ps(a, b); }
#endif

// GCC would load a vector again for each of its uses, and loads are what a scan is short of.
template <class V>
DETCLI_INLINE V loaded_once(V value) {
#if defined(__SSE2__)
    __asm__("" : "+x"(value));
#endif
    return value;
}

template <class T, size_t Bytes = register_bytes>
DETCLI_INLINE Vector<Lane<T>, Bytes> load_lanes(const T* data) {
    using V = Vector<Lane<T>, Bytes>;
    if constexpr (is_same<T, Lane<T>>) return load<V>(data);
#if defined(__F16C__) && defined(__AVX2__)
    else if constexpr (is_same<T, Half> && Bytes == 32) return _mm256_cvtph_ps(load<__m128i>(data));
#elif defined(__aarch64__)
    else if constexpr (is_same<T, Half>) return vcvt_f32_f16(load<float16x4_t>(data));
#endif
    else {
        V lanes = {};
        for (size_t i = 0; i < Bytes / sizeof(float); i++) lanes[i] = to_lane(load<T>(data, ptrdiff_t(i)));
        return lanes;
    }
}

// Halves a vector by taking the larger of each two lanes, until it has 16 bytes.
template <class L, size_t Bytes>
DETCLI_INLINE Vector<L, 16> narrowed(Vector<L, Bytes> v) {
    using Halved = Vector<L, (Bytes > 16 ? Bytes / 2 : 16)>;
    if constexpr (Bytes > 16) return narrowed<L, Bytes / 2>(larger(load<Halved>(&v, 0), load<Halved>(&v, 1)));
    else return v;
}

// Halves two vectors as `narrowed` does, and interleaves them: the even lanes are from `a`, the odd ones from `b`.
template <class L>
DETCLI_INLINE Vector<L, 16> folded(Vector<L, 16> a, Vector<L, 16> b) {
    using V = Vector<L, 16>;
#if defined(__aarch64__)
    if constexpr (sizeof(L) == 1) return larger(V(vzip1q_u8(uint8x16_t(a), uint8x16_t(b))), V(vzip2q_u8(uint8x16_t(a), uint8x16_t(b))));
    else if constexpr (sizeof(L) == 2)
        return larger(V(vzip1q_u16(uint16x8_t(a), uint16x8_t(b))), V(vzip2q_u16(uint16x8_t(a), uint16x8_t(b))));
    else return larger(vzip1q_f32(a, b), vzip2q_f32(a, b));
#else
    if constexpr (sizeof(L) == 1) return larger(V(_mm_unpacklo_epi8(__m128i(a), __m128i(b))), V(_mm_unpackhi_epi8(__m128i(a), __m128i(b))));
    else if constexpr (sizeof(L) == 2)
        return larger(V(_mm_unpacklo_epi16(__m128i(a), __m128i(b))), V(_mm_unpackhi_epi16(__m128i(a), __m128i(b))));
    else return larger(V(_mm_unpacklo_ps(a, b)), V(_mm_unpackhi_ps(a, b)));
#endif
}

// In each 16 bytes, interleaves the low or the high two floats of `a` and `b`.
template <bool High>
DETCLI_INLINE Floats zipped(Floats a, Floats b) {
#if defined(__aarch64__)
    return High ? vzip2q_f32(a, b) : vzip1q_f32(a, b);
#elif defined(__AVX2__)
    return High ? _mm256_unpackhi_ps(a, b) : _mm256_unpacklo_ps(a, b);
#else
    return High ? _mm_unpackhi_ps(a, b) : _mm_unpacklo_ps(a, b);
#endif
}

// Returns the real values of adjacent elements.
template <class T, size_t Bytes = register_bytes>
DETCLI_INLINE Vector<float, Bytes> load_real(const T* data, Quantization quantization) {
    if constexpr (is_float<T>) {
        return load_lanes<T, Bytes>(data);
    } else {
        Vector<int32_t, Bytes> wide = {};
        for (size_t i = 0; i < Bytes / sizeof(float); i++) wide[i] = int32_t(load<T>(data + i));
        return (__builtin_convertvector(wide, Vector<float, Bytes>) - quantization.zero) * quantization.scale;
    }
}

// Returns four adjacent real values in each 16 bytes of a vector. Each next four are `step` further on.
template <class T>
DETCLI_INLINE Floats load_fours(const T* data, [[maybe_unused]] size_t step, Quantization quantization) {
#if defined(__AVX2__)
    return _mm256_set_m128(load_real<T, 16>(data + step, quantization), load_real<T, 16>(data, quantization));
#else
    return load_real<T>(data, quantization);
#endif
}

// A comparison's result as a word, with `mask_bits` bits for each of its bytes.
#if defined(__AVX2__)
constexpr size_t mask_bits = 1;
DETCLI_INLINE uint64_t mask_of(Vector<uint8_t> bytes) { return uint32_t(_mm256_movemask_epi8(__m256i(bytes))); }
#elif defined(__SSE2__)
constexpr size_t mask_bits = 1;
DETCLI_INLINE uint64_t mask_of(Vector<uint8_t> bytes) { return uint32_t(_mm_movemask_epi8(__m128i(bytes))); }
#else
constexpr size_t mask_bits = 4;
DETCLI_INLINE uint64_t mask_of(Vector<uint8_t> bytes) { return bits_as<uint64_t>(vshrn_n_u16(uint16x8_t(bytes), 4)); }
#endif

// The lanes in which a comparison holds, lowest first.
template <class L>
class Hits {
public:
    template <class Comparison>
    DETCLI_INLINE explicit Hits(Comparison holds) : mask_(mask_of(Vector<uint8_t>(holds)) & first_bits) {}
    DETCLI_INLINE explicit operator bool() const { return mask_; }
    DETCLI_INLINE void drop_below(size_t lane) { mask_ &= ~uint64_t(0) << lane * lane_bits; }
    DETCLI_INLINE uint32_t take() {
        const uint32_t lane = uint32_t(__builtin_ctzll(mask_)) / lane_bits;
        mask_ &= mask_ - 1;
        return lane;
    }

private:
    static constexpr uint32_t lane_bits = sizeof(L) * mask_bits;
    static constexpr uint64_t first_bits = ~uint64_t(0) / ((uint64_t(1) << lane_bits) - 1);
    uint64_t mask_;
};

#elif defined(DETCLI_FOUR_BYTES)

template <class T>
DETCLI_INLINE uint32_t larger_bytes(uint32_t a, uint32_t b) {
    uint32_t result;  // one statement, so that nothing comes between the flags and their use
    if constexpr (is_same<T, int8_t>) __asm__("ssub8 %0, %1, %2\n\tsel %0, %1, %2" : "=&r"(result) : "r"(a), "r"(b) : "cc");
    else __asm__("usub8 %0, %1, %2\n\tsel %0, %1, %2" : "=&r"(result) : "r"(a), "r"(b) : "cc");
    return result;
}

#endif

}  // namespace
}  // namespace detcli
