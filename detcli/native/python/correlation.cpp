#include "correlation.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>

#include "kernels.h"

namespace detcli {
namespace {

// A map as [row, channel, x], so that one row's channels lie together, with zeros around it and one row of zeros.
class Rows {
public:
    Rows(const Correlation& shape, const float* map, ptrdiff_t left, size_t width)
        : height_(shape.height), size_(shape.channels * width), values_((height_ + 1) * size_) {
        const ptrdiff_t from = std::max<ptrdiff_t>(left, 0), to = std::min<ptrdiff_t>(left + width, shape.width);
        for (size_t y = 0; y < height_ && from < to; y++) {
            for (size_t channel = 0; channel < shape.channels; channel++) {
                const float* source = map + (channel * height_ + y) * shape.width;
                std::copy(source + from, source + to, &values_[y * size_ + channel * width + (from - left)]);
            }
        }
    }
    bool has(ptrdiff_t y) const { return size_t(y) < height_; }
    const float* operator[](ptrdiff_t y) const { return values_.data() + (has(y) ? size_t(y) : height_) * size_; }

private:
    size_t height_, size_;
    std::vector<float> values_;
};

}  // namespace

void Correlation::run(const float* first, const float* second, float* out, size_t threads) const {
    if (shifts.empty() || !out_width) return;
    const auto [least, most] = std::minmax_element(shifts.begin(), shifts.end(), [](auto& a, auto& b) { return a[1] < b[1]; });
    const ptrdiff_t least_dx = (*least)[1];
    std::vector<int32_t> offsets;
    for (const auto& shift : shifts) offsets.push_back(int32_t(shift[1] - least_dx));
    constexpr size_t multiple = RowCorrelation::width_multiple;
    const size_t span = ((out_width - 1) * stride + kernel_size + multiple - 1) / multiple * multiple;
    const size_t second_span = span + ((*most)[1] - least_dx);
    const Rows a(*this, first, left, span), b(*this, second, left + least_dx, second_span);
    const float count = float(kernel_size * kernel_size * channels);

    std::atomic<size_t> next_row = 0;
    const auto work = [&] {
        std::vector<float> sums(shifts.size() * span);  // over the channels and the window's rows
        for (size_t y; (y = next_row++) < out_height;) {
            std::fill(sums.begin(), sums.end(), 0.0f);
            for (size_t start = 0, end = 0; start < shifts.size(); start = end) {
                const ptrdiff_t dy = shifts[start][0], window = ptrdiff_t(y * stride) + top;
                while (end < shifts.size() && shifts[end][0] == dy) end++;
                for (ptrdiff_t row = window; row < window + ptrdiff_t(kernel_size); row++) {
                    if (!subtract && !(a.has(row) && b.has(row + dy))) continue;
                    kernels().correlate_row(
                        {a[row], b[row + dy], channels, span, second_span, &offsets[start], end - start, subtract, &sums[start * span]});
                }
            }
            for (size_t shift = 0; shift < shifts.size(); shift++) {
                float* line = out + (shift * out_height + y) * out_width;
                std::fill_n(line, out_width, 0.0f);
                for (size_t column = 0; column < kernel_size; column++) {
                    for (size_t x = 0; x < out_width; x++) line[x] += sums[shift * span + x * stride + column];
                }
                for (size_t x = 0; x < out_width; x++) line[x] = (absolute ? std::abs(line[x]) : line[x]) / count;
            }
        }
    };
    std::vector<std::future<void>> others;
    for (size_t i = 1; i < std::min(threads, out_height); i++) others.push_back(std::async(std::launch::async, work));
    work();
    for (auto& other : others) other.get();
}

}  // namespace detcli
