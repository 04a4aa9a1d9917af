#include "candidates.h"

#include <algorithm>
#include <utility>

#include "vector.h"

namespace detcli {
namespace {

// Bounds are loosened by this much, to stay bounds however the exact score is rounded.
constexpr float slack = 1e-5f;
constexpr float tiny = 1e-30f;  // near the subnormals a relative slack is not enough

// Returns a value below which no sigmoid reaches `score`.
float logit_reaching(float score) {
    const double loose = std::min(score, 1.0f) * (1 - double(slack));
    return score > tiny ? float(std::log(loose / (1 - loose)) - 10 * slack) : -infinity;
}

// Returns a bound on the largest value of a softmax, some 6% above it, without calling exp. A float's bits rise about
// as its logarithm does, so a line through them gives exp to within that; the sum is in integers so that it vectorises.
float largest_share_bound(const float* logits, size_t count, float largest) {
    constexpr float per_unit = 0x1p23f * 1.442695f, at_zero = 0x1p23f * (127 + 14 - 0.087f);  // exp(0) is under 2^14
    uint32_t total = 0;
    for (size_t i = 0; i < count; i++) {
        const float below = logits[i] - largest;
        total += uint32_t(int32_t(bits_as<float>(int32_t((below < -20 ? -20 : below) * per_unit + at_zero))));
    }
    return 0x1p14f / float(total);
}

const StoredKernels& float_kernels() { return vector_kernels().stored[int(Stored::float32)]; }

template <class T>
void make_room(std::vector<T>& buffer, size_t size) {
    if (buffer.size() < size) buffer.resize(size);
}

}  // namespace

void Candidates::start(const Plan& plan, Arrays arrays, size_t wanted) {
    plan_ = &plan;
    arrays_ = arrays;
    for (auto* buffer : {&bounds_, &stored_, &band_bounds_}) make_room(*buffer, plan.rows);
    make_room(band_rows_, plan.rows);
    make_room(values_, plan.score_columns);
    make_room(columns_, plan.score_columns);

    for (const Head& head : plan.classes) {
        scan(head, bounds_.data() + head.first_row, head.first_column == plan.classes[0].first_column);
    }
    for (const Head& head : plan.others) scan(head, nullptr, false);
    column_count_ = plan.score_columns;
    if (plan.class_ids) check_class_ids();
    bound_rows();

    closed_.assign(column_count_, false);
    open_columns_ = plan.selection.offered;
    width_ = wanted < plan.rows ? 2 * wanted + 16 : no_limit;
    given_ = 0;
    started_ = false;
}

// Reads a head where it lies, and sets `best` to each row's largest real value (or, unless `first`, raises it to that).
// Without `best` it only checks that the values are finite.
void Candidates::scan(const Head& head, float* best, bool first) {
    const StoredKernels& kernels = vector_kernels().stored[int(head.type)];
    // Vectors run along the channels if those are adjacent, and otherwise along whichever of the rows' axes is.
    const bool planes = !head.lead && (head.channel_stride != 1 || head.channels == 1) && (head.inner_stride == 1 || head.outer_stride == 1);
    size_t along = head.inner, stride = head.inner_stride, passes = head.outer, pass_stride = head.outer_stride;
    size_t step = 1, pass_step = head.inner;
    if (head.inner_stride && head.outer_stride == head.inner * head.inner_stride) {
        along *= passes;
        passes = 1;
    } else if (planes ? head.outer_stride == 1 : head.outer > head.inner) {
        std::swap(along, passes);
        std::swap(stride, pass_stride);
        std::swap(step, pass_step);
    }
    make_room(stored_, along);
    const bool in_place = first && step == 1 && head.type <= Stored::float64;
    const Quantization quantization = head.quantization;
    for (size_t pass = 0; pass < passes; pass++) {
        const char* data = head.at(arrays_, pass * pass_stride);
        float* stored = in_place ? best + pass * pass_step : stored_.data();
        const bool finite = planes ? kernels.max_of_planes(data, along, head.channel_stride, head.channels, stored)
                                   : kernels.max_of_rows(data, along, stride, head.lead, head.channels, stored);
        if (!finite) throw BadFrame();
        if (!best || in_place) continue;
        float* out = best + pass * pass_step;
        for (size_t i = 0; i < along; i++) {
            const float value = dequantize(stored[i], quantization);
            out[i * step] = first ? value : std::max(out[i * step], value);
        }
    }
}

void Candidates::check_class_ids() {
    for (size_t row = 0; row < plan_->rows; row++) {
        const float id = plan_->class_ids.read(arrays_, row);
        if (!(id >= 0 && id < float(plan_->selection.floors.size())) || id != float(size_t(id))) throw BadFrame();
        column_count_ = std::max(column_count_, size_t(id) + 1);
    }
}

// Turns each row's largest raw value into its bound; -inf where the row can hold no candidate.
void Candidates::bound_rows() {
    const Plan& plan = *plan_;
    const Scoring& scoring = plan.scoring;
    logit_bounds_ = scoring.activation != Scoring::none;
    if (scoring.activation == Scoring::softmax && scoring.background >= 0) {
        // A class's share is at most what it would be against the background alone.
        for (size_t row = 0; row < plan.rows; row++) bounds_[row] -= plan.scores.read(arrays_, row, scoring.background);
    } else if (scoring.activation == Scoring::softmax) {
        for (size_t row = 0; row < plan.rows; row++) {
            plan.scores.read(arrays_, row, 0, plan.score_columns, values_.data());
            bounds_[row] = largest_share_bound(values_.data(), plan.score_columns, bounds_[row]);
        }
        logit_bounds_ = false;
    }
    if (!plan.objectness) return;
    // Where both factors are at most 1, each must reach the floor, and most rows need no sigmoid at all.
    const float floor = plan.selection.lowest_floor;
    const bool both_squashed = logit_bounds_ && scoring.squash_objectness && floor > 0;
    const float least = both_squashed ? logit_reaching(scoring.geometric_mean ? floor * floor : floor) : -infinity;
    for (uint32_t row = 0; row < plan.rows; row++) {
        const float best = std::exchange(bounds_[row], -infinity);
        if (best < least || (both_squashed && plan.objectness.read(arrays_, row) < least)) continue;
        const float objectness = objectness_of(row), top = logit_bounds_ ? sigmoid32(best) * (1 + slack) + tiny : best;
        if (objectness >= scoring.objectness_floor) bounds_[row] = objectness < 0 ? infinity : combine(top, objectness);
    }
    logit_bounds_ = false;
}

float Candidates::score_of_bound(float bound) const { return logit_bounds_ ? sigmoid32(bound) : bound; }

float Candidates::bound_reaching(float score) const { return logit_bounds_ ? logit_reaching(score) : score; }

float Candidates::objectness_of(uint32_t row) const {
    const float raw = plan_->objectness.read(arrays_, row);
    return plan_->scoring.squash_objectness ? sigmoid32(raw) : raw;
}

Candidates::RowScale Candidates::scale_of(uint32_t row) {
    RowScale scale;
    if (plan_->objectness) scale.objectness = objectness_of(row);
    if (plan_->scoring.activation == Scoring::softmax) {
        const size_t count = plan_->score_columns;
        plan_->scores.read(arrays_, row, 0, count, values_.data());
        scale.largest = *std::max_element(values_.data(), values_.data() + count);
        scale.total = 0;
        for (size_t i = 0; i < count; i++) scale.total += std::exp(values_[i] - scale.largest);
    }
    return scale;
}

float Candidates::combine(float class_score, float objectness) const {
    const float product = class_score * objectness;
    return plan_->scoring.geometric_mean ? std::sqrt(std::max(product, 0.0f)) : product;
}

float Candidates::score_of(float raw, const RowScale& scale) const {
    float score = raw;
    if (plan_->scoring.activation == Scoring::sigmoid) score = sigmoid32(raw);
    if (plan_->scoring.activation == Scoring::softmax) score = float(std::exp(raw - scale.largest) / scale.total);
    return plan_->objectness ? combine(score, scale.objectness) : score;
}

// Returns a raw value below which no class of the row reaches `score`.
float Candidates::raw_reaching(float score, const RowScale& scale) const {
    if (plan_->objectness) {
        const float product = plan_->scoring.geometric_mean ? score * std::abs(score) : score;
        if (product < tiny || scale.objectness < tiny) return -infinity;
        score = std::min(product / scale.objectness, 1 / tiny) * (1 - slack) - tiny;
    }
    if (plan_->scoring.activation == Scoring::none) return score;
    if (plan_->scoring.activation == Scoring::sigmoid) return logit_reaching(score);
    if (score < tiny) return -infinity;
    return std::nextafter(float(scale.largest + std::log(score * scale.total) - slack), -infinity);
}

// Calls take(column, raw value) for the row's classes that reach `raw_floor`, up to `most` in each run of columns.
template <class Take>
void Candidates::each_class(uint32_t row, float raw_floor, size_t most, Take take) {
    for (const Head& head : plan_->classes) {
        if (row - head.first_row >= head.rows()) continue;
        const Search search = {head.channels, ptrdiff_t(head.channel_stride), head.quantization, raw_floor, most};
        const auto select = vector_kernels().stored[int(head.type)].select;
        const size_t found = select(head.row(arrays_, row), search, columns_.data(), values_.data());
        for (size_t i = 0; i < found; i++) take(uint32_t(head.first_column) + columns_[i], values_[i]);
    }
}

// Adds the row's candidates that belong to the band from `floor` up.
void Candidates::gather(uint32_t row, float bound, float floor) {
    const Plan& plan = *plan_;
    const auto offer = [&](uint32_t column, float score) {
        const bool in_band = score >= floor && (score < ceiling_ || !started_);
        if (in_band && score >= plan.selection.floors[column] && !closed_[column]) band_.push_back({score, row, column});
    };
    const RowScale scale = scale_of(row);
    if (plan.class_ids) {
        offer(uint32_t(plan.class_ids.read(arrays_, row)), score_of(plan.scores.read(arrays_, row), scale));
    } else if (plan.selection.best_only) {
        // Different raw values can round to one score, so only raw values that are scores settle the best by themselves.
        const bool exact = plan.scoring.activation == Scoring::none && !plan.objectness;
        Candidate best = {-infinity, row, 0};
        each_class(row, exact ? bound : raw_reaching(floor, scale), exact ? 1 : no_limit, [&](uint32_t column, float raw) {
            if (const float score = score_of(raw, scale); score > best.score) best = {score, row, column};
        });
        offer(best.column, best.score);
    } else {
        each_class(row, raw_reaching(floor, scale), no_limit, [&](uint32_t column, float raw) {
            offer(column, score_of(raw, scale));
        });
    }
}

// Lists the first `most` rows whose bound reaches a score.
size_t Candidates::rows_reaching(float score, size_t most) {
    const Search search = {plan_->rows, 1, {}, bound_reaching(score), most};
    return float_kernels().select(bounds_.data(), search, band_rows_.data(), band_bounds_.data());
}

// Returns a score that about `width` rows' bounds reach. There must be that many rows.
float Candidates::floor_for(size_t width) {
    // The best rows are few, so they mostly stay apart when the bounds are folded onto each other.
    const size_t folds = std::max<size_t>(plan_->rows / (4 * width + 32), 1), length = plan_->rows / folds;
    float_kernels().max_of_planes(bounds_.data(), length, length, folds, stored_.data());
    return score_of_bound(value_near_rank(stored_.data(), length, width));
}

bool Candidates::next_band() {
    const Selection& selection = plan_->selection;
    if (!open_columns_ || given_ >= selection.max_candidates) return false;
    if (started_ && ceiling_ <= selection.lowest_floor) return false;
    float floor;
    size_t count;
    do {  // where bounds are equal, a wider band may have the same floor
        floor = selection.lowest_floor;
        if ((count = rows_reaching(floor, width_)) < width_) break;
        floor = std::max(floor, floor_for(width_));
        count = rows_reaching(floor, no_limit);
        width_ *= 4;
    } while (started_ && floor >= ceiling_);

    band_.clear();
    for (size_t i = 0; i < count; i++) gather(band_rows_[i], band_bounds_[i], floor);
    sort_candidates(band_, spare_, selection.class_first);
    if (band_.size() > selection.max_candidates - given_) cut_to_max_candidates();
    given_ += band_.size();
    ceiling_ = floor;
    started_ = true;
    return true;
}

// The cut takes equal scores by class first, whatever the order of the visit.
void Candidates::cut_to_max_candidates() {
    const auto cut = band_.begin() + (plan_->selection.max_candidates - given_);
    const auto [first, last] = std::equal_range(
        band_.begin(), band_.end(), Candidate(*cut), [](auto& a, auto& b) { return a.score > b.score; });
    std::nth_element(first, cut, last, [](auto& a, auto& b) { return goes_before(a, b, true); });
    std::sort(first, cut, [&](auto& a, auto& b) { return goes_before(a, b, plan_->selection.class_first); });
    band_.erase(cut, band_.end());
}

void Candidates::close(uint32_t column) {
    if (closed_[column] || plan_->selection.max_candidates != no_limit) return;  // that cut counts every class
    closed_[column] = true;
    open_columns_--;
}

const std::vector<Candidate>& Candidates::best_classes(uint32_t row) {
    const Selection& selection = plan_->selection;
    const RowScale scale = scale_of(row);
    spare_.clear();
    each_class(row, -infinity, no_limit, [&](uint32_t column, float raw) {
        if (selection.floors[column] < infinity) spare_.push_back({score_of(raw, scale), row, column});
    });
    const auto end = spare_.begin() + selection.classes_per_box;
    std::partial_sort(spare_.begin(), end, spare_.end(), [](auto& a, auto& b) { return goes_before(a, b, true); });
    spare_.erase(end, spare_.end());
    return spare_;
}

}  // namespace detcli
