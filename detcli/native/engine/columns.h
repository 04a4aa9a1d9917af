// Finds the classes of a row that reach a floor, in the scores' stored type and layout.
#pragma once

#include "scan.h"
#include "scores.h"

namespace detcli {
namespace {

class Columns : Frame {
public:
    explicit Columns(const Frame& frame) : Frame(frame) {}

    // Calls take(column, raw) for each class that may reach the raw value `floor`, in order, until it returns false.
    // `shared_floor` is no higher, and the same for the next rows; or -inf.
    template <class Take>
    DETCLI_INLINE void each(uint32_t row, float floor, [[maybe_unused]] float shared_floor, Take take) {
        const Head& head = head_of(plan.scores, row);
        const uint32_t first = plan.scoring.first_class, count = plan.scoring.class_count;
        with_type(head.type, [&](auto item) DETCLI_INLINED {
            using T = decltype(item);
            const Row<T> values = row_of<T>(head, row);
            if constexpr (is_short_integer<T> || is_float<T>) {
                if (!values.channels) {
                    const T* data = values.data + first * values.stride;
                    const auto found = [&](uint32_t index) DETCLI_INLINED {
                        const T stored = load<T>(data + index * values.stride);
                        const float* sigmoid =
                            sizeof(T) == 1 && head.sigmoids.count ? head.sigmoids.items + load<uint8_t>(&stored) : nullptr;
                        return take(first + index, Raw{real_value(stored, values.quantization), sigmoid});
                    };
                    const Lane<T> least = row_floor_.of<T>(head, floor);
#if defined(DETCLI_VECTORS)
                    if (values.stride > 1 && shared_floor > -infinity && list_planes(head, data, shared_floor)) {
                        for (const uint32_t *index = at(plan.workspace.columns), *end = index + listed_; index < end; index++) {
                            if (to_lane(load<T>(data + *index * values.stride)) >= least && !found(*index)) return;
                        }
                        return;
                    }
#endif
                    return each_reaching(data, count, values.stride, least, found);
                }
            }
            for (uint32_t column = first; column < first + count; column++) {
                if (const float raw = values[column]; raw >= floor && !take(column, Raw{raw, nullptr})) return;
            }
        });
    }

private:
    // The last floor that was turned into a stored value.
    struct Floor {
        const Head* head = nullptr;
        float real = 0;
        int32_t stored = 0;

        template <class T>
        DETCLI_INLINE Lane<T> of(const Head& given, float floor) {
            if constexpr (is_float<T>) {
                return floor;
            } else {
                if (&given != head || floor != real) *this = {&given, floor, stored_floor<T>(floor, given.quantization)};
                return T(stored);
            }
        }
    };

#if defined(DETCLI_VECTORS)
    // Channels first, a row's classes lie far apart, but the next rows lie beside it. This lists the classes that reach
    // the floor in any of a vector's rows, unless the list already covers this row; false if the array is too small.
    template <class T>
    bool list_planes(const Head& head, const T* data, float floor) {
        constexpr size_t lanes = register_bytes / sizeof(Lane<T>);
        if (&head == list_floor_.head && floor >= list_floor_.real && size_t(data - static_cast<const T*>(list_start_)) < lanes)
            return true;
        const size_t count = plan.scoring.class_count, stride = head.column_stride, span = (count - 1) * stride + lanes;
        if (head.array_size < span) return false;
        const T* start = smaller(data, data_of<T>(head.array, head.array_size - span));
        const Lane<T> least = list_floor_.of<T>(head, floor);
        uint32_t *columns = at(plan.workspace.columns), listed = 0;
        for (uint32_t index = 0; index < count; index++) {
            columns[listed] = index;
            listed += bool(Hits<Lane<T>>(load_lanes(start + index * stride) >= least));
        }
        list_floor_.head = &head;
        list_floor_.real = floor;
        list_start_ = start;
        listed_ = listed;
        return true;
    }

    Floor list_floor_;
    const void* list_start_ = nullptr;
    uint32_t listed_ = 0;
#endif
    Floor row_floor_;
};

}  // namespace
}  // namespace detcli
