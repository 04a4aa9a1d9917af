// The candidates that a method of NMS holds on to, each with its upright or rotated box. A method knows them by number.
#pragma once

#include "cutoffs.h"
#include "index.h"
#include "rotated.h"

namespace detcli {
namespace {

class Entries : Frame {
public:
    Entries(const Frame& frame, const Cutoffs& cutoffs) : Frame(frame), entries_(at(plan.workspace.entries)), index_(frame) {
        if (plan.overlap.measure == Measure::probiou) deviations_ = probiou_deviations(double(cutoffs.least_overlap()));
    }

    DETCLI_INLINE Entry& operator[](uint32_t id) const { return entries_[id]; }
    DETCLI_INLINE Turned& turned_of(uint32_t id) const { return at(plan.workspace.turned)[id]; }
    DETCLI_INLINE bool are_rotated() const { return plan.workspace.turned.count; }
    const Index& index() const { return index_; }

    DETCLI_INLINE void prefetch_entry(uint32_t id) const {
        prefetch(entries_ + id);
        if (are_rotated()) prefetch(&turned_of(id));
    }

    // The number of the entry that is being filled in. There is always room for it.
    DETCLI_INLINE uint32_t next() const { return count_; }

    // Holds on to that entry; false if that leaves no room for the next.
    DETCLI_INLINE bool hold() { return ++count_ < plan.workspace.entries.count; }

    // Lets later searches of the group find an entry, by the number `name`.
    DETCLI_INLINE void enter(Members& group, uint32_t id, uint32_t name) { index_.add(group, reach(id), name); }
    void enter_everywhere(Members& group, uint32_t id) { index_.add(group, everywhere, id); }

    template <class Visit>
    DETCLI_INLINE bool any_near(const Members& group, uint32_t id, float least, uint32_t since, Visit visit) const {
        return group.all.count && index_.any_near(group, reach(id), least, since, visit);
    }

    float overlap(uint32_t kept, uint32_t candidate) const {
        if (are_rotated()) return overlap_of(plan.overlap, turned_of(kept), turned_of(candidate));
        return overlap_of(plan.overlap, entries_[kept].box, entries_[candidate].box);
    }

    // For the methods that compute with an overlap: a negative or undefined one counts as 0.
    DETCLI_INLINE float positive_overlap(uint32_t kept, uint32_t candidate) const {
        const float value = overlap(kept, candidate);
        return value > 0 && value < infinity ? value : 0;
    }

    // Whether an entry of the group overlaps the next one by more than `limit`.
    DETCLI_INLINE bool suppress_next(const Members& group, float limit) const {
        if (!group.all.count) return false;
        const Box own = reach(count_);
        return index_.any_near(group, own, limit, 0, [&](uint32_t kept, const Box& other) DETCLI_INLINED {
            // The usual overlap needs only what the index holds, which saves a cache miss.
            const bool plain = plan.overlap.measure == Measure::plain;
            const float value = plain ? plain_overlap(plan.overlap, other, own) : overlap(kept, count_);
            return plan.overlap.nan_suppresses ? !(value <= limit) : value > limit;
        });
    }

    DETCLI_INLINE bool next_is_dropped() const {
        if (!plan.selection.drop_flipped) return false;
        return are_rotated() ? turned_of(count_).box.width < 0 || turned_of(count_).box.height < 0 : is_flipped(entries_[count_].box);
    }
    DETCLI_INLINE bool next_is_finite() const { return are_rotated() ? is_finite(turned_of(count_).box) : is_finite(entries_[count_].box); }

private:
    DETCLI_INLINE Box reach(uint32_t id) const {
        return are_rotated() ? reach_of(plan.overlap, turned_of(id), deviations_) : reach_of(plan.overlap, entries_[id].box);
    }

    Entry* entries_;
    Index index_;
    uint32_t count_ = 0;
    float deviations_ = 0;
};

}  // namespace
}  // namespace detcli
