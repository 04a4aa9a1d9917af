// The Python module. Each function checks sizes, and releases the GIL around its kernel. Only this file and its two
// headers, objects.h and loaded.h, know Python.
#include "../engine/records.h"
#include "correlation.h"
#include "loaded.h"
#include "merging.h"
#include "resize.h"
#include "run_lengths.h"

using namespace detcli;

namespace {

// The columns are those of writers/rows.py.
nb::bytes join_rows(size_t count, const nb::list& columns) {
    std::vector<Column> table(columns.size());
    std::vector<View> views(table.size());
    const auto text_of = [](nb::handle item) {
        require(PyBytes_Check(item.ptr()), "a cell is not bytes");
        return std::string_view(PyBytes_AS_STRING(item.ptr()), size_t(PyBytes_GET_SIZE(item.ptr())));
    };
    for (size_t i = 0; i < table.size(); i++) {
        const nb::object column = columns[i];
        if (PyBytes_Check(column.ptr())) {
            table[i].text = text_of(column);
            continue;
        }
        require(nb::len(column) == count, "columns of different lengths");
        if (PyList_Check(column.ptr())) {
            std::transform(column.begin(), column.end(), std::back_inserter(table[i].texts), text_of);
            continue;
        }
        const nb::object type = column.attr(names.dtype);
        const bool is_float = type.is(names.float32) || (!type.is(names.int64) && nb::cast<char>(type.attr("kind")) == 'f');
        require(views[i].open(names.ascontiguousarray(column, is_float ? names.float32 : names.int64), 0), "NumPy gave no buffer");
        if (is_float) table[i].floats = static_cast<const float*>(views[i].buf);
        else table[i].whole = static_cast<const int64_t*>(views[i].buf);
        table[i].width = size_t(views[i].len / views[i].itemsize) / std::max<size_t>(count, 1);
        require(is_float || !count || table[i].width == 1, "a row has one whole number");
    }
    const std::string text = rows_of(table, count);
    return nb::bytes(text.data(), text.size());
}

std::vector<std::string> run_lengths(Contiguous<const int32_t, 2> windows, Contiguous<const uint8_t, 1> pixels, size_t width,
                                     size_t height) {
    require(windows.shape(1) == 4, "a window has four numbers");
    std::vector<std::string> texts;
    for (size_t i = 0, start = 0; i < windows.shape(0); i++) {
        const Window window = {windows(i, 0), windows(i, 1), windows(i, 2), windows(i, 3)};
        require(window.left <= window.right && window.top <= window.bottom && pixels_of(window) <= pixels.size() - start,
                "windows and pixels disagree");
        texts.push_back(run_length_text(window, pixels.data() + start, width, height));
        start += pixels_of(window);
    }
    return texts;
}

void resize(Contiguous<const uint8_t, 3> source, Contiguous<const int32_t, 2> across, Contiguous<const int32_t, 2> down,
            nb::ndarray<nb::ro, nb::ndim<2>, nb::c_contig, nb::device::cpu> tables, bool bgr,
            nb::ndarray<nb::ndim<3>, nb::device::cpu> out) {
    require(source.shape(2) >= 3 && out.shape(1) == down.shape(0) && out.shape(2) == across.shape(0), "shapes disagree");
    require(tables.dtype() == out.dtype() && tables.shape(1) == 256 && tables.shape(0) == 3 && out.shape(0) <= 3, "tables disagree");
    const auto blends = [](const auto& table, size_t length) {
        const Blend* first = reinterpret_cast<const Blend*>(table.data());
        const auto inside = [&](const Blend& blend) { return size_t(blend.first) < length && size_t(blend.second) < length; };
        require(table.shape(1) == 4 && std::all_of(first, first + table.shape(0), inside), "a pixel lies outside the photo");
        return first;
    };
    const Resizing resizing = {
        source.data(), source.shape(1), source.shape(2), blends(across, source.shape(1)), blends(down, source.shape(0)),
        out.shape(2),  out.shape(1)};
    nb::gil_scoped_release release;
    resize_into(resizing, {out.data(), out.itemsize(), out.shape(0), out.stride(0), out.stride(1), out.stride(2), tables.data(), bgr});
}

nb::tuple merge(Contiguous<const double, 2> exact, Contiguous<const float, 1> scores, Contiguous<const int64_t, 1> class_ids,
                double threshold, bool over_smaller, bool class_agnostic, bool chained, bool grows) {
    const size_t count = scores.size();
    require(exact.shape(0) == count && exact.shape(1) == 4 && class_ids.size() == count, "shapes disagree");
    const Merging merging = {exact.data(), scores.data(), class_ids.data(), count, threshold, over_smaller, class_agnostic, chained, grows};
    const Groups groups = without_gil([&] { return merge_groups(merging); });
    const auto whole = [](const std::vector<int64_t>& items) { return to_numpy(items, names.int64, items.size()); };
    return nb::make_tuple(whole(groups.leaders), whole(groups.class_ids), to_numpy(groups.xyxy, names.float32, groups.leaders.size(), 4),
                          whole(groups.places), whole(groups.united));
}

void correlate(Contiguous<const float, 4> first, Contiguous<const float, 4> second, Contiguous<float, 4> out,
               Contiguous<const int32_t, 2> shifts, ptrdiff_t top, ptrdiff_t left, size_t kernel_size, size_t stride, bool subtract,
               bool absolute, size_t threads) {
    require(std::equal(first.shape_ptr(), first.shape_ptr() + 4, second.shape_ptr()), "the maps differ in shape");
    require(out.shape(0) == first.shape(0) && out.shape(1) == shifts.shape(0) && shifts.shape(1) == 2, "shapes disagree");
    const auto* pairs = reinterpret_cast<const std::array<int32_t, 2>*>(shifts.data());
    const Correlation correlation = {
        first.shape(1), first.shape(2), first.shape(3), out.shape(2), out.shape(3), {pairs, pairs + shifts.shape(0)}, top,
        left,           kernel_size,    stride,         subtract,     absolute};
    nb::gil_scoped_release release;
    for (size_t image = 0, images = first.shape(0); image < images; image++) {
        const size_t from = image * (first.size() / images), to = image * (out.size() / images);
        correlation.run(first.data() + from, second.data() + from, out.data() + to, threads);
    }
}

// core/plan lays these out from the headers' text, and checks that it gets the same sizes. They are the plan, and all
// that it points to or keeps in the workspace.
nb::dict struct_sizes() {
    nb::dict sizes;
#define DETCLI_SIZE(name) (sizes[#name] = sizeof(name))
    DETCLI_SIZE(Plan), DETCLI_SIZE(Head), DETCLI_SIZE(Channel), DETCLI_SIZE(Sweep), DETCLI_SIZE(Check), DETCLI_SIZE(ClassRule);
    DETCLI_SIZE(Level), DETCLI_SIZE(Box), DETCLI_SIZE(Candidate), DETCLI_SIZE(Block), DETCLI_SIZE(ClassState), DETCLI_SIZE(Entry);
    DETCLI_SIZE(Waiting), DETCLI_SIZE(Turned), DETCLI_SIZE(Tap), DETCLI_SIZE(AnchorGrid), DETCLI_SIZE(GridColumn);
    return sizes;
}

}  // namespace

