// COCO's run-length code of a mask. core/run_lengths.py has the definition and the NumPy twin.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "../engine/plan.h"

namespace detcli {

// Returns the text of the counts, for an image that is empty outside the window. Pixels are 0 or 1, row by row.
std::string run_length_text(const Window& window, const uint8_t* pixels, size_t width, size_t height);

// Returns where each run ends. For a broken text, or one with an empty run after the first, that is just -1.
std::vector<int64_t> run_ends(std::string_view text);

// Returns the x and y of the corners of a mask's outline, as writers/outlines.py defines it. `ends` are `run_ends`.
using Pixel = std::array<int64_t, 2>;
std::vector<Pixel> outline(const std::vector<int64_t>& ends, int64_t height, bool around);

}  // namespace detcli
