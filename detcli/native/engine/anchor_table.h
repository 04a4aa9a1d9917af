// A row's four numbers from one of the coder's tables. On a board they are computed from the row's place in its grid;
// embed/anchor_tables.py finds how, so that the bits are those of the whole table.
#pragma once

#include "basics.h"

namespace detcli {
namespace {

DETCLI_INLINE float value_on_grid(const AnchorTable& table, const GridColumn& column, uint32_t cell, uint32_t anchor, uint32_t per_cell) {
    const uint32_t place = cell * per_cell + anchor;
    if (column.fit == Fit::listed) return table.values.items[column.first + place];
    const float value = table.values.items[column.first + anchor] + float(cell) * column.step;
    if (!table.corrections.count || column.fit == Fit::exact) return value;
    return bits_as<float>(bits_as<uint32_t>(value) + uint32_t(table.corrections.items[column.first_correction + place]));
}

DETCLI_INLINE void read_table(const AnchorTable& table, uint32_t row, float* out) {
    if (!table.grids.count) {
        if (table.values.count) memcpy(out, table.values.items + (table.values.count > 4 ? 4 * size_t(row) : 0), 4 * sizeof *out);
        return;
    }
    const AnchorGrid* grid = table.grids.items;
    const GridColumn* columns = table.columns.items;
    for (; row >= grid->rows; grid++, columns += 4) row -= grid->rows;
    const uint32_t per_cell = grid->per_cell, cells = grid->width * grid->height;
    const uint32_t cell = table.anchor_major ? row % cells : row / per_cell, anchor = table.anchor_major ? row / cells : row % per_cell;
    const uint32_t x = cell % grid->width, y = cell / grid->width;
    four_times([&](size_t i) DETCLI_INLINED { out[i] = value_on_grid(table, columns[i], i % 2 ? y : x, anchor, per_cell); });
}

}  // namespace
}  // namespace detcli
