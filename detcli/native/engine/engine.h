// A frame's arrays into detections: the same ones, in the same order, as core/engine.py gives.
//
// Frameworks dequantise every score, decode every box and run NMS on each class to its end, then throw nearly all of it
// away. The same answer needs none of that:
//
// 1. One vectorised pass over the scores, in their stored type and layout, gives each anchor a bound on its best score,
//    and finds any NaN.
// 2. A histogram of the bounds picks a band of top scores, a few times `max_detections` wide. Only that band's
//    candidates are gathered, and radix-sorted across all classes. If they run out, the next band is wider.
// 3. Only a visited candidate is decoded. For 8-bit tensors, tables replace `exp` where that cannot change a bit.
// 4. A candidate meets only the boxes of its own group, eight at a time. Among many, a hashed grid finds the near ones.
// 5. The work ends at `max_detections`. Soft and matrix NMS only lower scores, so a box is final once no later
//    candidate can beat it. With a negative threshold they must take all candidates first.
// 6. A mask is multiplied and resized only under its box.
#pragma once

#include "candidates.h"
#include "detection_list.h"
#include "entries.h"
#include "results.h"

namespace detcli {
namespace {

class Engine : Decoder {
public:
    Engine(const Frame& frame, Thresholds thresholds, Photo photo, Sink sink)
        : Decoder{frame},
          classes_(frame, thresholds),
          candidates_(frame, classes_),
          entries_(frame, classes_.cutoffs),
          results_(frame, photo, sink) {}

    Status run() {
        status_ = candidates_.start();
        if (status_ != Status::ok) return status_;
        memset(at(plan.workspace.decoded_rows), 0, plan.workspace.decoded.count);
        if (uses(Method::soft) || uses(Method::matrix)) run_rescored();
        else if (uses(Method::weighted)) run_weighted();
        else run_greedy();
        return status_;
    }

private:
    DETCLI_INLINE bool uses(Method method) const { return plan.selection.method == method; }
    DETCLI_INLINE float limit() const { return classes_.cutoffs.limit; }
    DETCLI_INLINE bool goes_on() const { return status_ == Status::ok && kept_ < plan.selection.max_detections; }

    bool fail(Status status) {
        status_ = status;
        return false;
    }

    // A row's box is decoded once, however many of its classes are visited, as long as it stays in the cache. A cache
    // of one box is none.
    DETCLI_INLINE const Box& nms_box(const Candidate& candidate) const {
        const size_t slots = plan.workspace.decoded.count, slot = candidate.row & (slots - 1);
        const uint8_t wanted = uint8_t((candidate.row >> (bit_width(uint32_t(slots)) - 1)) + 1);
        Box& box = at(plan.workspace.decoded)[slot];
        if (slots > 1 && at(plan.workspace.decoded_rows)[slot] == wanted) return box;
        at(plan.workspace.decoded_rows)[slot] = wanted;
        decode(candidate, box);
        return box;
    }

    void decode(const Candidate& candidate, Box& box) const { box = results_.route.to_nms(box_of(candidate.row, candidate.column)); }

    // Fills in the next entry; false if its box takes no part. An overflow is an error only if the box `matters`.
    DETCLI_INLINE bool load_next(const Candidate& candidate, bool matters = true) {
        const uint32_t id = entries_.next();
        entries_[id].candidate = candidate;
        if (!entries_.are_rotated()) entries_[id].box = nms_box(candidate);
        if (entries_.are_rotated()) entries_.turned_of(id) = turned(results_.route.to_nms(rotated_of(candidate.row)));
        if (entries_.next_is_dropped()) return false;
        return entries_.next_is_finite() || (matters && fail(Status::overflow));
    }

    bool hold_next() { return entries_.hold() || fail(Status::workspace_full); }

    // Makes a detection of an entry, unless its class is full.
    void keep(uint32_t id) {
        const Entry& entry = entries_[id];
        ClassState& state = classes_[entry.candidate.column];
        if (state.kept == plan.selection.class_cap) return;
        // In the other methods, a full class's boxes still act on the rest of their group.
        if (++state.kept == plan.selection.class_cap && (uses(Method::greedy) || uses(Method::none))) candidates_.close(state);
        kept_++;
        const uint32_t count = plan.selection.classes_per_box;
        const Candidate* given = count > 1 ? candidates_.best_classes(entry.candidate.row) : &entry.candidate;
        for (uint32_t i = 0; i < count; i++) {
            if (!uses(Method::weighted)) results_.load_keypoints(entry.candidate.row);
            if (!results_.emit(given[i], entry.box, &entries_.turned_of(entries_.are_rotated() ? id : 0))) fail(Status::overflow);
        }
    }

