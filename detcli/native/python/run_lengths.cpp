#include "run_lengths.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

namespace detcli {
namespace {

struct Edge {
    uint32_t x, y;
};

// Returns a bit for each of 16 pixels that differ. The product moves the low bit of each byte into the top byte.
uint32_t differences(const uint8_t* first, const uint8_t* second) {
    uint64_t a[2], b[2];
    std::memcpy(a, first, sizeof a);
    std::memcpy(b, second, sizeof b);
    if (a[0] == b[0] && a[1] == b[1]) return 0;
    constexpr uint64_t gather = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? 0x0102040810204080 : 0x8040201008040201;
    return uint32_t((a[0] ^ b[0]) * gather >> 56 | (a[1] ^ b[1]) * gather >> 56 << 8);
}

// Returns each pixel that differs from the one above it, row by row. Above and below the window all is 0.
std::vector<Edge> edges_of(const uint8_t* pixels, uint32_t width, uint32_t height) {
    std::vector<Edge> edges;
    edges.reserve(4 * size_t(width));
    const std::vector<uint8_t> empty(width);
    for (uint32_t y = 0; y <= height; y++) {
        const uint8_t *row = y < height ? pixels + size_t(y) * width : empty.data(),
                      *above = y ? pixels + size_t(y - 1) * width : empty.data();
        for (uint32_t x = 0; x < width && width < 16; x++) {
            if (row[x] != above[x]) edges.push_back({x, y});
        }
        for (uint32_t start = 0; start < width && width >= 16; start += 16) {
            const uint32_t from = std::min(start, width - 16);  // the last step overlaps the one before
            for (uint32_t differing = differences(row + from, above + from) >> (start - from); differing; differing &= differing - 1) {
                edges.push_back({start + uint32_t(__builtin_ctz(differing)), y});
            }
        }
    }
    return edges;
}

void append_count(std::string& text, int64_t rest) {
    for (bool more = true; more;) {
        const int group = int(rest & 31);
        rest >>= 5;
        more = rest != (group & 16 ? -1 : 0);
        text += char(48 + group + 32 * more);
    }
}

size_t nearest(const std::vector<Pixel>& pixels, const Pixel& to) {
    const auto distance = [&](const Pixel& at) { return (at[0] - to[0]) * (at[0] - to[0]) + (at[1] - to[1]) * (at[1] - to[1]); };
    const auto is_nearer = [&](const Pixel& one, const Pixel& other) { return distance(one) < distance(other); };
    return size_t(std::min_element(pixels.begin(), pixels.end(), is_nearer) - pixels.begin());
}

// A mask's runs of set pixels, cut at the foot of each column.
struct Columns {
    struct Run {
        int64_t x, top, bottom;
        bool is_walked;  // along its top
    };
    std::vector<Run> runs;

    Columns(const std::vector<int64_t>& ends, int64_t height) {
        for (size_t i = 0; i + 1 < ends.size(); i += 2) {
            for (int64_t x = ends[i] / height; x * height < ends[i + 1]; x++)
                runs.push_back({x, std::max<int64_t>(ends[i] - x * height, 0), std::min(ends[i + 1] - x * height, height), false});
        }
    }

    // Returns whether a pixel is set, and moves `at` to its run if so. A walk stays near, so the search starts from `at`.
    bool find(const Pixel& pixel, size_t& at) const {
        const auto ends_before = [&](size_t i) { return runs[i].x < pixel[0] || (runs[i].x == pixel[0] && runs[i].bottom <= pixel[1]); };
        size_t i = at;
        while (i > 0 && !ends_before(i - 1)) i--;
        while (i < runs.size() && ends_before(i)) i++;
        if (i == runs.size() || runs[i].x != pixel[0] || runs[i].top > pixel[1]) return false;
        at = i;
        return true;
    }

