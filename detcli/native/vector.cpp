// Compiled once for each instruction set. It must instantiate nothing with external linkage, such as std::vector or
// std::max: the linker could hand the AVX2 copy to code that runs on a processor without it.
#include "vector.h"

#include "lanes.h"

#ifndef DETCLI_VECTOR_TABLE
#define DETCLI_VECTOR_TABLE baseline_kernels
#endif

namespace detcli {
namespace {

using Floats = Vector<float>;
constexpr size_t float_lanes = register_bytes / sizeof(float);

// Hardware prefetchers stop at the end of each page. The address may lie past the array, so it is no pointer.
constexpr size_t cache_line = 64, read_ahead = 4096;
inline void prefetch(const void* data, size_t bytes) {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(data) + bytes));
}

// A vector maximum can hide a NaN, so every value also passes through here: x - x is +0 only if x is finite.
template <class L, size_t Bytes>
struct FiniteCheck {
    Vector<uint32_t, Bytes> residue = {};

    Vector<L, Bytes> operator()(Vector<L, Bytes> values) {
        if constexpr (std::is_floating_point_v<L>) residue |= Vector<uint32_t, Bytes>(values - values);
        return values;
    }
    bool passed() const { return largest_lane<uint32_t, Bytes>(residue) == 0; }
};

template <class T>
bool max_one_by_one(const void* data, size_t rows, ptrdiff_t row_stride, ptrdiff_t stride, size_t columns, float* out) {
    uint32_t residue = 0;
    for (size_t column = 0; column < columns; column++) {
        for (size_t row = 0; row < rows; row++) {
            const float value = widen(load<T>(data, row * row_stride + column * stride));
            if constexpr (!std::is_integral_v<T>) residue |= bits_as<uint32_t>(value - value);
            out[row] = column ? larger(out[row], value) : value;
        }
    }
    return residue == 0;
}

// A row's last vector overlaps the one before it, which a maximum does not mind.
template <class T, size_t Bytes = register_bytes>
bool max_of_rows(const void* data, size_t rows, ptrdiff_t row_stride, size_t lead, size_t columns, float* out) {
    constexpr size_t lanes = Bytes / sizeof(Lane<T>);
    if (columns < lanes) {
        if constexpr (Bytes > 16) return max_of_rows<T, 16>(data, rows, row_stride, lead, columns, out);
        const void* before = static_cast<const char*>(data) - lead * sizeof(T);
        return max_one_by_one<T>(before, rows, row_stride, 1, lead, out) && max_one_by_one<T>(data, rows, row_stride, 1, columns, out);
    }
    FiniteCheck<Lane<T>, Bytes> check;
    for (size_t row = 0; row < rows; row++) {
        const auto at = [&](size_t column) { return check(load_lanes<T, Bytes>(data, row * row_stride + column)); };
        auto best = at(columns - lanes);
        for (size_t line = 0; line < smaller(columns * sizeof(T), read_ahead); line += cache_line) {
            prefetch(data, row * row_stride * sizeof(T) + line + read_ahead);
        }
        for (ptrdiff_t column = -ptrdiff_t(lead); column < 0; column += lanes) at(column);
        size_t column = 0;
        for (; column + 4 * lanes < columns; column += 4 * lanes) {
            const auto left = larger(at(column), at(column + lanes));
            best = larger(best, larger(left, larger(at(column + 2 * lanes), at(column + 3 * lanes))));
        }
        for (; column + lanes < columns; column += lanes) best = larger(best, at(column));
        out[row] = largest_lane<Lane<T>, Bytes>(best);
    }
    return check.passed();
}

// Channels first: a running maximum down the planes, four at a time, which costs far less than a transpose.
template <class T>
bool max_of_planes(const void* data, size_t rows, ptrdiff_t column_stride, size_t columns, float* out) {
    using V = Vector<Lane<T>>;
    constexpr size_t lanes = register_bytes / sizeof(Lane<T>), most = 16384 / register_bytes;
    if (rows < lanes) return max_one_by_one<T>(data, rows, 1, column_stride, columns, out);
    FiniteCheck<Lane<T>, register_bytes> check;
    V best[most];
    for (size_t start = 0; start < rows; start += most * lanes) {
        const size_t count = smaller(most, (rows - start + lanes - 1) / lanes);
        const auto row_of = [&](size_t i) { return smaller(start + i * lanes, rows - lanes); };
        for (size_t i = 0; i < count; i++) best[i] = load_lanes<T>(data, row_of(i));
        for (size_t column = 0; column < columns; column += 4) {
            ptrdiff_t planes[4];
            for (size_t p = 0; p < 4; p++) planes[p] = smaller(column + p, columns - 1) * column_stride;
            for (size_t i = 0; i < count; i++) {
                const auto at = [&](size_t p) { return check(load_lanes<T>(data, planes[p] + row_of(i))); };
                best[i] = larger(best[i], larger(larger(at(0), at(1)), larger(at(2), at(3))));
            }
        }
        for (size_t i = 0; i < count; i++) {
            for (size_t lane = 0; lane < lanes; lane++) out[row_of(i) + lane] = load<Lane<T>>(&best[i], lane);
        }
    }
    return check.passed();
}

