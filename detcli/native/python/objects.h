// Arrays and text between Python and C++, for bindings.cpp.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

namespace nb = nanobind;

namespace detcli {
namespace {

template <class T, size_t Rank>
using Contiguous = nb::ndarray<T, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;

void require(bool condition, const char* what) {
    if (!condition) throw nb::value_error(what);
}

template <class Work>
auto without_gil(Work work) {
    nb::gil_scoped_release release;
    return work();
}

// Looked up once, and never released.
struct Names {
    nb::handle empty, ascontiguousarray, ndarray, float32, int64, int32, uint8, width, height, dtype;
} names;

// The buffer protocol costs far less than an ndarray cast.
struct View : Py_buffer {
    View() : Py_buffer() {}
    View(const View&) = delete;
    ~View() { PyBuffer_Release(this); }

    // Returns false unless the array is C-ordered, or `flags` ask for its strides.
    bool open(nb::handle array, int flags) {
        if (PyObject_GetBuffer(array.ptr(), this, flags | PyBUF_ND) == 0) return true;
        PyErr_Clear();
        return false;
    }
};

// Returns a new NumPy array and its data.
template <class... Sizes>
std::pair<nb::object, void*> new_array(nb::handle type, Sizes... sizes) {
    nb::object array = names.empty(nb::make_tuple(sizes...), type);
    View view;
    require(view.open(array, PyBUF_WRITABLE), "NumPy gave no buffer");
    return {array, view.buf};
}

template <class Item, class... Sizes>
nb::object to_numpy(const std::vector<Item>& items, nb::handle type, Sizes... sizes) {
    const auto [array, data] = new_array(type, sizes...);
    if (!items.empty()) std::memcpy(data, items.data(), items.size() * sizeof(Item));
    return array;
}

std::string to_string(nb::handle item) {
    const nb::bytes bytes = nb::cast<nb::bytes>(item);
    return {bytes.c_str(), bytes.size()};
}

std::vector<std::string> to_strings(nb::handle items) {
    std::vector<std::string> strings;
    for (nb::handle item : items) strings.push_back(to_string(item));
    return strings;
}

}  // namespace
}  // namespace detcli