    void run_greedy() {
        for (Candidate candidate; goes_on() && candidates_.next(candidate);) {
            const bool under_cap = !uses(Method::yolact) || classes_[candidate.column].kept < plan.selection.class_cap;
            if (!load_next(candidate, under_cap)) continue;
            const uint32_t id = entries_.next();
            if (uses(Method::none)) {
                keep(id);
                continue;
            }
            ClassState& group = classes_.group_of(candidate.column);
            const bool suppressed = entries_.suppress_next(group.members, group.limit);
            if (suppressed && !uses(Method::yolact)) continue;
            if (!hold_next()) return;
            entries_.enter(group.members, id, id);
            if (!suppressed) keep(id);
            if (plan.selection.eta < 1 && group.limit > 0.5f) group.limit *= plan.selection.eta;
        }
    }

    // Soft and matrix NMS. A score that is not negative only falls, so a candidate is not even decoded until it is
    // better than all that wait with their lowered scores. A negative score rises, so then all are taken first.
    void run_rescored() {
        const bool class_first = plan.selection.class_first, rising = classes_.cutoffs.lowest_floor < 0;
        Heap waiting(at(plan.workspace.heap), [&](const Waiting& a, const Waiting& b) {
            return a.score != b.score ? a.score > b.score : goes_before(entries_[a.id].candidate, entries_[b.id].candidate, class_first);
        });
        const auto wait = [&](uint32_t id) { waiting.push({entries_[id].candidate.score, id}); };
        Candidate candidate;
        for (bool more = candidates_.next(candidate); goes_on() && (more || waiting.size());) {
            if (more && (rising || !waiting.size() || goes_before(candidate, entries_[waiting.top().id].candidate, class_first))) {
                const uint32_t id = entries_.next();
                entries_[id].applied = entries_[id].stamp = 0;
                entries_[id].own = 0;
                if (load_next(candidate) && (uses(Method::soft) ? decay_softly(id) && hold_next() : decay_by_matrix(id))) wait(id);
                more = candidates_.next(candidate);
                continue;
            }
            const uint32_t id = waiting.pop().id;
            if (waiting.size()) entries_.prefetch_entry(waiting.top().id);
            if (uses(Method::soft)) {
                const float score = entries_[id].candidate.score;
                if (!decay_softly(id)) continue;
                if (entries_[id].candidate.score != score) {
                    wait(id);
                    continue;
                }
                entries_.enter(classes_.group_of(entries_[id].candidate.column).members, id, chosen_);
                at(plan.workspace.order)[chosen_++] = id;
                if (rising) {
                    waiting.rebuild([&](Waiting& other) {
                        const bool alive = decay_softly(other.id);
                        other.score = entries_[other.id].candidate.score;
                        return alive;
                    });
                    continue;
                }
            }
            keep(id);
        }
        if (!uses(Method::soft) || !rising) return;
        for (uint32_t i = 0; i < chosen_; i++) wait(at(plan.workspace.order)[i]);
        while (goes_on() && waiting.size()) keep(waiting.pop().id);
    }

    // Lowers a score by each box that was chosen since it was last lowered, in their order; false if it falls too far.
    bool decay_softly(uint32_t id) {
        const Selection& selection = plan.selection;
        Entry& entry = entries_[id];
        const uint32_t* order = at(plan.workspace.order);
        Heap near(at(plan.workspace.near), [](uint32_t a, uint32_t b) { return a < b; });
        searches_++;
        const Members& group = classes_.group_of(entry.candidate.column).members;
        entries_.any_near(group, id, selection.gaussian ? 0 : limit(), entry.applied, [&](uint32_t rank, const Box&) {
            if (entries_[order[rank]].stamp != searches_) near.push(rank);
            entries_[order[rank]].stamp = searches_;
            return false;
        });
        entry.applied = chosen_;
        float& score = entry.candidate.score;
        for (const float floor = classes_.cutoffs.floor_of(entry.candidate.column); near.size();) {
            const float overlap = entries_.positive_overlap(order[near.pop()], id);
            if (selection.gaussian && overlap > 0) score *= exp32(-(overlap * overlap) / selection.sigma);
            if (!selection.gaussian && overlap > limit()) score *= 1 - overlap;
            if (!(score >= floor)) return false;
        }
        return true;
    }

