// The same bits under any compiler flags: a setting that would change them is switched off, or refused.
#pragma once

#include <float.h>

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || __FINITE_MATH_ONLY__ || defined(_M_FP_FAST)
#error \
    "-ffast-math (or -Ofast) reorders arithmetic and hides NaN, so the detections would differ from detcli's. Compile this file with -fno-fast-math."
#endif
#if FLT_EVAL_METHOD == 1 || FLT_EVAL_METHOD == 2
#error \
    "This target keeps floats at a higher precision, so the detections would differ from detcli's. On 32-bit x86, compile with -msse2 -mfpmath=sse."
#endif
static_assert(
    sizeof 0.1 == 8,
    "Constants must have 64 bits, or the detections would differ from detcli's. Compile this file without -fsingle-precision-constant.");

// A fused multiply-add rounds once where the frameworks round twice, and compilers fuse unless told not to.
#if defined(__clang__)
// Clang has no macro for the parts of -ffast-math. This turns them off on the targets that know it.
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma clang diagnostic ignored "-Wunknown-pragmas"
#pragma float_control(precise, on)
#pragma clang diagnostic pop
#pragma clang fp contract(off)
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off")
#elif defined(_MSC_VER)
#pragma fp_contract(off)
#else
#pragma STDC FP_CONTRACT OFF
#endif
