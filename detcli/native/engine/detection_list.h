// Unpacks finished detections that follow their counts in one buffer. core/tensors/detection_lists.py has the layouts.
#pragma once

#include "frame.h"

namespace detcli {
namespace {

struct Unpacker : Frame {
    // Writes the count and the real rows; false if a count cannot be right.
    bool unpack() const {
        bool sound = true;
        if (plan.detection_list.classes) with_type(plan.detection_list.type, [&](auto item) { sound = by_class<decltype(item)>(); });
        else sound = by_score();
        return sound;
    }

private:
    static constexpr size_t values = 5, columns = 6;  // a box and its score; and its class

    template <class T>
    bool by_class() const {
        const DetectionList& list = plan.detection_list;
        const T* next = data_of<T>(0, 0);
        float* const table = at(plan.workspace.unpacked);
        uint32_t rows = 0;
        for (uint32_t class_id = 0; class_id < list.classes; class_id++) {
            const float count = float(to_lane(load<T>(next++)));
            if (!is_count(count, list.most)) return false;
            for (const uint32_t end = rows + uint32_t(count); rows < end; rows++) {
                float* row = table + 1 + rows * columns;
                for (size_t i = 0; i < values; i++) row[i] = real_value(load<T>(next++), list.quantization);
                row[values] = float(class_id);
            }
        }
        table[0] = float(rows);
        return true;
    }

    bool by_score() const {
        const uint8_t* next = data_of<uint8_t>(0, sizeof(uint16_t));
        const uint16_t count = load<uint16_t>(arrays[0]);
        if (count > plan.detection_list.most) return false;
        float* const table = at(plan.workspace.unpacked);
        for (float *row = table + 1, *end = row + count * columns; row < end; row += columns) {
            memcpy(row, next, values * sizeof(float));
            row[values] = load<uint16_t>(next + values * sizeof(float));
            next += values * sizeof(float) + sizeof(uint16_t);
        }
        table[0] = count;
        return true;
    }
};

}  // namespace
}  // namespace detcli
