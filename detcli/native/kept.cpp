#include "kept.h"

#include "overlap.h"

namespace detcli {
namespace {

constexpr size_t first_grid = 128;  // kept boxes; below this the list is quicker
constexpr size_t growth = 4;        // the grid is built anew each time that the boxes have grown this much
constexpr double most_cells = 36;   // for one box

int64_t cell(double position) { return int64_t(std::clamp(position, -0x1p40, 0x1p40) + 0x1p40); }

}  // namespace

Box KeptBoxes::List::operator[](size_t index) const {
    const BoxBlock& block = blocks_[index / BoxBlock::lanes];
    const size_t lane = index % BoxBlock::lanes;
    return {block.x1[lane], block.y1[lane], block.x2[lane], block.y2[lane]};
}

void KeptBoxes::List::add(const Box& box, float extra) {
    const size_t index = count_ / BoxBlock::lanes, lane = count_++ % BoxBlock::lanes;
    if (index == blocks_.size()) blocks_.emplace_back();
    BoxBlock& block = blocks_[index];
    if (lane == 0) std::fill_n(block.x1, BoxBlock::lanes, infinity);
    block.x1[lane] = box.x1;
    block.y1[lane] = box.y1;
    block.x2[lane] = box.x2;
    block.y2[lane] = box.y2;
    block.area[lane] = area_of(box, extra);
}

bool KeptBoxes::List::suppresses(const Overlap& overlap, const Box& box, float limit) const {
    if (count_ && overlap.formula == Overlap::plain) {
        const PlainTest test = {box.x1, box.y1, box.x2, box.y2, area_of(box, overlap.extra),
                                overlap.extra, overlap.union_epsilon, limit, overlap.nan_suppresses};
        return vector_kernels().any_suppresses(blocks_.data(), (count_ - 1) / BoxBlock::lanes + 1, test);
    }
    for (size_t index = 0; index < count_; index++) {
        if (detcli::suppresses(overlap, (*this)[index], box, limit)) return true;
    }
    return false;
}

void KeptBoxes::reset(const Overlap& overlap, float limit, float eta) {
    overlap_ = overlap;
    limit_ = limit;
    eta_ = eta;
    all_.clear();
    buckets_.clear();
    rebuild_at_ = overlap.formula == Overlap::signed_areas ? no_limit : first_grid;  // OpenCV's acts at any distance
}

bool KeptBoxes::offer(const Box& given) {
    const Box box = measured(overlap_, given);
    if (buckets_.empty() ? all_.suppresses(overlap_, box, limit_) : grid_suppresses(box)) return false;
    all_.add(box, overlap_.extra);
    if (all_.size() == rebuild_at_) {
        build_grid();
    } else if (!buckets_.empty()) {
        add_to_grid(box);
    }
    if (eta_ < 1 && limit_ > 0.5f) limit_ *= eta_;
    return true;
}

// The cells under a box, once each edge has moved in by `inset` of the box's size and out by `margin`.
KeptBoxes::Cells KeptBoxes::cells_of(const Box& given, double inset, double margin) const {
    const Box box = in_order(given);
    const double dx = (double(box.x2) - box.x1) * inset - margin, dy = (double(box.y2) - box.y1) * inset - margin;
    return {cell((box.x1 + dx) * per_x_), cell((box.y1 + dy) * per_y_), cell((box.x2 - dx) * per_x_),
            cell((box.y2 - dy) * per_y_)};
}

uint32_t& KeptBoxes::bucket(int64_t x, int64_t y) {
    return buckets_[(uint64_t(x) * 0x9e3779b97f4a7c15 + uint64_t(y) * 0xc2b2ae3d27d4eb4f) >> bucket_shift_];
}

void KeptBoxes::prefetch_from_grid(const Box& box, bool node) {
    const uint32_t& first = bucket(cell((double(box.x1) + box.x2) / 2 * per_x_), cell((double(box.y1) + box.y2) / 2 * per_y_));
    __builtin_prefetch(node && first ? static_cast<const void*>(&nodes_[first - 1]) : &first);
}

bool KeptBoxes::grid_suppresses(const Box& box) {
    // An IoU above t takes more than t of the candidate's width and height, so the other box must reach its core.
    const float area = area_of(box, 0);
    const bool has_core = overlap_.formula == Overlap::plain && overlap_.extra == 0 && !overlap_.nan_suppresses && area > 1e-30f;
    const Cells cells = cells_of(box, has_core ? 0.99 * std::min(limit_, 0.5f) : 0, 1.01 * overlap_.extra);
    if (cells.count() > double(all_.size()) / 16) return all_.suppresses(overlap_, box, limit_);
    for (int64_t y = cells.top; y <= cells.bottom; y++) {
        for (int64_t x = cells.left; x <= cells.right; x++) {
            for (uint32_t link = bucket(x, y); link; link = nodes_[link - 1].next) {
                if (suppresses(overlap_, nodes_[link - 1].box, box, limit_)) return true;
            }
        }
    }
    return large_.suppresses(overlap_, box, limit_);
}

void KeptBoxes::add_to_grid(const Box& box) {
    const Cells cells = cells_of(box, 0, 0);
    if (cells.count() > most_cells) return large_.add(box, overlap_.extra);
    for (int64_t y = cells.top; y <= cells.bottom; y++) {
        for (int64_t x = cells.left; x <= cells.right; x++) {
            uint32_t& first = bucket(x, y);
            nodes_.push_back({box, first});
            first = uint32_t(nodes_.size());
        }
    }
}

void KeptBoxes::build_grid() {
    const auto cells_per_unit = [&](auto side_of) {
        std::array<double, 63> sides;  // a sample is enough
        for (size_t i = 0; i < sides.size(); i++) sides[i] = std::abs(side_of(all_[i * all_.size() / sides.size()]));
        std::sort(sides.begin(), sides.end());
        const auto median = std::upper_bound(sides.begin() + sides.size() / 2, sides.end(), 0.0);
        return median == sides.end() ? 1 : 1 / (2 * *median + overlap_.extra);
    };
    per_x_ = cells_per_unit([](const Box& box) { return double(box.x2) - box.x1; });
    per_y_ = cells_per_unit([](const Box& box) { return double(box.y2) - box.y1; });
    rebuild_at_ = all_.size() * growth;
    buckets_.assign(2 * rebuild_at_, 0);
    bucket_shift_ = __builtin_clzll(buckets_.size()) + 1;
    nodes_.clear();
    large_.clear();
    for (size_t index = 0; index < all_.size(); index++) add_to_grid(all_[index]);
}

}  // namespace detcli
