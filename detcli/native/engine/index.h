// Finds the boxes of a group that may overlap a given one. Every method of NMS asks this; the answer may hold too many
// boxes, or one twice, but never too few.
//
// Boxes lie in lists, and are tested eight at a time. Many boxes also go into a spatial grid whose cells are sized by the
// median box. The cells are hashed to lists, so that a far-away box costs nothing. Grids take what room is left in the
// pool, and a group that finds none goes on with its one list.
#pragma once

#include "frame.h"
#include "lanes.h"
#include "overlap.h"
#include "sort.h"

namespace detcli {
namespace {

class Index : Frame {
public:
    explicit Index(const Frame& frame) : Frame(frame), pool_(at(plan.workspace.pool)) {}

    // Ids must rise.
    void add(Members& group, const Box& box, uint32_t id) {
        append(group.all, box, id, group.all.count % lanes ? 0 : take(next_list_, sizeof(Block)));
        if (!has_grids()) return;
        const uint32_t count = group.all.count;
        if (count >= first_grid && !(count & (count - 1)) && bit_width(count) % 2 == bit_width(first_grid) % 2) {
            build_grid(group);  // anew each time that the boxes have grown four times as many
        } else if (group.grid) {
            add_to_grid(group, box, id);
        }
    }

    // Calls visit(id, its box) for each box from the id `since` on that may overlap by more than `least`, until it returns true.
    template <class Visit>
    DETCLI_INLINE bool any_near(const Members& group, const Box& box, float least, uint32_t since, Visit visit) const {
        const Query query = {box, area_of(box, plan.overlap.extra), 0.999f * least, since};
        if (has_grids() && group.grid) {
            const Grid& grid = item<Grid>(group.grid);
            const Cells cells = cells_to_search(grid, query);
            if (cells.count() <= double(group.all.count) / 16) {
                const bool ahead = rescores() && group.all.count > cached_boxes;
                for (int64_t y = cells.top; ahead && y <= cells.bottom; y++) {
                    for (int64_t x = cells.left; x <= cells.right; x++) prefetch_block(bucket(grid, x, y).newest);
                }
                for (int64_t y = cells.top; y <= cells.bottom; y++) {
                    for (int64_t x = cells.left; x <= cells.right; x++) {
                        // A box that began in an earlier cell was offered there. Greedy NMS stops too soon to gain from this.
                        auto once = [&](uint32_t id, const Box& other) DETCLI_INLINED {
                            const bool repeated = plan.selection.method != Method::greedy &&
                                                  ((x > cells.left && cell_of(smaller(other.x1, other.x2), grid.per_x) < x) ||
                                                   (y > cells.top && cell_of(smaller(other.y1, other.y2), grid.per_y) < y));
                            return !repeated && visit(id, other);
                        };
                        if (any_in_list(bucket(grid, x, y), query, once, ahead)) return true;
                    }
                }
                return any_in_list(grid.large, query, visit);
            }
        }
        return any_in_list(group.all, query, visit);
    }

