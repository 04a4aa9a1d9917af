// The loops that are worth vectorising, as a table with one copy for each instruction set. Strides count elements.
#pragma once

#include "stored.h"

namespace detcli {

// Eight kept boxes side by side. An unused lane is inside out, so that it meets nothing.
struct BoxBlock {
    static constexpr size_t lanes = 8;
    float x1[lanes], y1[lanes], x2[lanes], y2[lanes], area[lanes];
};

struct PlainTest {
    float x1, y1, x2, y2, area;
    float extra, union_epsilon, limit;
    bool nan_suppresses;
};

// The columns of one row whose real value is at least `floor`.
struct Search {
    size_t count;
    ptrdiff_t stride;
    Quantization quantization;
    float floor;
    size_t most;
};

struct StoredKernels {
    // Each writes the largest stored value of every row, and returns whether all values are finite. The `lead` values
    // before each row are checked as well, while they are in the cache.
    bool (*max_of_rows)(const void* data, size_t rows, ptrdiff_t row_stride, size_t lead, size_t columns, float* out);
    bool (*max_of_planes)(const void* data, size_t rows, ptrdiff_t column_stride, size_t columns, float* out);
    // Writes indices and real values, in order, and returns how many.
    size_t (*select)(const void* data, const Search& search, uint32_t* indices, float* values);
};

// sums[s][x] += the sum over channels of f(first[c][x], second[c][x + shifts[s]]), for x below `width`.
struct RowCorrelation {
    static constexpr size_t width_multiple = 16;
    const float *first, *second;
    size_t channels, width, second_width;
    const int32_t* shifts;
    size_t shift_count;
    bool subtract;
    float* sums;
};

struct VectorKernels {
    const char* name;
    StoredKernels stored[score_types];
    bool (*any_suppresses)(const BoxBlock* blocks, size_t count, const PlainTest& test);
    void (*correlate_row)(const RowCorrelation& row);
};

extern const VectorKernels baseline_kernels, avx2_kernels;

// The best table for this processor; DETCLI_INSTRUCTION_SET=baseline in the environment forces the plainest.
const VectorKernels& vector_kernels();

}  // namespace detcli
