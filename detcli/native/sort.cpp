#include "sort.h"

#include <algorithm>

namespace detcli {
namespace {

// A stable radix sort that spends passes only on the bits that differ: quantised scores need one or two.
template <class Key>
void radix_sort(std::vector<Candidate>& items, std::vector<Candidate>& spare, Key key) {
    uint32_t differing = 0;
    for (const Candidate& item : items) differing |= key(item) ^ key(items[0]);
    if (!differing) return;
    const int low = __builtin_ctz(differing), span = 32 - __builtin_clz(differing) - low;
    const int widest = items.size() < 2048 ? 9 : 11, passes = (span + widest - 1) / widest;
    const int width = (span + passes - 1) / passes;
    const uint32_t mask = (1u << width) - 1;
    spare.resize(items.size());
    for (int shift = low; shift < low + span; shift += width) {
        size_t starts[1 << 11], start = 0;
        std::fill_n(starts, mask + 1, 0);
        for (const Candidate& item : items) starts[key(item) >> shift & mask]++;
        for (uint32_t digit = 0; digit <= mask; digit++) {
            const size_t count = starts[digit];
            starts[digit] = start;
            start += count;
        }
        for (const Candidate& item : items) spare[starts[key(item) >> shift & mask]++] = item;
        items.swap(spare);
    }
}

}  // namespace

void sort_candidates(std::vector<Candidate>& candidates, std::vector<Candidate>& spare, bool class_first) {
    if (candidates.size() < 32) {
        std::sort(candidates.begin(), candidates.end(), [&](auto& a, auto& b) { return goes_before(a, b, class_first); });
        return;
    }
    if (class_first) radix_sort(candidates, spare, [](const Candidate& item) { return item.column; });
    radix_sort(candidates, spare, [](const Candidate& item) { return falling_key(item.score); });
}

float value_near_rank(const float* values, size_t count, size_t wanted) {
    constexpr uint32_t bins = 512;
    uint32_t first = UINT32_MAX, last = 0;
    for (size_t i = 0; i < count; i++) {
        first = std::min(first, falling_key(values[i]));
        last = std::max(last, falling_key(values[i]));
    }
    // Narrow the range of keys to the bin that holds the wanted rank, until that bin is thinly filled.
    for (size_t above = 0; first < last;) {
        const int shift = std::max(0, 32 - __builtin_clz(last - first) - __builtin_ctz(bins));
        uint32_t counts[bins + 1] = {}, bin = 0;
        for (size_t i = 0; i < count; i++) {
            const uint32_t distance = falling_key(values[i]) - first;
            counts[distance <= last - first ? distance >> shift : bins]++;
        }
        for (; above + counts[bin] < wanted; bin++) above += counts[bin];
        first += bin << shift;
        last = first + std::min(last - first, (1u << shift) - 1);
        if (above + counts[bin] <= 2 * wanted) break;
    }
    return value_of_key(last);
}

}  // namespace detcli
