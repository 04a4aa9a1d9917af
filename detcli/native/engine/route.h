// The transforms from the decoder to the space of NMS and on to the photo, with the arithmetic of core/geometry/resize.py.
#pragma once

#include "frame.h"

namespace detcli {
namespace {

// `(value - offset) / divisor * factor` for x (axis 0) and y (axis 1); boxes may then be clamped to `limit`.
struct Transform {
    float offset[2] = {0, 0}, divisor[2] = {1, 1}, factor[2] = {1, 1}, limit[2] = {0, 0};
    bool moves = false, clips = false;

    DETCLI_INLINE float scaled(float length, int axis) const { return length / divisor[axis] * factor[axis]; }
    DETCLI_INLINE float moved(float value, int axis) const { return scaled(value - offset[axis], axis); }

    // An overflow stays one, so that it is reported.
    DETCLI_INLINE float clamped(float value, int axis) const {
        return !clips || !is_finite(value) ? value : value < 0 ? 0 : smaller(value, limit[axis]);
    }
    Box clamped(const Box& box) const { return {clamped(box.x1, 0), clamped(box.y1, 1), clamped(box.x2, 0), clamped(box.y2, 1)}; }
    Box operator()(const Box& box) const {
        const Box placed = moves ? Box{moved(box.x1, 0), moved(box.y1, 1), moved(box.x2, 0), moved(box.y2, 1)} : box;
        return clips ? clamped(placed) : placed;
    }
    Rotated operator()(const Rotated& box) const {
        return {moved(box.x, 0), moved(box.y, 1), scaled(box.width, 0), scaled(box.height, 1), box.angle};
    }
};

class Route : Frame {
public:
    Transform to_nms, to_pixels, to_output;

    // Without the photo's size, the results are normalised to the network's input.
    Route(const Frame& frame, Photo photo) : Frame(frame) {
        const Spaces& spaces = plan.spaces;
        const bool known = photo.width > 0;
        const Sizes sizes = {{double(spaces.input_size[0]), double(spaces.input_size[1])},
                             {known ? photo.width : spaces.input_size[0], known ? photo.height : spaces.input_size[1]}};
        const Space result = known ? spaces.result : Space::image_normalized;
        const Placement placed = placement(spaces, sizes);
        to_nms = between(spaces.decoded, spaces.nms, sizes, placed);
        to_output = between(plan.angle.count ? Space::image_pixels : spaces.nms, result, sizes, placed);
        if (plan.angle.count || plan.prototypes.count) {
            const bool in_photo = plan.angle.count || (known && plan.masking.in_photo) || spaces.nms == Space::image_pixels;
            to_pixels = between(spaces.nms, in_photo ? Space::image_pixels : Space::input_pixels, sizes, placed);
        }
        to_nms.clips = spaces.clip_for_nms;
        to_output.clips = spaces.clip_result;
        for (int axis = 0; axis < 2; axis++) {
            to_nms.limit[axis] = float(sizes.extent(spaces.nms, axis) - spaces.clip_to_last_pixel);
            to_output.limit[axis] = float(sizes.extent(result, axis));
        }
    }

private:
    static bool in_input(Space space) { return space == Space::input_normalized || space == Space::input_pixels; }

    struct Sizes {
        double input[2], photo[2];

        double extent(Space space, int axis) const {
            return space == Space::input_pixels ? input[axis] : space == Space::image_pixels ? photo[axis] : 1;
        }
    };

    // Where the photo starts in the input, and the input pixels for each of its own.
    struct Placement {
        double pad[2], gain[2];
    };

    static DETCLI_INLINE Placement placement(const Spaces& spaces, const Sizes& sizes) {
        const double *outer = sizes.input, *inner = sizes.photo;
        Placement placed = {{0, 0}, {outer[0] / inner[0], outer[1] / inner[1]}};
        if (spaces.resize == Resize::stretch) return placed;
        const Rounding rounding = spaces.rounding;
        const int tight = placed.gain[1] < placed.gain[0];
        const double ratio = placed.gain[tight];
        for (int axis = 0; axis < 2; axis++) {
            double side = inner[axis] * ratio;
            placed.gain[axis] = ratio;
            if (rounding != Rounding::none && rounding != Rounding::padding) {
                side = larger(rounding == Rounding::nearest ? rint(side) : floor(inner[axis] * outer[tight] / inner[tight]), 1.0);
                placed.gain[axis] = side / inner[axis];
            }
            if (spaces.resize == Resize::letterbox) placed.pad[axis] = (outer[axis] - side) / 2;
            if (rounding == Rounding::nearest || rounding == Rounding::padding) placed.pad[axis] = rint(placed.pad[axis] - 0.1) + 0.0;
        }
        if (rounding == Rounding::down_by_height) placed.gain[0] = placed.gain[1];
        return placed;
    }

    static Transform between(Space source, Space target, const Sizes& sizes, const Placement& placed) {
        Transform transform;
        transform.moves = source != target;
        for (int axis = 0; axis < 2 && transform.moves; axis++) {
            double offset = 0, divisor = sizes.extent(source, axis), factor = sizes.extent(target, axis);
            if (source == Space::input_pixels && target == Space::image_pixels) {
                offset = placed.pad[axis];
                divisor = placed.gain[axis];
                factor = 1;
            } else if (in_input(source) != in_input(target)) {
                const double side = source == Space::input_normalized ? sizes.input[axis] : 1;
                offset = placed.pad[axis] / side;
                divisor = placed.gain[axis] * sizes.photo[axis] / side;
            }
            transform.offset[axis] = float(offset);
            transform.divisor[axis] = float(divisor);
            transform.factor[axis] = float(factor);
        }
        return transform;
    }
};

}  // namespace
}  // namespace detcli
