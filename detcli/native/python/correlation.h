// The cost volume of two feature maps; ops/correlate.py has the definition and the NumPy twin.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace detcli {

// Output (y, x) has its window's top left at (y * stride + top, x * stride + left). Outside the maps all is zero.
struct Correlation {
    size_t channels, height, width, out_height, out_width;
    std::vector<std::array<int32_t, 2>> shifts;  // dy, dx
    ptrdiff_t top, left;
    size_t kernel_size, stride;
    bool subtract, absolute;

    // One image: `first` and `second` are [channels, height, width], `out` is [shifts, out_height, out_width].
    void run(const float* first, const float* second, float* out, size_t threads) const;
};

}  // namespace detcli
