// Compiled once for each instruction set. It must instantiate nothing with external linkage, such as std::vector or
// std::max: the linker could hand the AVX2 copy to code that runs on a processor without it.
#include "../engine/engine.h"
#include "correlation_row.h"

#ifndef DETCLI_KERNELS
#define DETCLI_KERNELS baseline_kernels
#endif

namespace detcli {
namespace {

#if !defined(DETCLI_VECTORS)
constexpr const char* instruction_set = "generic";
#elif defined(__AVX2__)
constexpr const char* instruction_set = "AVX2";
#elif defined(__SSE2__)
constexpr const char* instruction_set = "SSE2";
#else
constexpr const char* instruction_set = "NEON";
#endif

Frame frame_of(const Call& call) { return {call.plan, call.arrays, call.work}; }

Status suppress_boxes(const Call& call, uint32_t count, Sink sink) {
    const Frame frame = frame_of(call);
    const Selection& selection = call.plan.selection;
    const Classes classes(frame, selection.thresholds);
    Entries entries(frame, classes.cutoffs);
    const void *boxes = call.arrays[0], *scores = call.arrays[1], *groups = call.arrays[2];
    Candidate *band = frame.at(call.plan.workspace.band), *spare = frame.at(call.plan.workspace.spare);
    uint32_t size = 0;
    for (uint32_t row = 0; row < count; row++) {
        const float score = load<float>(scores, row);
        const bool finite = entries.are_rotated() ? is_finite(load<Rotated>(boxes, row)) : is_finite(load<Box>(boxes, row));
        if (!finite || !is_finite(score)) return Status::not_finite;
        if (score >= classes.cutoffs.lowest_floor) band[size++] = {score, row, groups ? uint32_t(load<int64_t>(groups, row)) : 0};
    }
    counters_of(frame).sort(band, spare, size, false);
    for (uint32_t i = 0, kept = 0; i < size && kept < selection.max_detections; i++) {
        // In a large scene each box is three cache misses in a row: itself, its cell's list, and that list's newest block.
        if (i + 24 < size && !entries.are_rotated()) {
            const Candidate &far = band[i + 24], &nearer = band[i + 12], &next = band[i + 4];
            prefetch(boxes, far.row * sizeof(Box));
            entries.index().prefetch_near(classes[nearer.column].members, load<Box>(boxes, nearer.row), false);
            entries.index().prefetch_near(classes[next.column].members, load<Box>(boxes, next.row), true);
        }
        const uint32_t id = entries.next(), row = band[i].row;
        if (entries.are_rotated()) entries.turned_of(id) = turned(load<Rotated>(boxes, row));
        else entries[id].box = load<Box>(boxes, row);
        if (entries.next_is_dropped()) continue;
        Members& group = classes[band[i].column].members;
        const bool suppressed = entries.suppress_next(group, classes.cutoffs.limit);
        if (suppressed && selection.method != Method::yolact) continue;
        if (!entries.hold()) return Status::workspace_full;
        entries.enter(group, id, id);
        if (suppressed) continue;
        sink.take(sink.context, {{}, 0, 0, row, nullptr, {}, {}, {}});
        kept++;
    }
    return Status::ok;
}

}  // namespace

const Kernels DETCLI_KERNELS = {
    instruction_set,
    [](const Call& call, Thresholds thresholds, Photo photo, Sink sink) { return detect(frame_of(call), thresholds, photo, sink); },
    [](const Call& call, Photo photo, uint32_t anchor, const Box& box, uint8_t* pixels) {
        Masks(frame_of(call), photo).draw(anchor, box, pixels);
    },
    suppress_boxes,
    correlate_row,
};

}  // namespace detcli