// Finds the least stored value that reaches the floor; false if there is none.
template <class T>
bool stored_floor(const Search& search, Lane<T>& floor) {
    if constexpr (std::is_integral_v<T>) {
        constexpr int span = 1 << 8 * sizeof(T), low = std::is_signed_v<T> ? -span / 2 : 0, high = low + span - 1;
        const float guess = search.floor / search.quantization.scale + search.quantization.zero - 1;
        int value = guess > high ? high : guess > low ? int(guess) : low;
        while (value <= high && dequantize(float(value), search.quantization) < search.floor) value++;
        floor = T(value);
        return value <= high;
    } else {
        floor = search.floor;
        return true;
    }
}

template <class T>
size_t select(const void* data, const Search& given, uint32_t* indices, float* values) {
    constexpr size_t lanes = register_bytes / sizeof(Lane<T>), lane_bits = sizeof(Lane<T>) * mask_bits;
    constexpr uint64_t first_bits = ~uint64_t(0) / ((uint64_t(1) << lane_bits) - 1);  // of each lane's mask
    const Search search = given;
    Lane<T> floor;
    if (!stored_floor<T>(search, floor)) return 0;
    size_t found = 0;
    const auto take = [&](size_t index) {
        indices[found] = uint32_t(index);
        values[found] = dequantize(widen(load<T>(data, index * search.stride)), search.quantization);
        return ++found == search.most;
    };
    if (search.stride != 1 || search.count < lanes) {
        for (size_t index = 0; index < search.count; index++) {
            if (widen(load<T>(data, index * search.stride)) >= floor && take(index)) break;
        }
        return found;
    }
    for (size_t start = 0; start < search.count; start += lanes) {
        const size_t from = smaller(start, search.count - lanes);
        uint64_t hits = mask_of(Vector<uint8_t>(load_lanes<T>(data, from) >= floor)) & first_bits;
        for (hits >>= (start - from) * lane_bits; hits; hits &= hits - 1) {
            if (take(start + __builtin_ctzll(hits) / lane_bits)) return found;
        }
    }
    return found;
}

bool any_suppresses(const BoxBlock* blocks, size_t count, const PlainTest& test) {
    const Floats zero = {}, x1 = zero + test.x1, y1 = zero + test.y1, x2 = zero + test.x2, y2 = zero + test.y2;
    for (const BoxBlock* block = blocks; block < blocks + count; block++) {
        for (size_t lane = 0; lane < BoxBlock::lanes; lane += float_lanes) {
            const auto at = [&](const float* column) { return load<Floats>(column + lane); };
            const Floats width = smaller(at(block->x2), x2) - larger(at(block->x1), x1) + test.extra;
            const Floats height = smaller(at(block->y2), y2) - larger(at(block->y1), y1) + test.extra;
            const Floats shared = width * height;
            const Floats ratio = shared / (at(block->area) + test.area - shared + test.union_epsilon);
            const auto too_much = test.nan_suppresses ? ~(ratio <= test.limit) : ratio > test.limit;
            if (mask_of(Vector<uint8_t>((width > 0) & (height > 0) & too_much))) return true;
        }
    }
    return false;
}

// Two vectors of x by `Shifts` shifts stay in registers while the channels go by.
template <size_t Shifts, bool Subtract>
void correlate_tile(const RowCorrelation& row, size_t shift, size_t x, size_t channel, size_t end) {
    Floats sums[Shifts][2];
    ptrdiff_t offsets[Shifts];
    for (size_t s = 0; s < Shifts; s++) {
        offsets[s] = row.shifts[shift + s];
        for (size_t v = 0; v < 2; v++) sums[s][v] = Floats{};
    }
    const float *first = row.first + channel * row.width + x, *second = row.second + channel * row.second_width + x;
    for (; channel < end; channel++, first += row.width, second += row.second_width) {
        for (size_t v = 0; v < 2; v++) {
            const Floats a = load<Floats>(first, v);
            for (size_t s = 0; s < Shifts; s++) {
                const Floats b = load<Floats>(second + offsets[s], v);
                sums[s][v] += Subtract ? Floats(Vector<uint32_t>(a - b) & 0x7fffffff) : a * b;
            }
        }
    }
    for (size_t s = 0; s < Shifts; s++) {
        for (size_t v = 0; v < 2; v++) {
            float* at = row.sums + (shift + s) * row.width + x + v * float_lanes;
            const Floats total = load<Floats>(at) + sums[s][v];
            std::memcpy(at, &total, sizeof total);
        }
    }
}

template <bool Subtract>
void correlate_tiles(const RowCorrelation& row) {
    constexpr size_t channels_in_cache = 32;
    for (size_t channel = 0; channel < row.channels; channel += channels_in_cache) {
        const size_t end = smaller(channel + channels_in_cache, row.channels);
        for (size_t x = 0; x < row.width; x += 2 * float_lanes) {
            size_t shift = 0;
            for (; shift + 5 <= row.shift_count; shift += 5) correlate_tile<5, Subtract>(row, shift, x, channel, end);
            for (; shift < row.shift_count; shift++) correlate_tile<1, Subtract>(row, shift, x, channel, end);
        }
    }
}

void correlate_row(const RowCorrelation& row) {
    row.subtract ? correlate_tiles<true>(row) : correlate_tiles<false>(row);
}

template <class T>
constexpr StoredKernels kernels_for = {max_of_rows<T>, max_of_planes<T>, select<T>};

}  // namespace

const VectorKernels DETCLI_VECTOR_TABLE = {
    instruction_set,
    {kernels_for<float>, kernels_for<Half>, kernels_for<double>, kernels_for<uint8_t>, kernels_for<int8_t>,
     kernels_for<uint16_t>, kernels_for<int16_t>},
    any_suppresses,
    correlate_row,
};

}  // namespace detcli
