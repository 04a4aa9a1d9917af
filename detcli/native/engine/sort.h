// The order in which NMS visits candidates, and the sorting that it needs.
#pragma once

#include "frame.h"

namespace detcli {
namespace {

DETCLI_INLINE bool goes_before(const Candidate& a, const Candidate& b, bool class_first) {
    if (a.score != b.score) return a.score > b.score;
    return (class_first && a.column != b.column) || a.row == b.row ? a.column < b.column : a.row < b.row;
}

// An integer that rises as the value falls. Both zeros have the same one.
DETCLI_INLINE uint32_t falling_key(float value) {
    const uint32_t bits = bits_as<uint32_t>(value + 0.0f);
    return bits >> 31 ? bits : ~bits & 0x7fffffff;
}

inline float value_of_key(uint32_t key) { return bits_as<float>(key >> 31 ? key : ~key & 0x7fffffff); }

template <class T, class Before>
void insertion_sort(T* items, size_t count, Before before) {
    for (size_t next = 1; next < count; next++) {
        const T item = items[next];
        size_t at = next;
        for (; at && before(item, items[at - 1]); at--) items[at] = items[at - 1];
        items[at] = item;
    }
}

// A heap in the caller's memory, whose top goes before all the others.
template <class T, class Before>
class Heap {
public:
    Heap(T* items, Before before) : items_(items), before_(before) {}

    uint32_t size() const { return size_; }
    const T& top() const { return items_[0]; }

    void push(T item) {
        uint32_t at = size_++;
        for (; at && before_(item, items_[(at - 1) / 2]); at = (at - 1) / 2) items_[at] = items_[(at - 1) / 2];
        items_[at] = item;
    }

    T pop() {
        const T first = items_[0], item = items_[--size_];
        uint32_t at = 0;
        for (uint32_t child = 1; child < size_; at = child, child = 2 * at + 1) {
            child += child + 1 < size_ && before_(items_[child + 1], items_[child]);
            if (!before_(items_[child], item)) break;
            items_[at] = items_[child];
        }
        items_[at] = item;
        return first;
    }

    // Lets stays(item) change each item, or drop it by returning false, and orders the others anew.
    template <class Stays>
    void rebuild(Stays stays) {
        const uint32_t count = size_;
        size_ = 0;
        for (uint32_t i = 0; i < count; i++) {
            if (stays(items_[i])) push(items_[i]);
        }
    }

private:
    T* items_;
    Before before_;
    uint32_t size_ = 0;
};

// Counting sorts and histograms, in memory from the workspace.
struct Counters {
    uint32_t* counts;
    int most_bits;  // there is room for 2^most_bits counts, and one more

    // Sorts candidates that arrive by row, then column, into the order of `goes_before`. It may exchange the buffers.
    void sort(Candidate*& items, Candidate*& spare, uint32_t count, bool class_first) const {
        if (count < 32) return insertion_sort(items, count, [&](auto& a, auto& b) { return goes_before(a, b, class_first); });
        if (class_first) radix_sort(items, spare, count, [](const Candidate& item) { return item.column; });
        radix_sort(items, spare, count, [](const Candidate& item) { return falling_key(item.score); });
    }

    // A stable radix sort that spends passes only on the bits that differ: quantised scores need one or two.
    template <class Key>
    void radix_sort(Candidate*& items, Candidate*& spare, uint32_t count, Key key) const {
        uint32_t differing = 0;
        for (uint32_t i = 0; i < count; i++) differing |= key(items[i]) ^ key(items[0]);
        if (!differing) return;
        const int low = bit_width(differing & (0 - differing)) - 1, span = bit_width(differing) - low;
        const int widest = smaller(count < 2048 ? 9 : 11, most_bits), passes = (span + widest - 1) / widest;
        const int width = (span + passes - 1) / passes;
        const uint32_t mask = (uint32_t(1) << width) - 1;
        for (int shift = low; shift < low + span; shift += width) {
            uint32_t* const starts = counts;
            const Candidate* const from = items;
            Candidate* const to = spare;
            memset(starts, 0, (mask + 1) * sizeof *starts);
            for (uint32_t i = 0; i < count; i++) starts[key(from[i]) >> shift & mask]++;
            for (uint32_t digit = 0, start = 0; digit <= mask; digit++) {
                const uint32_t these = starts[digit];
                starts[digit] = start;
                start += these;
            }
            for (uint32_t i = 0; i < count; i++) to[starts[key(from[i]) >> shift & mask]++] = from[i];
            swap(items, spare);
        }
    }

    // Returns a value that at least `wanted` of the values reach, and at most `excess` more where they differ.
    float value_near_rank(const float* values, uint32_t count, uint32_t wanted, uint32_t excess) const {
        const int bits = smaller(9, most_bits);
        const uint32_t bins = uint32_t(1) << bits;
        uint32_t first = UINT32_MAX, last = 0;
        for (uint32_t i = 0; i < count; i++) {
            first = smaller(first, falling_key(values[i]));
            last = larger(last, falling_key(values[i]));
        }
        // Narrow the range of keys to the bin that holds the wanted rank, until that bin is thinly filled.
        for (uint32_t above = 0; first < last;) {
            const int shift = larger(0, bit_width(last - first) - bits);
            memset(counts, 0, (bins + 1) * sizeof *counts);
            for (uint32_t i = 0; i < count; i++) {
                const uint32_t distance = falling_key(values[i]) - first;
                counts[distance <= last - first ? distance >> shift : bins]++;
            }
            uint32_t bin = 0;
            for (; above + counts[bin] < wanted; bin++) above += counts[bin];
            first += bin << shift;
            last = first + smaller(last - first, (uint32_t(1) << shift) - 1);
            if (above + counts[bin] <= wanted + excess) break;
        }
        return value_of_key(last);
    }
};

inline Counters counters_of(const Frame& frame) {
    return {frame.at(frame.plan.workspace.counters), bit_width(uint32_t(frame.plan.workspace.counters.count)) - 1};
}

}  // namespace
}  // namespace detcli
