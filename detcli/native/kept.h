// The boxes that one group of classes has kept so far in greedy NMS.
//
// A few are a list, tested eight at a time. Many also go into a spatial grid whose cells are sized by the median box.
// The grid is hashed, so that a far-away box costs nothing; cells that share a bucket only cause some needless tests.
#pragma once

#include "plan.h"
#include "vector.h"

namespace detcli {

class KeptBoxes {
public:
    void reset(const Overlap& overlap, float limit, float eta);

    // Keeps a finite box, unless a kept one overlaps it by more than the current limit.
    bool offer(const Box& box);

    // Starts to load the bucket at a box's centre or, once that has arrived, its first node.
    void prefetch(const Box& box, bool node) {
        if (buckets_.size() > 100'000) prefetch_from_grid(box, node);
    }

private:
    class List {
    public:
        void clear() { count_ = 0; }
        size_t size() const { return count_; }
        Box operator[](size_t index) const;
        void add(const Box& box, float extra);
        bool suppresses(const Overlap& overlap, const Box& box, float limit) const;

    private:
        std::vector<BoxBlock> blocks_;
        size_t count_ = 0;
    };
    struct Cells {
        int64_t left, top, right, bottom;

        double count() const { return double(right - left + 1) * double(bottom - top + 1); }
    };
    struct Node {
        Box box;
        uint32_t next;  // index + 1; 0 ends the chain
    };

    Cells cells_of(const Box& box, double inset, double margin) const;
    uint32_t& bucket(int64_t x, int64_t y);
    void prefetch_from_grid(const Box& box, bool node);
    bool grid_suppresses(const Box& box);
    void add_to_grid(const Box& box);
    void build_grid();

    Overlap overlap_;
    float limit_ = 0, eta_ = 1;
    List all_, large_;  // large: too large for the grid
    size_t rebuild_at_ = 0;
    double per_x_ = 1, per_y_ = 1;
    int bucket_shift_ = 0;
    std::vector<uint32_t> buckets_;  // empty until there is a grid
    std::vector<Node> nodes_;
};

}  // namespace detcli
