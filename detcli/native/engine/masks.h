// One detection's mask, with the arithmetic of core/decode/prototypes.py. Only the logits under its window are worked out.
//
// The window is drawn in strips, a row at a time, so the workspace does not depend on the photo's size.
#pragma once

#include "frame.h"
#include "mask_lines.h"

namespace detcli {
namespace {

inline uint64_t area_of(const Window& window) { return uint64_t(window.right - window.left) * uint64_t(window.bottom - window.top); }

// Along one axis, the `count` samples from `start` are resized to `size`.
struct Axis {
    int32_t start, count, size;
    float ratio = float(double(count) / size);

    DETCLI_INLINE Tap tap(int32_t sample) const {
        const float place = larger(ratio * (float(sample) + 0.5f) - 0.5f, 0.0f);
        const int32_t low = smaller(int32_t(place), count - 1);
        return {start + low, start + smaller(low + 1, count - 1), place - float(low)};
    }

    // Returns the first sample whose low or high source is at least `source`.
    int32_t first_reaching(int32_t Tap::*side, int32_t source) const {
        int32_t first = 0, last = size;
        while (first < last) {
            const int32_t middle = first + (last - first) / 2;
            if (tap(middle).*side < source) first = middle + 1;
            else last = middle;
        }
        return first;
    }
};

// One resize of the columns from `left` to `right`. It keeps the last two rows of its source, blended along x.
struct Stage {
    Axis x, y;
    Taps taps;
    float* lines;
    size_t line_room;
    int32_t count = 0, held[2] = {};

    void begin(int32_t left, int32_t right) {
        count = right - left;
        held[0] = held[1] = -1;
        const Axis axis = x;
        const Taps out = taps;
        for (int32_t i = 0; i < right - left; i++) {
            const Tap tap = axis.tap(left + i);
            out.lows[i] = tap.low;
            out.highs[i] = tap.high;
            out.shares[i] = tap.share;
        }
    }
    int32_t source_left() const { return taps.lows[0]; }
    int32_t source_right() const { return taps.highs[count - 1] + 1; }

    // `source(row)` gives a row of the source, indexed from its column 0.
    template <class Source>
    DETCLI_INLINE const float* line(int32_t row, Source source) {
        float* blended = lines + (row & 1) * line_room;
        if (held[row & 1] != row) blend_across(source(row), taps, count, blended);
        held[row & 1] = row;
        return blended;
    }
};

class Masks : Frame {
public:
    Masks(const Frame& frame, Photo photo) : Frame(frame) {
        const Masking& masking = plan.masking;
        const bool in_photo = masking.in_photo && photo.width > 0;
        int32_t grid[2] = {int32_t(masking.grid[0]), int32_t(masking.grid[1])};
        const int32_t size[2] = {int32_t(in_photo ? smaller(photo.width, 0x1p30) : plan.spaces.input_size[0]),
                                 int32_t(in_photo ? smaller(photo.height, 0x1p30) : plan.spaces.input_size[1])};
        crop_first_ = masking.crop_first && !in_photo;
        last_.x = {0, grid[0], size[0]};
        last_.y = {0, grid[1], size[1]};
        if (!in_photo || plan.spaces.resize == Resize::stretch) return;
        if (!masking.truncate) {  // the grid is first made 2 or 4 times finer, where the padding is then whole samples
            const int32_t finest[2] = {4 * grid[0], 4 * grid[1]};
            remove_padding(finest, size);
            const int32_t any = last_.x.start | last_.x.count | last_.y.start | last_.y.count, factor = any & 1 ? 4 : any & 2 ? 2 : 1;
            refined_ = factor > 1;
            fine_.x = {0, grid[0], grid[0] * factor};
            fine_.y = {0, grid[1], grid[1] * factor};
            grid[0] *= factor;
            grid[1] *= factor;
        }
        remove_padding(grid, size);
    }

    // The box is finite, and in the mask's pixels.
    Window window_of(const Box& box) const {
        const Axis &x = last_.x, &y = last_.y;
        Window window = crop_first_ ? crop_of(box) : under(box, x.size, y.size);
        if (crop_first_ && is_filled(window)) {
            window = {x.first_reaching(&Tap::high, window.left), y.first_reaching(&Tap::high, window.top),
                      x.first_reaching(&Tap::low, window.right), y.first_reaching(&Tap::low, window.bottom)};
        }
        return is_filled(window) ? window : Window{};
    }

    // Writes the window's pixels, row by row.
    void draw(uint32_t anchor, const Box& box, uint8_t* pixels) {
        const Window window = window_of(box);
        each_line(anchor, box, window, 0, [&](int32_t left, int32_t row, const float* above, const float* below, float share) {
            uint8_t* out = pixels + size_t(row - window.top) * size_t(window.right - window.left) + (left - window.left);
            threshold_down(above, below, share, last_.count, out);
            return false;
        });
    }

    // Starts from the middle row, where a pixel is most likely to be set.
    bool has_pixels(uint32_t anchor, const Box& box, const Window& window) {
        const int32_t middle = (window.bottom - window.top) / 2;
        return each_line(anchor, box, window, middle, [&](int32_t, int32_t, const float* above, const float* below, float share) {
            for (int32_t i = 0; i < last_.count; i++) {
                if (blend(above[i], below[i], share) > 0) return true;
            }
            return false;
        });
    }

private:
    Taps taps_in(const Buffer<Tap>& buffer) const {
        int32_t* words = reinterpret_cast<int32_t*>(at(buffer));
        return {words, words + buffer.count, reinterpret_cast<float*>(words + 2 * buffer.count)};
    }