    // Returns the pixels along the border over a run's top, walking with the mask on the right.
    std::vector<Pixel> border(size_t run, bool around) {
        constexpr int steps[4][2] = {{1, 0}, {0, 1}, {-1, 0}, {0, -1}};  // east, south, west, north
        std::vector<Pixel> path, edges;
        Pixel at = {runs[run].x, runs[run].top};
        for (int heading = 0; heading || !std::exchange(runs[run].is_walked, true);) {
            if (around) edges.push_back({at[0] + (heading == 1 || heading == 2), at[1] + (heading >= 2)});
            const int left = (heading + 3) % 4;
            const Pixel ahead = {at[0] + steps[heading][0], at[1] + steps[heading][1]};
            if (const Pixel corner = {ahead[0] + steps[left][0], ahead[1] + steps[left][1]}; find(corner, run)) {
                path.push_back(at = corner);
                heading = left;
            } else if (find(ahead, run)) path.push_back(at = ahead);
            else heading = (heading + 1) % 4;
        }
        return around ? edges : path.empty() ? std::vector<Pixel>{at} : path;
    }
};

}  // namespace

std::vector<Pixel> outline(const std::vector<int64_t>& ends, int64_t height, bool around) {
    Columns mask(ends, height);
    std::vector<std::pair<int64_t, size_t>> starts;
    for (size_t i = 0; i < mask.runs.size(); i++) starts.push_back({mask.runs[i].top, i});
    std::sort(starts.begin(), starts.end());
    std::vector<Pixel> ring, turns;
    for (const auto& [top, run] : starts) {
        if (mask.runs[run].is_walked) continue;
        std::vector<Pixel> border = mask.border(run, around);
        const size_t leave = nearest(ring, border[0]);
        if (!ring.empty()) {
            std::rotate(border.begin(), border.begin() + ptrdiff_t(nearest(border, ring[leave])), border.end());
            border.push_back(border[0]);
            border.insert(border.begin(), ring[leave]);
        }
        ring.insert(ring.begin() + ptrdiff_t(leave), border.begin(), border.end());
    }
    for (size_t i = 0; i < ring.size(); i++) {
        const Pixel &before = i ? ring[i - 1] : ring.back(), &after = i + 1 < ring.size() ? ring[i + 1] : ring[0];
        if (before[0] + after[0] != 2 * ring[i][0] || before[1] + after[1] != 2 * ring[i][1]) turns.push_back(ring[i]);
    }
    if (turns.empty()) turns = ring;
    for (size_t i = 0; !turns.empty() && turns.size() < 3; i++) turns.push_back(turns[i]);
    return turns;
}

std::string run_length_text(const Window& window, const uint8_t* pixels, size_t width, size_t height) {
    const uint32_t columns = uint32_t(window.right - window.left);
    const std::vector<Edge> edges = edges_of(pixels, columns, uint32_t(window.bottom - window.top));
    std::vector<size_t> starts(columns + 1);
    for (const Edge& edge : edges) starts[edge.x + 1]++;
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    std::vector<int64_t> places(edges.size());  // down each column in turn
    for (const Edge& edge : edges)
        places[starts[edge.x]++] = int64_t((size_t(window.left) + edge.x) * height + size_t(window.top) + edge.y);

    std::string text;
    const int64_t total = int64_t(width * height);
    int64_t last = 0, earlier[2] = {};
    size_t written = 0;
    const auto end_run = [&](int64_t place) {
        append_count(text, place - last - (written > 2 ? earlier[written % 2] : 0));
        earlier[written++ % 2] = place - last;
        last = place;
    };
    for (size_t i = 0; i < places.size() && places[i] < total; i++) {
        // Where a run goes on from the foot of one column into the next, its end and its new start cancel.
        if (i + 1 < places.size() && places[i + 1] == places[i]) i++;
        else end_run(places[i]);
    }
    end_run(total);
    return text;
}

std::vector<int64_t> run_ends(std::string_view text) {
    std::vector<int64_t> ends(text.size());
    int64_t end = 0, previous = 0, before_previous = 0;
    size_t runs = 0;
    for (size_t at = 0; at < text.size(); runs++) {
        int64_t count = 0;
        unsigned group = 32, shift = 0;
        for (; group & 32; shift += 5) {
            if (at == text.size() || shift > 55 || (group = unsigned(text[at++] - 48)) >= 64) return {-1};
            count |= int64_t(group & 31) << shift;
        }
        count += (runs > 2 ? before_previous : 0) - (int64_t(group & 16) << (shift - 4));
        if (count < int64_t(runs > 0) || (end += count) >> 62) return {-1};
        before_previous = previous;
        previous = count;
        ends[runs] = end;
    }
    ends.resize(std::max<size_t>(runs, 1), -1);
    return ends;
}

}  // namespace detcli
