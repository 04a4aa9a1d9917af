// A flat plan as Python sees it, for bindings.cpp: it runs frames, and makes the arrays of their results.
#pragma once

#include <algorithm>

#include "files.h"
#include "lines.h"
#include "objects.h"

namespace detcli {
namespace {

Photo photo_of(nb::handle size) {
    return size.is_none() ? Photo{} : Photo{nb::cast<double>(size.attr(names.width)), nb::cast<double>(size.attr(names.height))};
}

// A `Found` with its memory is used again for a later frame. The GIL guards the spare ones. They are not thread_local,
// because MinGW frees such objects before it runs their destructors (GCC's bug 83562).
class Borrowed : public Found {
public:
    Borrowed() {
        if (spares().empty()) return;
        Found::operator=(std::move(spares().back()));
        spares().pop_back();
    }
    ~Borrowed() { spares().push_back(std::move(*this)); }

private:
    static std::vector<Found>& spares() {
        static auto& kept = *new std::vector<Found>();  // daemon threads outlive the destructors of statics
        return kept;
    }
};

void require_inside(size_t start, size_t size, const FileTemplate& file) {
    require(start <= file.size && size <= file.size - start, "a part lies outside its file");
}

FileTemplate to_template(nb::handle fields) {
    FileTemplate file = {nb::cast<size_t>(fields[0]), {}, {}};
    for (nb::handle part : fields[1]) {
        file.known.push_back({nb::cast<size_t>(part[0]), to_string(part[1])});
        require_inside(file.known.back().start, file.known.back().bytes.size(), file);
    }
    for (const auto& [start, size, crc_start] : nb::cast<std::vector<std::array<size_t, 3>>>(fields[2])) {
        require_inside(start, size, file);
        require_inside(crc_start, 4, file);
        file.checked.push_back({start, size, crc_start});
    }
    return file;
}

// A flat plan that lies in Python's memory, and the arrays that it was made for.
class Loaded {
public:
    Loaded(uintptr_t address, nb::object owners, const nb::list& like, nb::tuple keys, size_t most_mask_pixels)
        : plan_(*reinterpret_cast<const Plan*>(address)), owners_(owners), keys_(keys), most_mask_pixels_(most_mask_pixels) {
        for (nb::handle array : like) {
            View view;
            require(view.open(array, PyBUF_RECORDS_RO), "NumPy gave no buffer");
            forms_.push_back(
                {{view.shape, view.shape + view.ndim}, {view.strides, view.strides + view.ndim}, view.format, size_t(view.itemsize)});
            sizes_.push_back(size_t(view.len));
        }
    }

    // Returns the columns of the detections, or a status. The arrays must have the planned types.
    nb::object run(const nb::list& arrays, nb::handle size, nb::handle thresholds) const {
        require(arrays.size() == sizes_.size(), "wrong number of arrays");
        std::vector<View> views(sizes_.size());
        for (size_t i = 0; i < views.size(); i++) {
            require(views[i].open(arrays[i], PyBUF_STRIDES) && forms_[i].lies_like(views[i]), "an array does not lie as planned");
        }
        return detect(views, thresholds_of(thresholds), photo_of(size));
    }

    // The same for a dict that has just the planned arrays under the planned keys; None for any other value.
    nb::object run_named(nb::handle tensors, nb::handle size, nb::handle thresholds) const {
        if (!PyDict_CheckExact(tensors.ptr()) || keys_.size() != forms_.size()) return nb::none();
        std::vector<View> views(forms_.size());
        for (size_t i = 0; i < views.size(); i++) {
            const nb::handle array = PyDict_GetItem(tensors.ptr(), keys_[i].ptr());
            View& view = views[i];
            if (!array || !array.type().is(names.ndarray) || !view.open(array, PyBUF_RECORDS_RO) || forms_[i].format != view.format ||
                !forms_[i].lies_like(view)) {
                return nb::none();
            }
        }
        return detect(views, thresholds_of(thresholds), photo_of(size));
    }

    // Returns the kept indices, or None if a number is not finite.
    nb::object suppress_boxes(Contiguous<const float, 2> boxes, Contiguous<const float, 1> scores,
                              std::optional<Contiguous<const int64_t, 1>> groups) const {
        const size_t count = scores.size();
        require(boxes.shape(0) == count && boxes.shape(1) == (plan_.workspace.turned.count ? 5 : 4), "shapes disagree");
        require(count <= plan_.workspace.band.count && (!groups || groups->size() == count), "sizes disagree");
        const void* arrays[] = {boxes.data(), scores.data(), groups ? groups->data() : nullptr};
        Borrowed found;
        const Status status = without_gil([&] { return found.suppress_boxes(plan_, arrays, uint32_t(count)); });
        return status == Status::ok ? to_numpy(found.anchors, names.int64, found.anchors.size()) : nb::none();
    }