    static bool is_filled(const Window& window) { return window.left < window.right && window.top < window.bottom; }

    // Returns the pixels with x1 <= column < x2 and y1 <= row < y2.
    static Window under(const Box& box, int32_t width, int32_t height) {
        const auto edge = [](float at, int32_t size) { return int32_t(smaller(larger(ceil(double(at)), 0.0), double(size))); };
        return {edge(box.x1, width), edge(box.y1, height), edge(box.x2, width), edge(box.y2, height)};
    }

    Window crop_of(const Box& box) const {
        const Axis &x = last_.x, &y = last_.y;
        return under({box.x1 * x.ratio, box.y1 * y.ratio, box.x2 * x.ratio, box.y2 * y.ratio}, x.count, y.count);
    }

    // Makes the last stage lead from the photo's part of a letterboxed grid to the photo.
    void remove_padding(const int32_t* grid, const int32_t* photo) {
        const double gain = smaller(double(grid[1]) / photo[1], double(grid[0]) / photo[0]);
        const bool centred = plan.spaces.resize == Resize::letterbox;
        const auto axis = [&](int32_t samples, int32_t pixels) {
            if (plan.masking.truncate) {
                const double padding = (samples - pixels * gain) / (centred ? 2 : 1);
                const int32_t start = centred ? int32_t(padding) : 0;
                return Axis{start, larger<int32_t>(int32_t(samples - padding) - start, 1), pixels};
            }
            const int32_t count = larger<int32_t>(int32_t(rint(pixels * gain)), 1);
            return Axis{centred ? (samples - count) / 2 : 0, count, pixels};
        };
        last_.x = axis(grid[0], photo[0]);
        last_.y = axis(grid[1], photo[1]);
    }

    // Returns a row of the logits, of which the columns that `stage` needs are filled in.
    const float* logits_for(const Stage& stage, int32_t row) const {
        float* logits = at(plan.workspace.logits);
        const int32_t left = stage.source_left(), right = stage.source_right();
        const Head& head = plan.prototypes.items[0];
        const uint32_t width = plan.masking.grid[0], first = uint32_t(row) * width;
        with_type(head.type, [&](auto item) {
            using T = decltype(item);
            const Row<T> cells = row_of<T>(head, first);
            const size_t step = width > 1 ? size_t(row_of<T>(head, first + 1).data - cells.data) : 0;
            add_prototypes(cells, step, at(plan.workspace.weights), head.columns, uint32_t(left), uint32_t(right), width, logits);
        });
        for (int32_t i = left; plan.masking.crop_first && crop_first_ && i < right; i++) {
            if (i < crop_.left || i >= crop_.right || row < crop_.top || row >= crop_.bottom) logits[i] = 0;
        }
        return logits;
    }

    const float* source_of_last(int32_t row) {
        if (!plan.workspace.fine_lines.count || !refined_) return logits_for(last_, row);
        const auto source = [&](int32_t line) { return logits_for(fine_, line); };
        const Tap tap = fine_.y.tap(row);
        const float *above = fine_.line(tap.low, source), *below = fine_.line(tap.high, source);
        float* blended = fine_.lines + 2 * fine_.line_room;
        blend_down(above, below, tap.share, fine_.count, blended + last_.source_left());
        return blended;
    }

    // Calls visit(left, row, above, below, share) for each row of each strip, until it returns true. The rows start
    // `skip` below the window's top, and wrap around.
    template <class Visit>
    bool each_line(uint32_t anchor, const Box& box, const Window& window, int32_t skip, Visit visit) {
        read(plan.mask_coefficients, anchor, 0, plan.prototypes.items[0].columns, at(plan.workspace.weights));
        if (crop_first_) crop_ = crop_of(box);
        const auto source = [&](int32_t row) { return source_of_last(row); };
        const int32_t strip = int32_t(plan.workspace.strip_taps.count), height = window.bottom - window.top;
        for (int32_t left = window.left; left < window.right; left += strip) {
            last_.begin(left, smaller(left + strip, window.right));
            if (refined_) fine_.begin(last_.source_left(), last_.source_right());
            for (int32_t i = skip; i < skip + height; i++) {
                const int32_t row = window.top + (i < height ? i : i - height);
                const Tap tap = last_.y.tap(row);
                const float *above = last_.line(tap.low, source), *below = last_.line(tap.high, source);
                if (visit(left, row, above, below, tap.share)) return true;
            }
        }
        return false;
    }

    Stage fine_ = {
        {0, 1, 1}, {0, 1, 1}, taps_in(plan.workspace.fine_taps), at(plan.workspace.fine_lines), plan.workspace.fine_lines.count / 3};
    Stage last_ = {
        {0, 1, 1}, {0, 1, 1}, taps_in(plan.workspace.strip_taps), at(plan.workspace.strip_lines), plan.workspace.strip_lines.count / 2};
    bool refined_ = false, crop_first_ = false;
    Window crop_ = {};
};

}  // namespace
}  // namespace detcli
