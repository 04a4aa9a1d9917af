// What every stage works from: the plan, one frame's arrays and the workspace. It also reads values where they lie.
#pragma once

#include "records.h"
#include "stored.h"

namespace detcli {

template <class T>
static constexpr const T* begin(const Span<T>& span) {
    return span.items;
}
template <class T>
static constexpr const T* end(const Span<T>& span) {
    return span.items + span.count;
}

namespace {

// One row of a head, in its stored type.
template <class T>
struct Row {
    const T* data;
    size_t stride;
    Quantization quantization;
    const Channel* channels;  // in place of the two above, if the head is packed

    DETCLI_INLINE T stored(size_t column) const { return load<T>(data + (channels ? channels[column].offset : column * stride)); }
    DETCLI_INLINE float operator[](size_t column) const {
        return real_value(stored(column), channels ? channels[column].quantization : quantization);
    }
};

struct Frame {
#if defined(DETCLI_FIXED_PLAN)
    static constexpr const Plan& plan = DETCLI_FIXED_PLAN;
#else
    const Plan& plan;
#endif
    const void* const* arrays;
    void* work;

    template <class T>
    DETCLI_INLINE T* at(const Buffer<T>& buffer) const {
        return reinterpret_cast<T*>(static_cast<char*>(work) + buffer.offset);
    }

    // Calls `use` with a value of the C++ type that `type` names.
    template <class Use>
    DETCLI_INLINE void with_type(Stored type, Use use) const {
        if (is(type, Stored::float32)) use(float());
        else if (is(type, Stored::int8)) use(int8_t());
        else if (is(type, Stored::uint8)) use(uint8_t());
        else if (is(type, Stored::float16)) use(Half());
        else if (is(type, Stored::int16)) use(int16_t());
        else if (is(type, Stored::uint16)) use(uint16_t());
        else if (is(type, Stored::int32)) use(int32_t());
        else if (is(type, Stored::float64)) use(double());
        else if (is(type, Stored::int64)) use(int64_t());
    }

    DETCLI_INLINE bool is(Stored type, Stored wanted) const {
#if defined(DETCLI_FIXED_PLAN)
        if (!(plan.types >> int(wanted) & 1)) return false;  // so that the type's code is left out
#endif
        return type == wanted;
    }

    template <class T>
    DETCLI_INLINE const T* data_of(uint32_t array, size_t offset) const {
        return static_cast<const T*>(arrays[array]) + offset;
    }

    static DETCLI_INLINE const Head& head_of(const Span<Head>& role, uint32_t row) {
        const Head* head = role.items;
        while (role.count > 1 && row - head->first_row >= head->rows) head++;
        return *head;
    }

    template <class T>
    DETCLI_INLINE Row<T> row_of(const Head& head, uint32_t row) const {
        const bool one_run = head.inner == head.rows;
        const uint32_t own = row - head.first_row, outer = one_run ? 0 : own / head.inner, inner = own - outer * head.inner;
        const Packing& packing = head.packing;
        if (!plan.packed || !packing.channels.count) {
            const T* data = data_of<T>(head.array, head.offset + outer * head.outer_stride + inner * head.inner_stride);
            return {data, head.column_stride, head.quantization, nullptr};
        }
        const uint32_t cell = packing.anchor_major ? inner : outer, anchor = packing.anchor_major ? outer : inner;
        const size_t offset = cell / packing.width * packing.line_stride + cell % packing.width * packing.cell_stride;
        return {data_of<T>(head.array, offset), 0, {}, packing.channels.items + size_t(anchor) * head.columns};
    }

    // Writes the real values of `count` columns of a row.
    void read(const Head& head, uint32_t row, uint32_t column, uint32_t count, float* out) const {
        with_type(head.type, [&](auto item) {
            const auto values = row_of<decltype(item)>(head, row);
            for (uint32_t i = 0; i < count; i++) out[i] = values[column + i];
        });
    }
    void read(const Span<Head>& role, uint32_t row, uint32_t column, uint32_t count, float* out) const {
        read(head_of(role, row), row, column, count, out);
    }
    float read(const Span<Head>& role, uint32_t row, uint32_t column = 0) const {
        const Head& head = head_of(role, row);
        float value = 0;
        with_type(head.type, [&](auto item) { value = row_of<decltype(item)>(head, row)[column]; });
        return value;
    }

    DETCLI_INLINE ClassRule rule_of(uint32_t column) const {
        const Selection& selection = plan.selection;
        if (column < selection.rules.count) return selection.rules.items[column];
        return {selection.other_rule.floor, selection.together ? 0 : column, false, selection.other_rule.uses_threshold};
    }
};

}  // namespace
}  // namespace detcli