    // `places` has each array's file and start in it.
    nb::tuple lines(const nb::list& files, const nb::list& templates, const std::vector<std::array<size_t, 2>>& places,
                    const nb::list& starts, const nb::list& sizes, const nb::list& fragments) const {
        require(files.size() == starts.size() && files.size() == sizes.size(), "lists of different lengths");
        std::vector<std::vector<std::string>> paths;
        std::vector<Photo> photos;
        for (nb::handle frame : files) paths.push_back(to_strings(frame));
        for (nb::handle size : sizes) photos.push_back(photo_of(size));
        std::vector<std::string> texts = to_strings(starts);
        const std::vector<std::string> classes = to_strings(fragments);
        FrameFiles reader = reader_of(templates, places);
        std::vector<int64_t> class_ids;
        {
            Borrowed found;
            nb::gil_scoped_release release;
            std::vector<uint8_t> pixels;
            for (size_t i = 0; i < paths.size(); i++) {
                const void* const* arrays = reader.read(paths[i]);
                if (!arrays || found.detect(plan_, arrays, plan_.selection.thresholds, photos[i]) != Status::ok ||
                    found.mask_pixels > most_mask_pixels_) {
                    texts[i].clear();
                    continue;
                }
                pixels.resize(found.mask_pixels);
                found.draw_masks(plan_, arrays, photos[i], pixels.data());
                finish_line(texts[i], plan_, found, pixels.data(), classes);
                class_ids.insert(class_ids.end(), found.class_ids.begin(), found.class_ids.end());
            }
        }
        nb::list result;
        for (const std::string& text : texts) result.append(text.empty() ? nb::none() : nb::object(nb::bytes(text.data(), text.size())));
        return nb::make_tuple(result, to_numpy(class_ids, names.int64, class_ids.size()));
    }

private:
    struct Form {
        std::vector<Py_ssize_t> shape, strides;
        std::string format;
        size_t item_size;

        // An axis of size 1, and so an empty array too, may have any stride.
        bool lies_like(const View& view) const {
            if (size_t(view.ndim) != shape.size() || size_t(view.itemsize) != item_size) return false;
            for (size_t axis = 0; axis < shape.size(); axis++) {
                if (view.shape[axis] != shape[axis] || (view.len && shape[axis] > 1 && view.strides[axis] != strides[axis])) return false;
            }
            return true;
        }
    };

    FrameFiles reader_of(const nb::list& templates, const std::vector<std::array<size_t, 2>>& places) const {
        require(places.size() == sizes_.size(), "wrong number of places");
        std::vector<FileTemplate> files;
        std::vector<ArrayPlace> arrays;
        for (nb::handle file : templates) files.push_back(to_template(file));
        for (size_t i = 0; i < places.size(); i++) {
            arrays.push_back({places[i][0], places[i][1], sizes_[i], forms_[i].item_size});
            require_inside(arrays[i].start, arrays[i].size, files.at(arrays[i].file));
        }
        return {std::move(files), std::move(arrays)};
    }

    // `given` is None, or a `Thresholds` of core/nms/selection.py. The plan's own stand in for each None.
    Thresholds thresholds_of(nb::handle given) const {
        Thresholds thresholds = plan_.selection.thresholds;
        if (given.is_none()) return thresholds;
        if (!given[0].is_none()) thresholds.score = nb::cast<double>(given[0]);
        if (!given[1].is_none()) thresholds.iou = nb::cast<double>(given[1]);
        return thresholds;
    }

    nb::object detect(const std::vector<View>& views, Thresholds thresholds, Photo photo) const {
        std::vector<const void*> arrays(views.size());
        std::transform(views.begin(), views.end(), arrays.begin(), [](const View& view) { return view.buf; });
        Borrowed found;
        Status status = without_gil([&] { return found.detect(plan_, arrays.data(), thresholds, photo); });
        const bool draws = plan_.prototypes.count && most_mask_pixels_;
        if (status == Status::ok && draws && found.mask_pixels > most_mask_pixels_) status = Status::overflow;
        if (status != Status::ok) return nb::int_(int(status));
        const size_t count = found.scores.size();
        const PointCoder& points = plan_.coder.points;
        nb::object masks = nb::none();
        if (draws) {
            const auto [pixels, data] = new_array(names.uint8, found.mask_pixels);
            masks = nb::make_tuple(found.mask_size[0], found.mask_size[1], to_numpy(found.windows, names.int32, count, 4), pixels);
            nb::gil_scoped_release release;
            found.draw_masks(plan_, arrays.data(), photo, static_cast<uint8_t*>(data));
        }
        return nb::make_tuple(to_numpy(found.boxes, names.float32, count, 4), to_numpy(found.scores, names.float32, count),
                              to_numpy(found.class_ids, names.int64, count), to_numpy(found.anchors, names.int64, count),
                              points.count ? to_numpy(found.keypoints, names.float32, count, points.count, points.values) : nb::none(),
                              plan_.angle.count ? to_numpy(found.rotated, names.float32, count, 5) : nb::none(), masks);
    }

    const Plan& plan_;
    nb::object owners_;
    nb::tuple keys_;
    size_t most_mask_pixels_;  // 0: `run` draws no masks, though an empty one still drops its detection
    std::vector<Form> forms_;
    std::vector<size_t> sizes_;  // in bytes
};

}  // namespace
}  // namespace detcli
