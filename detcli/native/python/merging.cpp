#include "merging.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>

namespace detcli {
namespace {

template <class T>
using Corners = std::array<T, 4>;
using Rows = std::vector<size_t>;

template <class T>
bool matches(const Corners<T>& a, const Corners<T>& b, const Merging& merging) {
    const T width = std::min(a[2], b[2]) - std::max(a[0], b[0]), height = std::min(a[3], b[3]) - std::max(a[1], b[1]);
    if (!(width > 0 && height > 0)) return false;
    const T shared = width * height, area_a = (a[2] - a[0]) * (a[3] - a[1]), area_b = (b[2] - b[0]) * (b[3] - b[1]);
    return shared / (merging.over_smaller ? std::min(area_a, area_b) : area_a + area_b - shared) >= T(merging.threshold);
}

template <class T>
Corners<T> box_of(const Merging& merging, size_t row) {
    const double* box = merging.exact + 4 * row;
    return {T(box[0]), T(box[1]), T(box[2]), T(box[3])};
}

template <class Key>
Rows sorted_by(size_t count, Key key) {
    Rows rows(count);
    std::iota(rows.begin(), rows.end(), 0);
    std::sort(rows.begin(), rows.end(), [&](size_t a, size_t b) { return std::pair(key(a), a) < std::pair(key(b), b); });
    return rows;
}

// Returns the groups in their leaders' order: each a leader, and then its members in the order of taking.
std::vector<Rows> find_groups(const Merging& merging) {
    const float* scores = merging.scores;
    std::vector<Corners<float>> boxes(merging.count);
    for (size_t row = 0; row < boxes.size(); row++) boxes[row] = box_of<float>(merging, row);
    const auto turn = [&](size_t row) { return std::tuple(-scores[row], boxes[row], row); };
    const Rows from_left = sorted_by(boxes.size(), [&](size_t row) { return boxes[row][0]; });
    std::vector<float> farthest;  // the right edge so far
    for (size_t row : from_left) farthest.push_back(std::max(boxes[row][2], farthest.empty() ? boxes[row][2] : farthest.back()));

    const size_t none = boxes.size();
    std::vector<Rows> groups;
    Rows group_of(boxes.size(), none), taken;
    for (size_t row : sorted_by(boxes.size(), turn)) {
        if (group_of[row] == none) {
            group_of[row] = groups.size();
            groups.push_back({row});
        } else if (!merging.chained) {
            continue;
        }
        taken.clear();
        size_t at = size_t(std::lower_bound(farthest.begin(), farthest.end(), boxes[row][0]) - farthest.begin());
        for (; at < boxes.size() && boxes[from_left[at]][0] <= boxes[row][2]; at++) {
            const size_t other = from_left[at];
            if (group_of[other] != none || !(merging.class_agnostic || merging.class_ids[other] == merging.class_ids[row])) continue;
            const bool follows = !merging.chained || scores[other] < scores[row] || boxes[other] == boxes[row];
            if (follows && matches(boxes[row], boxes[other], merging)) taken.push_back(other);
        }
        std::sort(taken.begin(), taken.end(), [&](size_t a, size_t b) { return merging.chained ? a < b : turn(a) < turn(b); });
        for (size_t other : taken) groups[group_of[other] = group_of[row]].push_back(other);
    }
    return groups;
}

}  // namespace

Groups merge_groups(const Merging& merging) {
    const std::vector<Rows> groups = find_groups(merging);
    const auto rank = [&](size_t group) {
        const size_t leader = groups[group][0];
        return std::pair(-merging.scores[leader], merging.class_agnostic ? 0 : merging.class_ids[leader]);
    };
    Groups merged = {{}, {}, {}, std::vector<int64_t>(merging.count), std::vector<int64_t>(merging.count, -1)};
    for (size_t group : sorted_by(groups.size(), rank)) {
        const size_t leader = groups[group][0];
        const int64_t place = int64_t(merged.leaders.size());
        Corners<double> box = box_of<double>(merging, leader);
        size_t naming = leader;
        for (size_t row : groups[group]) {
            merged.places[row] = place;
            const Corners<double> member = box_of<double>(merging, row);
            if (row != leader && !(merging.grows && matches(box, member, merging))) continue;
            box = {std::min(box[0], member[0]), std::min(box[1], member[1]), std::max(box[2], member[2]), std::max(box[3], member[3])};
            merged.united[row] = place;
            if (merging.scores[row] == merging.scores[leader]) naming = row;
        }
        merged.leaders.push_back(int64_t(leader));
        merged.class_ids.push_back(merging.class_ids[naming]);
        for (double corner : box) merged.xyxy.push_back(float(corner));
    }
    return merged;
}

}  // namespace detcli