NB_MODULE(_kernels, module) {
    nb::set_leak_warnings(false);  // plans in caches and in daemon threads outlive the interpreter's clean-up
    const nb::module_ numpy = nb::module_::import_("numpy");
    const auto member = [&](const char* name) { return nb::object(numpy.attr(name)).release(); };
    const auto type = [&](const char* name) { return numpy.attr("dtype")(name).release(); };
    names = {member("empty"),
             member("ascontiguousarray"),
             member("ndarray"),
             type("float32"),
             type("int64"),
             type("int32"),
             type("uint8"),
             PyUnicode_InternFromString("width"),
             PyUnicode_InternFromString("height"),
             PyUnicode_InternFromString("dtype")};
    module.def("instruction_set", [] { return kernels().name; });
    module.def("struct_sizes", &struct_sizes);
    module.def("join_rows", &join_rows);
    module.def("run_lengths", &run_lengths);
    module.def("run_ends", [](const nb::str& text) {
        const std::vector<int64_t> ends = run_ends({text.c_str(), nb::len(text)});
        return to_numpy(ends, names.int64, ends.size());
    });
    module.def("outline", [](const nb::str& text, int64_t height, bool around) {
        require(height > 0, "a mask has a height");
        const std::vector<Pixel> corners = outline(run_ends({text.c_str(), nb::len(text)}), height, around);
        return to_numpy(corners, names.int64, corners.size(), 2);
    });
    module.def("resize", &resize);
    module.def("merge", &merge);
    module.def("correlate", &correlate);
    nb::class_<Loaded>(module, "Plan")
        .def(nb::init<uintptr_t, nb::object, const nb::list&, nb::tuple, size_t>())
        .def("run", &Loaded::run, nb::arg(), nb::arg().none(), nb::arg().none())
        .def("run_named", &Loaded::run_named, nb::arg().none(), nb::arg().none(), nb::arg().none())
        .def("suppress_boxes", &Loaded::suppress_boxes, nb::arg(), nb::arg(), nb::arg().none())
        .def("lines", &Loaded::lines);
}