    // Starts to load the list at a box's centre or, once that has arrived, its newest block.
    DETCLI_INLINE void prefetch_near(const Members& group, const Box& box, bool block) const {
        if (!group.grid || group.all.count < 10'000) return;
        const Grid& grid = item<Grid>(group.grid);
        const Cells centre = cells_of(grid, box, 0.5, 0);
        const List& list = bucket(grid, centre.left, centre.top);
        if (block) prefetch_block(list.newest);
        else prefetch(&list);
    }

private:
    static constexpr uint32_t lanes = sizeof Block().ids / sizeof(uint32_t);
    static constexpr uint32_t first_grid = 128;     // boxes; below this the list is quicker
    static constexpr uint32_t cached_boxes = 4096;  // more do not fit the processor's cache, so they are loaded ahead
    static constexpr double most_cells = 36;        // for one box

    struct Query {
        Box box;
        float area, least;
        uint32_t since;
    };
    struct Grid {
        float per_x, per_y;  // cells for each unit of length
        uint32_t buckets, shift;
        List large;  // the boxes that cover too many cells
    };
    struct Cells {
        int64_t left, top, right, bottom;

        double count() const { return double(right - left + 1) * double(bottom - top + 1); }
    };

    // A link is a place in the pool, counted in words; 0 is none.
    template <class T>
    DETCLI_INLINE T& item(uint32_t link) const {
        return *reinterpret_cast<T*>(pool_ + link);
    }
    DETCLI_INLINE bool has_grids() const { return plan.workspace.pool.count > plan.workspace.list_words; }
    DETCLI_INLINE bool has_long_lists() const { return !has_grids() && plan.workspace.entries.count > first_grid; }
    static uint32_t take(uint32_t& next, size_t bytes) {
        const uint32_t link = next;
        next += uint32_t(bytes / sizeof(uint32_t));
        return link;
    }
    uint32_t take_for_grid(size_t bytes) {
        return bytes / sizeof(uint32_t) <= plan.workspace.pool.count - next_grid_ ? take(next_grid_, bytes) : 0;
    }

    DETCLI_INLINE bool rescores() const { return plan.selection.method == Method::soft || plan.selection.method == Method::matrix; }
    DETCLI_INLINE void prefetch_block(uint32_t link) const {
        for (size_t line = 0; line < sizeof(Block); line += 64) prefetch(pool_ + link, line);
    }

    // Soft and matrix NMS look at the entry of every box that is near. Soft-NMS names them by their place in its order.
    DETCLI_INLINE void prefetch_entries(const Block& block) const {
        for (const uint32_t name : block.ids) {
            const uint32_t id = plan.selection.method == Method::soft ? at(plan.workspace.order)[name] : name;
            prefetch(at(plan.workspace.entries) + id, sizeof(Entry) / 2);
            if (plan.workspace.turned.count) prefetch(at(plan.workspace.turned) + id, sizeof(Turned) / 2);
        }
        prefetch_block(block.older);
    }

    static DETCLI_INLINE Box box_in(const Block& block, uint32_t lane) {
        return {block.x1[lane], block.y1[lane], block.x2[lane], block.y2[lane]};
    }

    // Most boxes of a long list lie far away. This first test of them costs a third of the second.
    template <class V>
    DETCLI_INLINE decltype(V() < V()) may_meet(V x1, V y1, V x2, V y2, const Box& box) const {
        const float margin = 2 * plan.overlap.extra;  // more than any rounding
        const float left = box.x1 - margin, top = box.y1 - margin, right = box.x2 + margin, bottom = box.y2 + margin;
        if constexpr (is_same<V, float>) return x2 >= left && x1 <= right && y2 >= top && y1 <= bottom;
        else return (x2 >= left) & (x1 <= right) & (y2 >= top) & (y1 <= bottom);
    }

    // Tests one box, or a vector of them. Where the overlap is at most the IoU, that must also come near the limit.
    template <class V>
    DETCLI_INLINE decltype(V() < V()) may_overlap(V x1, V y1, V x2, V y2, const Query& query) const {
        const float extra = plan.overlap.extra;
        const V zero = {};
        const V width = smaller(x2, query.box.x2 - zero) - larger(x1, query.box.x1 - zero) + extra;
        const V height = smaller(y2, query.box.y2 - zero) - larger(y1, query.box.y1 - zero) + extra;
        if (!plan.overlap.at_most_iou) return (width >= 0) & (height >= 0);
        const V shared = width * height, whole = (x2 - x1 + extra) * (y2 - y1 + extra) + query.area - shared;
        return (smaller(width, height) > 0) & !(shared < query.least * whole);
    }

    template <class Visit>
    DETCLI_INLINE bool any_in_list(const List& list, const Query& query, Visit& visit, bool ahead = false) const {
        uint32_t used = (list.count + lanes - 1) % lanes + 1;
        for (uint32_t link = list.newest; link; link = item<Block>(link).older, used = lanes) {
            const Block& block = item<Block>(link);
            if (ahead) prefetch_entries(block);
            if (any_in_block(block, used, query, visit)) return true;
            if (query.since && block.ids[0] < query.since) break;
        }
        return false;
    }

    template <class Visit>
    DETCLI_INLINE bool any_in_block(const Block& block, uint32_t used, const Query& query, Visit& visit) const {
#if defined(DETCLI_VECTORS)
        using V = Floats;
        for (uint32_t first = 0; first < used; first += sizeof(V) / sizeof(float)) {
            const auto of = [&](const float* column) { return load<V>(column + first); };
            const V x1 = of(block.x1), y1 = of(block.y1), x2 = of(block.x2), y2 = of(block.y2);
            if (has_long_lists() && !Hits<float>(may_meet(x1, y1, x2, y2, query.box))) continue;
            for (Hits<float> hits(may_overlap(x1, y1, x2, y2, query)); hits;) {
                const uint32_t lane = first + hits.take();
                if (lane < used && block.ids[lane] >= query.since && visit(block.ids[lane], box_in(block, lane))) return true;
            }
        }
#else
        for (uint32_t lane = 0; lane < used; lane++) {
            const Box box = box_in(block, lane);
            const bool near = may_meet(box.x1, box.y1, box.x2, box.y2, query.box) && may_overlap(box.x1, box.y1, box.x2, box.y2, query);
            if (near && block.ids[lane] >= query.since && visit(block.ids[lane], box)) return true;
        }
#endif
        return false;
    }

    // `fresh` is a new block where the list's last one is full.
    void append(List& list, const Box& box, uint32_t id, uint32_t fresh) {
        if (fresh) {
            item<Block>(fresh) = {{}, {}, {}, {}, {}, list.newest};
            list.newest = fresh;
        }
        Block& block = item<Block>(list.newest);
        const uint32_t lane = list.count++ % lanes;
        block.x1[lane] = box.x1;
        block.y1[lane] = box.y1;
        block.x2[lane] = box.x2;
        block.y2[lane] = box.y2;
        block.ids[lane] = id;
    }

    static DETCLI_INLINE int64_t cell_of(float position, float per_unit, double shift = 0) {
        return int64_t(larger(smaller((double(position) + shift) * double(per_unit), 0x1p40), -0x1p40) + 0x1p40);
    }

    // The cells under a box, once each edge has moved in by `inset` of the box's size and out by `margin`.
    static Cells cells_of(const Grid& grid, const Box& given, double inset, double margin) {
        const Box box = in_order(given);
        const double dx = (inset > 0 ? (double(box.x2) - double(box.x1)) * inset : 0) - margin;
        const double dy = (inset > 0 ? (double(box.y2) - double(box.y1)) * inset : 0) - margin;
        return {cell_of(box.x1, grid.per_x, dx), cell_of(box.y1, grid.per_y, dy), cell_of(box.x2, grid.per_x, -dx),
                cell_of(box.y2, grid.per_y, -dy)};
    }

    // An IoU above t takes more than t of the box's width and height, so the other box must reach its core.
    DETCLI_INLINE Cells cells_to_search(const Grid& grid, const Query& query) const {
        const bool has_core = plan.overlap.at_most_iou && plan.overlap.extra == 0 && query.area > 1e-30f && query.area < infinity;
        return cells_of(grid, query.box, has_core ? 0.99 * double(smaller(query.least, 0.5f)) : 0, 1.01 * double(plan.overlap.extra));
    }

    DETCLI_INLINE List& bucket(const Grid& grid, int64_t x, int64_t y) const {
        return (&item<List>(grid.buckets))[(uint64_t(x) * 0x9e3779b97f4a7c15 + uint64_t(y) * 0xc2b2ae3d27d4eb4f) >> grid.shift];
    }

    void add_to_grid(Members& group, const Box& box, uint32_t id) {
        const auto add_to = [&](List& list) {
            const uint32_t fresh = list.count % lanes ? 0 : take_for_grid(sizeof(Block));
            if (fresh || list.count % lanes) append(list, box, id, fresh);
            else group.grid = 0;
        };
        Grid& grid = item<Grid>(group.grid);
        const Cells cells = cells_of(grid, box, 0, 0);
        if (cells.count() > most_cells) return add_to(grid.large);
        for (int64_t y = cells.top; y <= cells.bottom; y++) {
            for (int64_t x = cells.left; x <= cells.right; x++) add_to(bucket(grid, x, y));
        }
    }

    // Turns a list's links round, and returns the block that is then its first.
    uint32_t reversed(uint32_t link) const {
        uint32_t before = 0;
        while (link) {
            swap(item<Block>(link).older, before);
            swap(link, before);
        }
        return before;
    }

    // Visits the boxes oldest first. All the list's blocks must be full.
    template <class Visit>
    void each_member(const List& list, uint32_t lane_step, Visit visit) const {
        const uint32_t oldest = reversed(list.newest);
        for (uint32_t link = oldest; link; link = item<Block>(link).older) {
            const Block& block = item<Block>(link);
            for (uint32_t i = 0; i < lanes; i += lane_step) visit(box_in(block, i), block.ids[i]);
        }
        reversed(oldest);
    }

    // A cell is twice as wide as the median box. A sample is enough.
    float cells_per_unit(const List& list, float Box::*low, float Box::*high) const {
        constexpr uint32_t sample = 32;
        float sides[sample];
        uint32_t count = 0, seen = 0;
        each_member(list, 4, [&](const Box& box, uint32_t) {
            const float side = fabsf(box.*high - box.*low);
            if (seen++ % (list.count / 4 / sample) == 0 && side > 1e-30f && side < 1e30f) sides[count++] = side;
        });
        insertion_sort(sides, count, [](float a, float b) { return a < b; });
        return count ? 1 / (2 * sides[count / 2] + plan.overlap.extra) : 1;
    }

    void build_grid(Members& group) {
        const size_t buckets = group.all.count;
        group.grid = take_for_grid(sizeof(Grid) + buckets * sizeof(List));
        if (!group.grid) return;
        Grid& grid = item<Grid>(group.grid);
        grid = {cells_per_unit(group.all, &Box::x1, &Box::x2),
                cells_per_unit(group.all, &Box::y1, &Box::y2),
                group.grid + uint32_t(sizeof(Grid) / sizeof(uint32_t)),
                uint32_t(65 - bit_width(group.all.count)),
                {}};
        memset(pool_ + grid.buckets, 0, buckets * sizeof(List));
        each_member(group.all, 1, [&](const Box& box, uint32_t id) {
            if (group.grid) add_to_grid(group, box, id);
        });
    }

    uint32_t* pool_;
    uint32_t next_list_ = 1, next_grid_ = uint32_t(plan.workspace.list_words);
};

}  // namespace
}  // namespace detcli
