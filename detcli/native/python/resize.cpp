#include "resize.h"

#include <vector>

namespace detcli {

static void blend_across(const Resizing& resizing, int32_t row, int16_t* __restrict line) {
    const size_t step = resizing.pixel_bytes;
    const uint8_t* pixels = resizing.pixels + step * size_t(row) * resizing.photo_width;
    for (const Blend* x = resizing.across; x < resizing.across + resizing.width; x++, line += 4) {
        const uint8_t *left = pixels + step * size_t(x->first), *right = pixels + step * size_t(x->second);
        for (int i = 0; i < 3; i++) line[i] = int16_t((left[i] * x->first_weight + right[i] * x->second_weight) >> 4);
    }
}

template <class Item>
static void store_row(const uint8_t* pixels, size_t width, ptrdiff_t row, const InputPlanes planes) {
    for (size_t channel = 0; channel < planes.channels; channel++) {
        const Item* table = static_cast<const Item*>(planes.tables) + 256 * channel;
        const uint8_t* values = pixels + (planes.bgr ? 2 - channel : channel);
        Item* out = static_cast<Item*>(planes.data) + ptrdiff_t(channel) * planes.channel_stride + row * planes.row_stride;
        for (size_t x = 0; x < width; x++) out[ptrdiff_t(x) * planes.column_stride] = table[values[4 * x]];
    }
}

void resize_into(const Resizing& resizing, const InputPlanes& planes) {
    const size_t values = 4 * resizing.width, size = planes.item_size;
    const auto store = size == 1   ? store_row<uint8_t>
                       : size == 2 ? store_row<uint16_t>
                       : size == 4 ? store_row<uint32_t>
                                   : store_row<uint64_t>;
    std::vector<int16_t> above(values), below(values);
    std::vector<uint8_t> pixels(values);
    for (size_t row = 0; row < resizing.height; row++) {
        const Blend y = resizing.down[row];
        if (row && y.first == resizing.down[row - 1].second) above.swap(below);
        else blend_across(resizing, y.first, above.data());
        blend_across(resizing, y.second, below.data());
        const int16_t first = int16_t(y.first_weight), second = int16_t(y.second_weight), *a = above.data(), *b = below.data();
        uint8_t* __restrict out = pixels.data();
        for (size_t i = 0; i < values; i++) out[i] = uint8_t(((a[i] * first >> 16) + (b[i] * second >> 16) + 2) >> 2);
        store(out, resizing.width, ptrdiff_t(row), planes);
    }
}

}  // namespace detcli
