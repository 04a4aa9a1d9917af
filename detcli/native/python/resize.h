// A photo resized as OpenCV's bilinear resize does it, into a network's input. models/inputs.py has the NumPy twin.
#pragma once

#include <cstddef>
#include <cstdint>

namespace detcli {

// An output pixel along one axis: the two source pixels that it blends, and their weights, which add up to 2^11.
struct Blend {
    int32_t first, second, first_weight, second_weight;
};

// A pixel has `pixel_bytes`: red, green, blue and perhaps one to spare.
struct Resizing {
    const uint8_t* pixels;
    size_t photo_width, pixel_bytes;
    const Blend *across, *down;
    size_t width, height;
};

// Where the resized photo goes. Strides count items.
struct InputPlanes {
    void* data;
    size_t item_size, channels;
    ptrdiff_t channel_stride, row_stride, column_stride;
    const void* tables;  // [channels, 256] items: what the input holds for each value of a pixel
    bool bgr;
};

void resize_into(const Resizing& resizing, const InputPlanes& planes);

}  // namespace detcli
