// The kernels against plain loops, with no Python, so that they can run under an emulator and under sanitizers.
// Buffers are exactly as long as their data, which lets AddressSanitizer see a vector that reads past the end.
#include <algorithm>
#include <cstdio>
#include <random>

#include "correlation.h"
#include "decode.h"
#include "lines.h"
#include "overlap.h"

using namespace detcli;

namespace {

int passed = 0, failed = 0;
std::mt19937 generator(1);

#define CHECK(condition) ((condition) ? void(passed++) : void(failed++ < 20 && std::printf("line %d: %s\n", __LINE__, #condition)))

size_t below(size_t count) { return generator() % count; }
float uniform(float low, float high) { return low + (high - low) * float(below(1 << 20)) / (1 << 20); }

template <class T>
T random_value() {
    if constexpr (std::is_same_v<T, Half>) return {uint16_t(below(0x7c00) | below(2) << 15)};
    else if constexpr (std::is_integral_v<T>) return T(generator());
    else return T(uniform(-4, 4));
}

template <class T>
void test_scans(Stored type) {
    const StoredKernels& kernels = vector_kernels().stored[int(type)];
    for (size_t rows : {1, 3, 8, 33, 67, 4100, 17000}) {
        for (size_t columns : {1, 2, 4, 7, 8, 15, 16, 17, 32, 33, 91, 200}) {
            if (rows * columns > 40000) continue;
            std::vector<T> data(rows * columns);
            std::generate(data.begin(), data.end(), random_value<T>);
            std::vector<float> by_row(rows, -infinity), by_plane = by_row, found(rows);
            for (size_t i = 0; i < data.size(); i++) {
                by_row[i / columns] = std::max(by_row[i / columns], widen(data[i]));
                by_plane[i % rows] = std::max(by_plane[i % rows], widen(data[i]));
            }
            CHECK(kernels.max_of_rows(data.data(), rows, columns, 0, columns, found.data()) && found == by_row);
            CHECK(kernels.max_of_planes(data.data(), rows, rows, columns, found.data()) && found == by_plane);

            const Quantization quantization = std::is_integral_v<T> ? Quantization{0.013f, -7} : Quantization{};
            const float floor = dequantize(widen(data[below(data.size())]), quantization);
            std::vector<uint32_t> expected, indices(data.size());
            std::vector<float> values(data.size());
            for (uint32_t i = 0; i < data.size(); i++) {
                if (dequantize(widen(data[i]), quantization) >= floor) expected.push_back(i);
            }
            indices.resize(kernels.select(data.data(), {data.size(), 1, quantization, floor, no_limit}, indices.data(), values.data()));
            CHECK(indices == expected);

            if constexpr (!std::is_integral_v<T>) {
                T& spoilt = data[below(data.size())];
                if constexpr (std::is_same_v<T, Half>) spoilt = {uint16_t(below(2) ? 0x7e00 : 0xfc00)};
                else spoilt = below(2) ? NAN : -infinity;
                CHECK(!kernels.max_of_rows(data.data(), rows, columns, 0, columns, found.data()));
                const size_t lead = below(columns);
                CHECK(!kernels.max_of_rows(data.data() + lead, rows, columns, lead, columns - lead, found.data()));
                CHECK(!kernels.max_of_planes(data.data(), rows, rows, columns, found.data()));
            }
        }
    }
}

void test_halves() {
    CHECK(widen(Half{0x3c00}) == 1 && widen(Half{0xc100}) == -2.5f && widen(Half{0x7bff}) == 65504);
    CHECK(widen(Half{0x0001}) == 0x1p-24f && widen(Half{0x7c00}) == infinity && std::isnan(widen(Half{0x7e00})));
}

Box random_box(float scene) {
    const float x = std::round(uniform(0, scene)), y = std::round(uniform(0, scene)), large = below(50) ? 30 : scene;
    return {x, y, x + std::round(uniform(-2, large)), y + std::round(uniform(0, large))};
}

void test_kept_boxes() {
    for (int formula = Overlap::plain; formula <= Overlap::ioe; formula++) {
        for (float limit : {0.0f, 0.25f, 0.6f}) {
            const Overlap overlap = {Overlap::Formula(formula), false, bool(below(2)), float(formula < 2 && below(2))};
            KeptBoxes kept;
            kept.reset(overlap, limit, 1);
            std::vector<Box> list;
            bool same = true;
            for (int i = 0; i < 1500; i++) {
                const Box box = random_box(500);
                const bool free = std::none_of(list.begin(), list.end(), [&](auto& a) { return suppresses(overlap, a, box, limit); });
                if (free) list.push_back(box);
                same &= kept.offer(box) == free;
            }
            CHECK(same);
        }
    }
}

Head head_of(size_t array, Stored type, size_t rows, size_t columns, bool planes, Quantization quantization = {}) {
    return {array, type, 0, 1, rows, columns, 0, planes ? 1 : columns, planes ? rows : 1, quantization};
}

// The engine against the long way round: score everything, sort everything, and test every pair.
void test_engine(bool planes, bool sigmoid, size_t cap) {
    const size_t rows = 1 + below(700), columns = 1 + below(40);
    std::vector<Box> boxes(rows);
    std::vector<int8_t> scores(rows * columns);
    std::generate(boxes.begin(), boxes.end(), [] { return random_box(60); });
    std::generate(scores.begin(), scores.end(), [] { return int8_t(below(16) * below(16) - 128); });
    Plan plan;
    plan.rows = rows;
    plan.score_columns = plan.selection.offered = columns;
    plan.boxes.heads = plan.others = {head_of(0, Stored::float32, rows, 4, false)};
    plan.scores.heads = plan.classes = {head_of(1, Stored::int8, rows, columns, planes, {0.25f, 10})};
    plan.scoring.activation = sigmoid ? Scoring::sigmoid : Scoring::none;
    Selection& selection = plan.selection;
    selection.floors.assign(columns, selection.lowest_floor = 0.3f);
    for (uint32_t column = 0; column < columns; column++) selection.groups.push_back(column);
    selection.limit = 0.2f;
    selection.max_detections = cap;
    selection.class_first = below(2);
    const void* arrays[] = {boxes.data(), scores.data()};

    std::vector<Candidate> all, kept;
    for (uint32_t row = 0; row < rows; row++) {
        for (uint32_t column = 0; column < columns; column++) {
            const float raw = (scores[planes ? column * rows + row : row * columns + column] - 10) * 0.25f;
            if (const float score = sigmoid ? sigmoid32(raw) : raw; score >= 0.3f) all.push_back({score, row, column});
        }
    }
    std::sort(all.begin(), all.end(), [&](auto& a, auto& b) { return goes_before(a, b, selection.class_first); });
    for (const Candidate& next : all) {
        const auto beats = [&](auto& a) { return a.column == next.column && suppresses({}, boxes[a.row], boxes[next.row], 0.2f); };
        if (kept.size() < cap && std::none_of(kept.begin(), kept.end(), beats)) kept.push_back(next);
    }
    static Engine engine;
    const Detections& found = engine.run(plan, arrays, {});
    bool same = found.scores.size() == kept.size();
    for (size_t i = 0; same && i < kept.size(); i++) {
        same = found.scores[i] == kept[i].score && found.anchors[i] == kept[i].row && found.class_ids[i] == kept[i].column;
    }
    CHECK(same);
}

// (1 + e) * (1 + e) - (1 + 2e) is 0 if the product is rounded first, and e * e if the two are fused.
void test_nothing_is_fused() {
    const float e = 0x1p-13f, codes[] = {1 + e, 0, 0, 0};
    Plan plan;
    plan.boxes.heads = {head_of(0, Stored::float32, 1, 4, false)};
    plan.coder.formula = Coder::linear;
    plan.coder.references = {{-(1 + 2 * e), 0, 1 + e, 1}};
    plan.coder.factors = {{1, 1, 1, 1}};
    const void* arrays[] = {codes};
    std::vector<float> scratch;
    CHECK(decode_box(plan, arrays, 0, 0, scratch).x1 == 0);
}

void test_line() {
    std::string line;
    finish_line(line, {}, {{{0.1f, -2, 1e-7f, 3e9f}}, {0.5f}, {}, {0}, {7}}, {"\"class_id\":0"});
    CHECK(line == "{\"box\":[0.1,-2.0,0.0000001,3000000000.0],\"score\":0.5,\"class_id\":0,\"anchor\":7}]}\n");
}

void test_correlation(bool subtract) {
    Correlation shape = {37, 5, 19, 3, 11, {}, -2, -1, 3, 2, subtract, false};
    for (int32_t dy = -3; dy <= 3; dy += 3) {
        for (int32_t dx = -9; dx <= 9; dx += 3) shape.shifts.push_back({dy, dx});
    }
    std::vector<float> first(37 * 5 * 19), second(first.size()), out(shape.shifts.size() * 3 * 11);
    for (auto* map : {&first, &second}) std::generate(map->begin(), map->end(), [] { return uniform(-1, 1); });
    shape.run(first.data(), second.data(), out.data(), 2);
    const auto at = [](auto& map, int c, int y, int x) { return y < 0 || y >= 5 || x < 0 || x >= 19 ? 0 : map[(c * 5 + y) * 19 + x]; };
    double worst = 0;
    for (int i = 0; i < int(out.size()); i++) {
        double sum = 0;
        for (int j = 0; j < 37 * 9; j++) {
            const int y = i / 11 % 3 * 2 - 2 + j % 3, x = i % 11 * 2 - 1 + j / 3 % 3;
            const double a = at(first, j / 9, y, x), b = at(second, j / 9, y + shape.shifts[i / 33][0], x + shape.shifts[i / 33][1]);
            sum += subtract ? std::abs(a - b) : a * b;
        }
        worst = std::max(worst, std::abs(sum / (37 * 9) - out[i]));
    }
    CHECK(worst < 1e-6);
}

}  // namespace

// The argument is the instruction set that must be in use.
int main(int count, char** arguments) {
    std::printf("instruction set: %s\n", vector_kernels().name);
    if (count > 1) CHECK(std::string(arguments[1]) == vector_kernels().name);
    for (int type = 0; type < score_types; type++) {
        with_type(Stored(type), [&](auto item) { test_scans<decltype(item)>(Stored(type)); });
    }
    test_halves();
    test_kept_boxes();
    for (size_t i = 0; i < 48; i++) test_engine(i & 1, i & 2, i % 3 ? 1 + below(200) : no_limit);
    test_nothing_is_fused();
    test_line();
    test_correlation(false);
    test_correlation(true);
    std::printf("kernels: %d passed, %d failed\n", passed, failed);
    return failed > 0;
}
