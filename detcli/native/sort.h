// Candidates, and the order in which NMS visits them.
#pragma once

#include <vector>

#include "stored.h"

namespace detcli {

struct Candidate {
    float score;
    uint32_t row, column;
};

// An integer that rises as the value falls. Both zeros have the same one.
inline uint32_t falling_key(float value) {
    const uint32_t bits = bits_as<uint32_t>(value + 0.0f);
    return bits >> 31 ? bits : ~bits & 0x7fffffff;
}

inline float value_of_key(uint32_t key) { return bits_as<float>(key >> 31 ? key : ~key & 0x7fffffff); }

inline bool goes_before(const Candidate& a, const Candidate& b, bool class_first) {
    if (a.score != b.score) return a.score > b.score;
    return (class_first && a.column != b.column) || a.row == b.row ? a.column < b.column : a.row < b.row;
}

// Sorts candidates that arrive by row, then column, into the order of `goes_before`.
void sort_candidates(std::vector<Candidate>& candidates, std::vector<Candidate>& spare, bool class_first);

// Returns a value that at least `wanted` of the values reach, and not many more where they are spread out.
float value_near_rank(const float* values, size_t count, size_t wanted);

}  // namespace detcli
