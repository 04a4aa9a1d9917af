// The one file that knows Python: copies plans into C++, checks sizes, and releases the GIL around the kernels.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory>

#include "correlation.h"
#include "lines.h"

namespace nb = nanobind;
using namespace detcli;

namespace {

template <class T, size_t Rank>
using Contiguous = nb::ndarray<T, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;

void require(bool condition, const char* what) {
    if (!condition) throw nb::value_error(what);
}

// Reads the attributes of a Python object.
struct Fields {
    nb::object object;

    Fields operator[](const char* name) const { return {object.attr(name)}; }
    bool given() const { return !object.is_none(); }
    template <class T>
    T as() const {
        return nb::cast<T>(object);
    }
    template <class T>
    void into(T& target) const {  // None leaves the default
        if (given()) target = as<T>();
    }
    template <class Enum>
    void choose(Enum& target, std::initializer_list<const char*> names) const {
        const auto found = std::find(names.begin(), names.end(), as<std::string>());
        require(found != names.end(), "unknown name");
        target = Enum(found - names.begin());
    }
    bool is(const char* name) const { return as<std::string>() == name; }
    template <class T>
    std::vector<T> column() const {
        const auto array = as<Contiguous<const T, 1>>();
        return {array.data(), array.data() + array.size()};
    }
    std::vector<Four> table() const {
        const auto array = as<nb::ndarray<const float, nb::shape<-1, 4>, nb::c_contig, nb::device::cpu>>();
        const Four* rows = reinterpret_cast<const Four*>(array.data());
        return {rows, rows + array.shape(0)};
    }
};

Head to_head(const Fields& from) {
    Head head;
    from["array"].into(head.array);
    from["dtype"].choose(head.type, {"float32", "float16", "float64", "uint8", "int8", "uint16", "int16", "int32", "int64"});
    from["offset"].into(head.offset);
    const auto shape = from["shape"].as<std::array<size_t, 3>>(), strides = from["strides"].as<std::array<size_t, 3>>();
    std::tie(head.outer, head.inner, head.channels) = std::tuple_cat(shape);
    std::tie(head.outer_stride, head.inner_stride, head.channel_stride) = std::tuple_cat(strides);
    head.quantization = {from["scale"].as<float>(), from["zero"].as<float>()};
    from["first_row"].into(head.first_row);
    head.first_column = size_t(std::max<ptrdiff_t>(from["first_column"].as<ptrdiff_t>(), 0));
    return head;
}

std::vector<Head> to_heads(const Fields& from, const std::vector<size_t>& array_bytes) {
    std::vector<Head> heads;
    for (nb::handle item : from.object) {
        const Head& head = heads.emplace_back(to_head({nb::borrow(item)}));
        const size_t last = head.offset + (head.outer - 1) * head.outer_stride + (head.inner - 1) * head.inner_stride +
                            (head.channels - 1) * head.channel_stride;
        require(!head.rows() || last < array_bytes.at(head.array) / head.item_size(), "a head lies outside its array");
    }
    return heads;
}

Coder to_coder(const Fields& from) {
    Coder coder;
    from["formula"].choose(coder.formula, {"center_size", "linear", "corner", "corner_size", "yolo", "distance", "corners", "centres"});
    from["y_first"].into(coder.y_first);
    from["per_class"].into(coder.per_class);
    from["wide"].into(coder.wide);
    from["squared"].into(coder.squared);
    from["squash"].into(coder.squash);
    coder.anchors = from["centres"].table();
    coder.references = from["references"].table();
    coder.factors = from["factors"].table();
    from["scales"].into(coder.scales);
    from["extra"].into(coder.extra);
    from["max_log_size"].into(coder.max_log_size);
    from["bins"].into(coder.bins);
    if (const Fields keypoints = from["keypoints"]; keypoints.given()) {
        keypoints["count"].into(coder.points);
        keypoints["values"].into(coder.point_values);
        keypoints["scale"].into(coder.point_scale);
        keypoints["offset"].into(coder.point_offset);
        coder.squash_visibility = keypoints["activation"].is("sigmoid");
    }
    return coder;
}

Overlap to_overlap(const Fields& selection) {
    Overlap overlap;
    const Fields from = selection["overlap"];
    from["formula"].choose(overlap.formula, {"plain", "touching", "signed", "diou", "ios", "ioc", "ioe"});
    from["sort_corners"].into(overlap.sort_corners);
    from["extra"].into(overlap.extra);
    from["union_epsilon"].into(overlap.union_epsilon);
    from["beta"].into(overlap.beta);
    selection["nan_suppresses"].into(overlap.nan_suppresses);
    return overlap;
}

Selection to_selection(const Fields& from) {
    Selection selection;
    const Fields nms = from["nms"];
    nms["method"].choose(selection.method, {"regular", "fast", "soft", "matrix", "weighted", "none"});
    nms["max_detections"].into(selection.max_detections);
    nms["top_k"].into(selection.top_k);
    nms["max_candidates"].into(selection.max_candidates);
    nms["eta"].into(selection.eta);
    nms["post_threshold"].into(selection.post_threshold);
    selection.gaussian = nms["decay"].is("gaussian");
    selection.overlap = to_overlap(from);
    selection.floors = from["floors"].column<float>();
    selection.lowest_floor = *std::min_element(selection.floors.begin(), selection.floors.end());
    selection.offered = selection.floors.size() - std::count(selection.floors.begin(), selection.floors.end(), infinity);
    for (int64_t group : from["groups"].column<int64_t>()) selection.groups.push_back(uint32_t(group));
    from["best_only"].into(selection.best_only);
    from["class_first"].into(selection.class_first);
    from["drop_flipped"].into(selection.drop_flipped);
    from["class_cap"].into(selection.class_cap);
    from["classes_per_box"].into(selection.classes_per_box);
    from["limit"].into(selection.limit);
    from["sigma"].into(selection.sigma);
    return selection;
}

Plan to_plan(const Fields& from, const Fields& scan) {
    Plan plan;
    scan["array_bytes"].into(plan.array_bytes);
    plan.classes = to_heads(scan["classes"], plan.array_bytes);
    for (const Head& other : to_heads(scan["others"], plan.array_bytes)) {
        const auto next = std::find_if(plan.classes.begin(), plan.classes.end(), [&](const Head& head) {
            return head.array == other.array && head.channel_stride == 1 && head.offset == other.offset + other.channels;
        });
        next == plan.classes.end() ? plan.others.push_back(other) : void(next->lead = other.channels);
    }
    const Fields heads = from["heads"], scores = from["config"]["scores"];
    heads["rows"].into(plan.rows);
    heads["score_columns"].into(plan.score_columns);
    plan.boxes = {to_heads(heads["boxes"], plan.array_bytes)};
    plan.scores = {to_heads(heads["scores"], plan.array_bytes)};
    plan.objectness = {to_heads(heads["objectness"], plan.array_bytes)};
    plan.keypoints = {to_heads(heads["keypoints"], plan.array_bytes)};
    plan.class_ids = {to_heads(heads["class_ids"], plan.array_bytes)};
    scores["activation"].choose(plan.scoring.activation, {"none", "sigmoid", "softmax"});
    scores["squashes_objectness"].into(plan.scoring.squash_objectness);
    scores["objectness_threshold"].into(plan.scoring.objectness_floor);
    scores["class_offset"].into(plan.scoring.class_offset);
    plan.scoring.geometric_mean = scores["combine"].is("geometric_mean");
    scan["background"].into(plan.scoring.background);
    plan.coder = to_coder(from["coder"]);
    plan.selection = to_selection(from["selection"]);
    return plan;
}

Transform to_transform(const Fields& from) {
    Transform transform;
    from["offset"].into(transform.offset);
    from["divisor"].into(transform.divisor);
    from["factor"].into(transform.factor);
    from["limit"].into(transform.limit);
    transform.clips = from["limit"].given();
    return transform;
}

Engine& this_threads_engine() {
    thread_local Engine engine;
    return engine;
}

// The buffer protocol costs far less than an ndarray cast, and the plan already knows each array's type and shape.
class Buffers {
public:
    Buffers(const nb::list& arrays, const std::vector<size_t>& sizes) : Buffers() {
        require(arrays.size() == sizes.size(), "wrong number of arrays");
        views_.reserve(sizes.size());
        for (size_t i = 0; i < sizes.size(); i++) {
            Py_buffer view;
            if (PyObject_GetBuffer(arrays[i].ptr(), &view, PyBUF_SIMPLE)) throw nb::python_error();
            views_.push_back(view);
            data.push_back(view.buf);
            require(size_t(view.len) == sizes[i], "an array is not of the planned size");
        }
    }
    ~Buffers() {
        for (Py_buffer& view : views_) PyBuffer_Release(&view);
    }
    std::vector<const void*> data;

private:
    Buffers() = default;
    std::vector<Py_buffer> views_;
};

template <class T, class Item>
nb::object to_numpy(const std::vector<Item>& items, std::initializer_list<size_t> shape) {
    auto copy = std::make_unique<std::vector<Item>>(items);
    if (items.empty()) copy->reserve(1);
    void* data = copy->data();
    nb::capsule owner(copy.release(), [](void* held) noexcept { delete static_cast<std::vector<Item>*>(held); });
    return nb::ndarray<nb::numpy, T>(data, shape, owner).cast();
}

nb::object run(const Plan& plan, const nb::list& arrays, const Route& route) {
    const Buffers buffers(arrays, plan.array_bytes);
    const Detections* found;
    try {
        nb::gil_scoped_release release;
        found = &this_threads_engine().run(plan, buffers.data.data(), route);
    } catch (const BadFrame&) {
        return nb::none();
    }
    const size_t count = found->scores.size(), points = plan.coder.points;
    return nb::make_tuple(to_numpy<float>(found->boxes, {count, 4}), to_numpy<float>(found->scores, {count}),
                          to_numpy<int64_t>(found->class_ids, {count}), to_numpy<int64_t>(found->anchors, {count}),
                          points ? to_numpy<float>(found->keypoints, {count, points, plan.coder.point_values}) : nb::none());
}

std::vector<std::string> to_strings(nb::handle items) {
    std::vector<std::string> strings;
    for (nb::handle item : items) {
        const nb::bytes bytes = nb::cast<nb::bytes>(item);
        strings.emplace_back(bytes.c_str(), bytes.size());
    }
    return strings;
}

nb::tuple lines(const Plan& plan, const nb::list& files, const nb::list& headers, const nb::list& starts,
                const std::vector<Route>& routes, const nb::list& fragments) {
    require(headers.size() == plan.array_bytes.size(), "wrong number of headers");
    require(files.size() == starts.size() && files.size() == routes.size(), "lists of different lengths");
    std::vector<std::vector<std::string>> paths;
    for (nb::handle frame : files) paths.push_back(to_strings(frame));
    std::vector<std::string> texts = to_strings(starts);
    const std::vector<std::string> classes = to_strings(fragments), known = to_strings(headers);
    std::vector<int64_t> class_ids;
    {
        nb::gil_scoped_release release;
        FrameFiles reader(known, plan.array_bytes);
        for (size_t i = 0; i < paths.size(); i++) {
            try {
                const Arrays arrays = reader.read(paths[i]);
                if (!arrays) throw BadFrame();
                const Detections& found = this_threads_engine().run(plan, arrays, routes[i]);
                finish_line(texts[i], plan, found, classes);
                class_ids.insert(class_ids.end(), found.class_ids.begin(), found.class_ids.end());
            } catch (const BadFrame&) {
                texts[i].clear();
            }
        }
    }
    nb::list result;
    for (const std::string& text : texts) result.append(text.empty() ? nb::none() : nb::object(nb::bytes(text.data(), text.size())));
    return nb::make_tuple(result, to_numpy<int64_t>(class_ids, {class_ids.size()}));
}

std::vector<std::string> numbers(Contiguous<const float, 1> values) {
    std::vector<std::string> texts(values.size());
    for (size_t i = 0; i < texts.size(); i++) append(texts[i], values.data()[i]);
    return texts;
}

BoxNms to_box_nms(const Fields& selection) {
    BoxNms nms = {to_overlap(selection), selection["limit"].as<float>(), selection["floors"].column<float>().at(0)};
    selection["drop_flipped"].into(nms.drop_flipped);
    selection["nms"]["max_detections"].into(nms.max_detections);
    return nms;
}

nb::object run_box_nms(const BoxNms& nms, Contiguous<const float, 2> boxes, Contiguous<const float, 1> scores,
                       std::optional<Contiguous<const int64_t, 1>> groups) {
    const size_t count = scores.size();
    require(boxes.shape(0) == count && boxes.shape(1) == 4 && (!groups || groups->size() == count), "shapes disagree");
    require(count <= UINT32_MAX, "too many boxes");
    std::vector<int64_t> kept;
    try {
        nb::gil_scoped_release release;
        kept = nms.run(reinterpret_cast<const Box*>(boxes.data()), scores.data(), groups ? groups->data() : nullptr, count);
    } catch (const BadFrame&) {
        return nb::none();
    }
    return to_numpy<int64_t>(kept, {kept.size()});
}

void correlate(Contiguous<const float, 4> first, Contiguous<const float, 4> second, Contiguous<float, 4> out,
               Contiguous<const int32_t, 2> shifts, ptrdiff_t top, ptrdiff_t left, size_t kernel_size, size_t stride,
               bool subtract, bool absolute, size_t threads) {
    require(std::equal(first.shape_ptr(), first.shape_ptr() + 4, second.shape_ptr()), "the maps differ in shape");
    require(out.shape(0) == first.shape(0) && out.shape(1) == shifts.shape(0) && shifts.shape(1) == 2, "shapes disagree");
    const auto* pairs = reinterpret_cast<const std::array<int32_t, 2>*>(shifts.data());
    const Correlation correlation = {first.shape(1), first.shape(2), first.shape(3), out.shape(2), out.shape(3),
                                     {pairs, pairs + shifts.shape(0)}, top, left, kernel_size, stride, subtract, absolute};
    nb::gil_scoped_release release;
    for (size_t image = 0, images = first.shape(0); image < images; image++) {
        const size_t from = image * (first.size() / images), to = image * (out.size() / images);
        correlation.run(first.data() + from, second.data() + from, out.data() + to, threads);
    }
}

}  // namespace

NB_MODULE(_kernels, module) {
    nb::set_leak_warnings(false);  // plans in caches and in daemon threads outlive the interpreter's clean-up
    module.def("instruction_set", [] { return vector_kernels().name; });
    module.def("numbers", &numbers);
    module.def("correlate", &correlate);
    nb::class_<Route>(module, "Route").def("__init__", [](Route* self, nb::object route) {
        new (self) Route{to_transform(Fields{route}["to_nms"]), to_transform(Fields{route}["to_output"])};
    });
    nb::class_<Plan>(module, "Plan")
        .def("__init__", [](Plan* self, nb::object plan, nb::object scan) { new (self) Plan(to_plan({plan}, {scan})); })
        .def("run", &run)
        .def("lines", &lines);
    nb::class_<BoxNms>(module, "BoxNms")
        .def("__init__", [](BoxNms* self, nb::object selection) { new (self) BoxNms(to_box_nms({selection})); })
        .def("run", &run_box_nms, nb::arg(), nb::arg(), nb::arg().none());
}
