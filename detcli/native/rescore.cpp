#include "rescore.h"

#include "overlap.h"

namespace detcli {
namespace {

// A negative or undefined overlap counts as 0.
float positive_overlap(const Overlap& overlap, const Box& kept, const Box& candidate) {
    const float value = overlap_of(overlap, measured(overlap, kept), measured(overlap, candidate));
    return value > 0 && value < infinity ? value : 0;
}

void soft(const Selection& selection, Entry* first, Entry* last) {
    // Scores that are not negative only fall, so a group's later boxes cannot get under max_detections.
    const bool can_stop = selection.class_cap == no_limit && selection.lowest_floor >= 0;
    for (size_t taken = 0; first < last && !(can_stop && taken == selection.max_detections); taken++) {
        std::swap(*first, *std::min_element(first, last, [&](const Entry& a, const Entry& b) {
            return goes_before(a.candidate, b.candidate, selection.class_first);
        }));
        Entry& best = *first++;
        best.survives = true;
        for (Entry* entry = first; entry < last;) {
            const float overlap = positive_overlap(selection.overlap, best.box, entry->box);
            float& score = entry->candidate.score;
            if (selection.gaussian && overlap > 0) score *= exp32(-(overlap * overlap) / selection.sigma);
            if (!selection.gaussian && overlap > selection.limit) score *= 1 - overlap;
            if (score >= selection.floors[entry->candidate.column]) {
                entry++;
            } else {
                std::swap(*entry, *--last);
            }
        }
    }
}

void matrix(const Selection& selection, Entry* first, Entry* last) {
    std::vector<float> largest(last - first, 0.0f);  // each box's largest overlap with a better one
    for (ptrdiff_t later = 0; later < last - first; later++) {
        float decay = 1;
        for (ptrdiff_t better = 0; better < later; better++) {
            const float overlap = positive_overlap(selection.overlap, first[better].box, first[later].box);
            const float own = largest[better];
            largest[later] = std::max(largest[later], overlap);
            if (overlap <= own && own <= 1) continue;  // the factor is at least 1
            const float factor = selection.gaussian ? exp32((own * own - overlap * overlap) * selection.sigma)
                                                    : float((1 - double(overlap)) / (1 - double(own)));
            if (factor < decay) decay = factor;
        }
        first[later].candidate.score *= decay;
        first[later].survives = first[later].candidate.score > selection.post_threshold;
    }
}

void weighted(const Selection& selection, Entry* first, Entry* last) {
    for (Entry* entry = first; entry < last; entry++) entry->survives = true;
    for (Entry* leader = first; leader < last; leader++) {
        if (!leader->survives) continue;
        for (Entry *entry = leader + 1, *tail = leader; entry < last; entry++) {
            if (!entry->survives || positive_overlap(selection.overlap, entry->box, leader->box) <= selection.limit) continue;
            entry->survives = false;
            tail->follower = entry - tail;
            tail = entry;
        }
    }
}

}  // namespace

void rescore(const Selection& selection, Entry* first, Entry* last) {
    if (selection.method == Selection::soft) soft(selection, first, last);
    if (selection.method == Selection::matrix) matrix(selection, first, last);
    if (selection.method == Selection::weighted) weighted(selection, first, last);
}

}  // namespace detcli