    // Gives the next entry its final score and holds on to it; false if that score is too low.
    bool decay_by_matrix(uint32_t id) {
        const Selection& selection = plan.selection;
        Entry& entry = entries_[id];
        Members& group = classes_.group_of(entry.candidate.column).members;
        float decay = 1, exponent = 0;
        entries_.any_near(group, id, 0, 0, [&](uint32_t better, const Box&) {
            const float overlap = entries_.positive_overlap(better, id), own = entries_[better].own;
            entry.own = larger(entry.own, overlap);
            if (overlap <= own && own <= 1) return false;  // the factor is at least 1
            if (selection.gaussian) exponent = smaller((own * own - overlap * overlap) * selection.sigma, exponent);
            else decay = smaller(float((1 - double(overlap)) / (1 - double(own))), decay);
            return false;
        });
        if (!hold_next()) return false;
        // With an overlap above 1, the linear factor is negative even for a box that is far away.
        if (entry.own > 1) entries_.enter_everywhere(group, id);
        else entries_.enter(group, id, id);
        entry.candidate.score *= exponent < 0 ? exp32(exponent) : decay;
        return entry.candidate.score > selection.post_threshold;
    }

    // Each candidate joins the first leader that it overlaps too much. Leaders past max_detections would only gather
    // candidates that no result needs.
    void run_weighted() {
        const uint32_t width = 5 + results_.point_width();  // the scores' total, the box, the keypoints
        for (Candidate candidate; status_ == Status::ok && candidates_.next(candidate);) {
            if (!load_next(candidate)) continue;
            const uint32_t id = entries_.next();
            Members& group = classes_.group_of(candidate.column).members;
            uint32_t leader = id;
            entries_.any_near(group, id, limit(), 0, [&](uint32_t other, const Box&) {
                if (other < leader && entries_.positive_overlap(id, other) > limit()) leader = other;
                return false;
            });
            double* sums = at(plan.workspace.sums) + size_t(leader) * width;
            if (leader == id) {
                if (id == plan.selection.max_detections || !hold_next()) continue;
                entries_.enter(group, id, id);
                memset(sums, 0, width * sizeof *sums);
            }
            const float* points = results_.load_keypoints(candidate.row);
            const double weight = double(candidate.score);
            sums[0] += weight;
            for (uint32_t i = 1; i < 5; i++) sums[i] += weight * double(load<float>(&entries_[id].box, i - 1));
            for (uint32_t i = 5; i < width; i++) sums[i] += weight * double(points[i - 5]);
        }
        for (uint32_t id = 0; goes_on() && id < entries_.next(); id++) {
            const double* sums = at(plan.workspace.sums) + size_t(id) * width;
            const auto mean = [&](uint32_t i) { return float(sums[i] / sums[0]); };
            float* points = results_.load_keypoints(entries_[id].candidate.row);
            if (sums[0] > 0) {
                entries_[id].box = {mean(1), mean(2), mean(3), mean(4)};
                for (uint32_t i = 5; i < width; i++) points[i - 5] = mean(i);
            }
            keep(id);
        }
    }

    Classes classes_;
    Candidates candidates_;
    Entries entries_;
    Results results_;
    Status status_ = Status::ok;
    uint32_t kept_ = 0;
    uint32_t chosen_ = 0, searches_ = 0;  // soft
};

// `frame.work` has the plan's `workspace.bytes`, aligned to 8.
inline Status detect(Frame frame, Thresholds thresholds, Photo photo, Sink sink) {
    const void* const unpacked = frame.at(frame.plan.workspace.unpacked);
    if (frame.plan.workspace.unpacked.count) {
        if (!Unpacker{frame}.unpack()) return Status::bad_count;
        frame.arrays = &unpacked;
    }
    return Engine(frame, thresholds, photo, sink).run();
}

}  // namespace
}  // namespace detcli
