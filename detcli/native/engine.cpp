#include "engine.h"

#include "decode.h"
#include "overlap.h"

namespace detcli {

const Detections& Engine::run(const Plan& plan, Arrays arrays, const Route& route) {
    plan_ = &plan;
    arrays_ = arrays;
    route_ = &route;
    found_.boxes.clear();
    found_.scores.clear();
    found_.keypoints.clear();
    found_.class_ids.clear();
    found_.anchors.clear();
    points_.resize(plan.coder.point_width());

    const Selection& selection = plan.selection;
    const auto method = selection.method;
    const bool greedy = method == Selection::regular || method == Selection::fast || method == Selection::none;
    const size_t per_class = std::min(selection.top_k, greedy ? selection.class_cap : no_limit);
    const size_t wanted = std::min({greedy ? selection.max_detections : no_limit, selection.max_candidates,
                                    per_class == no_limit ? no_limit : per_class * selection.offered});
    candidates_.start(plan, arrays, wanted);
    counts_.assign(candidates_.column_count(), {});
    if (decoded_.size() < plan.rows) decoded_.resize(plan.rows);
    is_decoded_.assign(plan.rows, false);
    greedy ? run_greedy() : run_rescored();
    return found_;
}

// Calls visit(entry) for each candidate that passes the cuts before NMS, until that returns false.
template <class Visit>
void Engine::each_admitted(Visit visit) {
    const Selection& selection = plan_->selection;
    while (candidates_.next_band()) {
        for (const Candidate& candidate : candidates_.band()) {
            ClassCounts& counts = counts_[candidate.column];
            if (counts.seen == selection.top_k || counts.kept == selection.class_cap) continue;
            const Box box = box_of(candidate);
            if (!(selection.drop_flipped && is_flipped(box))) {
                if (!box.finite()) throw BadFrame();
                if (!visit(Entry{candidate, box})) return;
            }
            if (++counts.seen == selection.top_k || counts.kept == selection.class_cap) candidates_.close(candidate.column);
        }
    }
}

// A row's box is decoded once, however many of its classes are visited.
Box Engine::box_of(const Candidate& candidate) {
    Box& box = decoded_[candidate.row];
    if (!is_decoded_[candidate.row]) {
        box = route_->to_nms(decode_box(*plan_, arrays_, candidate.row, candidate.column, codes_));
        is_decoded_[candidate.row] = !plan_->coder.per_class;
    }
    return box;
}

KeptBoxes& Engine::boxes_of(uint32_t column) {
    const Selection& selection = plan_->selection;
    KeptBoxes*& boxes = counts_[selection.groups[column]].boxes;
    if (!boxes) {
        if (pool_used_ == pool_.size()) pool_.emplace_back();
        boxes = &pool_[pool_used_++];
        boxes->reset(selection.overlap, selection.limit, selection.eta);
    }
    return *boxes;
}

void Engine::run_greedy() {
    const Selection& selection = plan_->selection;
    size_t kept = pool_used_ = 0;
    each_admitted([&](const Entry& entry) {
        if (selection.method != Selection::none && !boxes_of(entry.candidate.column).offer(entry.box)) return true;
        counts_[entry.candidate.column].kept++;
        if (selection.classes_per_box > 1) {
            for (const Candidate& candidate : candidates_.best_classes(entry.candidate.row)) emit({candidate, entry.box});
        } else {
            emit(entry);
        }
        return ++kept < selection.max_detections;
    });
}

void Engine::run_rescored() {
    const Selection& selection = plan_->selection;
    entries_.clear();
    each_admitted([&](const Entry& entry) {
        entries_.push_back(entry);
        return true;
    });
    const auto by_group = [&](const Entry& a, const Entry& b) {
        return selection.groups[a.candidate.column] < selection.groups[b.candidate.column];
    };
    std::stable_sort(entries_.begin(), entries_.end(), by_group);
    for (Entry *first = entries_.data(), *end = first + entries_.size(); first < end;) {
        Entry* last = std::upper_bound(first, end, *first, by_group);
        rescore(selection, first, last);
        first = last;
    }
    std::vector<const Entry*> survivors;
    for (const Entry& entry : entries_) {
        if (entry.survives) survivors.push_back(&entry);
    }
    std::sort(survivors.begin(), survivors.end(), [&](const Entry* a, const Entry* b) {
        return goes_before(a->candidate, b->candidate, selection.class_first);
    });
    for (const Entry* entry : survivors) {
        if (found_.scores.size() == selection.max_detections) break;
        if (counts_[entry->candidate.column].kept++ < selection.class_cap) emit(*entry);
    }
}

// Replaces `box` and `points_` by the score-weighted means over a leader and its followers.
void Engine::average(const Entry* leader, Box& box) {
    std::vector<float> values(4 + points_.size());
    std::vector<double> sums(values.size());
    double total = 0;
    for (const Entry* member = leader; member; member = member->follower ? member + member->follower : nullptr) {
        std::memcpy(values.data(), &member->box, sizeof(Box));
        if (plan_->keypoints) decode_keypoints(*plan_, arrays_, member->candidate.row, route_->to_nms, &values[4]);
        for (size_t i = 0; i < sums.size(); i++) sums[i] += double(values[i]) * member->candidate.score;
        total += member->candidate.score;
    }
    if (!(total > 0)) return;
    for (size_t i = 0; i < sums.size(); i++) values[i] = float(sums[i] / total);
    box = load<Box>(values.data());
    std::copy(values.begin() + 4, values.end(), points_.begin());
}

// Adding 0 turns -0 into 0, so that both engines write the same text.
void Engine::emit(const Entry& entry) {
    const Candidate& candidate = entry.candidate;
    const Transform& to_output = route_->to_output;
    Box box = entry.box;
    if (plan_->keypoints) decode_keypoints(*plan_, arrays_, candidate.row, route_->to_nms, points_.data());
    if (plan_->selection.method == Selection::weighted) average(&entry, box);
    box = to_output(box);
    if (!box.finite() || !std::isfinite(candidate.score)) throw BadFrame();
    found_.boxes.push_back({box.x1 + 0.0f, box.y1 + 0.0f, box.x2 + 0.0f, box.y2 + 0.0f});
    found_.scores.push_back(candidate.score + 0.0f);
    found_.class_ids.push_back(candidate.column + plan_->scoring.class_offset);
    found_.anchors.push_back(candidate.row);
    for (size_t i = 0; i < points_.size(); i++) {
        const int axis = int(i % plan_->coder.point_values);
        const float value = axis < 2 ? to_output.clamp(to_output.move(points_[i], axis), axis) : points_[i];
        if (!std::isfinite(value)) throw BadFrame();
        found_.keypoints.push_back(value + 0.0f);
    }
}

std::vector<int64_t> BoxNms::run(const Box* boxes, const float* scores, const int64_t* groups, size_t count) const {
    std::vector<Candidate> candidates, spare;
    candidates.reserve(count);
    uint32_t last_group = 0;
    for (uint32_t row = 0; row < count; row++) {
        if (!boxes[row].finite() || !std::isfinite(scores[row])) throw BadFrame();
        const uint32_t group = groups ? uint32_t(groups[row]) : 0;
        last_group = std::max(last_group, group);
        if (scores[row] >= floor && !(drop_flipped && is_flipped(boxes[row]))) candidates.push_back({scores[row], row, group});
    }
    sort_candidates(candidates, spare, false);
    std::vector<KeptBoxes> kept(last_group + 1);
    for (KeptBoxes& group : kept) group.reset(overlap, limit, 1);
    std::vector<int64_t> indices;
    for (size_t i = 0; i < candidates.size() && indices.size() < max_detections; i++) {
        // In a large scene each box is three cache misses in a row: itself, its bucket, and the bucket's first node.
        if (i + 24 < candidates.size()) {
            const Candidate &far = candidates[i + 24], &nearer = candidates[i + 12], &next = candidates[i + 4];
            __builtin_prefetch(&boxes[far.row]);
            kept[nearer.column].prefetch(boxes[nearer.row], false);
            kept[next.column].prefetch(boxes[next.row], true);
        }
        if (kept[candidates[i].column].offer(boxes[candidates[i].row])) indices.push_back(candidates[i].row);
    }
    return indices;
}

}  // namespace detcli
