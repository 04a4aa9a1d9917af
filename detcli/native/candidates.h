// A frame's candidates in visiting order, a band of scores at a time, from about one read of the scores.
//
// One pass gives every row a bound on its best score. A band is all candidates from a floor up to the previous band's
// floor, so equal scores are never split; only rows whose bound reaches the floor are read again. Bounds decide how
// much work is done, never the result: each candidate's score is computed exactly as core/candidates.py does.
#pragma once

#include "plan.h"
#include "sort.h"

namespace detcli {

class Candidates {
public:
    // Scans the frame. `wanted` is how many candidates NMS will need at the least.
    void start(const Plan& plan, Arrays arrays, size_t wanted);

    // Makes the next band, each four times as wide as the last; false when there is none.
    bool next_band();
    const std::vector<Candidate>& band() const { return band_; }

    size_t column_count() const { return column_count_; }

    // Says that a class will keep no more boxes, so that it need not be gathered.
    void close(uint32_t column);

    // Returns a row's `classes_per_box` best classes.
    const std::vector<Candidate>& best_classes(uint32_t row);

private:
    // What turns one row's raw values into scores.
    struct RowScale {
        float objectness = 1;
        double largest = 0, total = 1;  // softmax
    };

    void scan(const Head& head, float* best, bool first);
    void check_class_ids();
    void bound_rows();
    float score_of_bound(float bound) const;
    float bound_reaching(float score) const;
    float objectness_of(uint32_t row) const;
    RowScale scale_of(uint32_t row);
    float combine(float class_score, float objectness) const;
    float score_of(float raw, const RowScale& scale) const;
    float raw_reaching(float score, const RowScale& scale) const;
    template <class Take>
    void each_class(uint32_t row, float raw_floor, size_t most, Take take);
    size_t rows_reaching(float score, size_t most);
    float floor_for(size_t width);
    void gather(uint32_t row, float bound, float floor);
    void cut_to_max_candidates();

    const Plan* plan_ = nullptr;
    Arrays arrays_ = nullptr;
    bool logit_bounds_ = false;  // bounds are still to go through the sigmoid
    size_t column_count_ = 0, open_columns_ = 0, width_ = 0, given_ = 0;
    float ceiling_ = 0;  // the last band's floor
    bool started_ = false;
    std::vector<float> bounds_, stored_, band_bounds_, values_;
    std::vector<uint32_t> band_rows_, columns_;
    std::vector<uint8_t> closed_;
    std::vector<Candidate> band_, spare_;
};

}  // namespace detcli
