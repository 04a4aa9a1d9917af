// The inner loops against plain ones, with no Python, so that they can run under an emulator and under sanitizers.
// tests/embed does that for the whole engine.
// Buffers are exactly as long as their data, which lets AddressSanitizer see a vector that reads past the end.
#include <algorithm>
#include <cstdio>
#include <random>

#include "engine/engine.h"
#include "python/correlation.h"
#include "python/lines.h"
#include "python/run_lengths.h"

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
void test_scans() {
    for (size_t rows : {1, 3, 8, 33, 67, 4100}) {
        for (size_t columns : {1, 2, 4, 7, 8, 15, 16, 17, 32, 33, 91, 200}) {
            if (rows * columns > 40000) continue;
            std::vector<T> data(rows * columns);
            std::generate(data.begin(), data.end(), random_value<T>);
            std::vector<Lane<T>> by_row(rows, std::numeric_limits<Lane<T>>::lowest()), by_plane = by_row, found(rows);
            for (size_t i = 0; i < data.size(); i++) {
                by_row[i / columns] = std::max(by_row[i / columns], to_lane(data[i]));
                by_plane[i % rows] = std::max(by_plane[i % rows], to_lane(data[i]));
            }
            CHECK(max_of_rows(data.data(), rows, columns, 0, columns, found.data()) && found == by_row);
            CHECK(max_of_planes(data.data(), rows, rows, columns, found.data()) && found == by_plane);

            const Lane<T> floor = to_lane(data[below(data.size())]);
            std::vector<uint32_t> expected, indices;
            for (uint32_t i = 0; i < data.size(); i++) {
                if (to_lane(data[i]) >= floor) expected.push_back(i);
            }
            each_reaching(data.data(), uint32_t(data.size()), 1, floor, [&](uint32_t i) { return indices.push_back(i), true; });
            CHECK(indices == expected);

            if constexpr (is_float<T>) {
                CHECK(all_finite(data.data(), rows, columns, columns));
                T& spoilt = data[below(data.size())];
                if constexpr (std::is_same_v<T, Half>) spoilt = {uint16_t(below(2) ? 0x7e00 : 0xfc00)};
                else spoilt = below(2) ? NAN : -infinity;
                CHECK(!all_finite(data.data(), rows, columns, columns));
                CHECK(!max_of_rows(data.data(), rows, columns, 0, columns, found.data()));
                const size_t lead = below(columns);
                CHECK(!max_of_rows(data.data() + lead, rows, columns, lead, columns - lead, found.data()));
                CHECK(!max_of_planes(data.data(), rows, rows, columns, found.data()));
            }
        }
    }
}

void test_halves() {
    CHECK(to_lane(Half{0x3c00}) == 1 && to_lane(Half{0xc100}) == -2.5f && to_lane(Half{0x7bff}) == 65504);
    CHECK(to_lane(Half{0x0001}) == 0x1p-24f && to_lane(Half{0x7c00}) == infinity && std::isnan(to_lane(Half{0x7e00})));
}

Box random_box(float scene) {
    const float x = std::round(uniform(0, scene)), y = std::round(uniform(0, scene)), large = below(50) ? 30 : scene;
    return {x, y, x + std::round(uniform(-2, large)), y + std::round(uniform(0, large))};
}

// The index must offer every box that overlaps by more than the limit: with grids, and when their room runs out.
void test_index(Measure measure, float limit, size_t grid_words) {
    constexpr uint32_t count = 700;
    Plan plan = {};
    const bool at_most_iou = measure == Measure::plain || measure == Measure::diou;
    plan.overlap = {measure, false, false, false, at_most_iou, float(measure <= Measure::touching && below(2)), 0, 1};
    plan.workspace.list_words = 1 + (count / 8 + 1) * sizeof(Block) / 4;
    plan.workspace.pool = {0, plan.workspace.list_words + grid_words};
    std::vector<uint32_t> pool(plan.workspace.pool.count);
    Index index({plan, nullptr, pool.data()});
    Members group = {};
    std::vector<Box> boxes;
    bool complete = true;
    for (uint32_t id = 0; id < count; id++) {
        const Box box = random_box(400), reach = reach_of(plan.overlap, box);
        const uint32_t since = below(2) ? 0 : uint32_t(below(id + 1));
        std::vector<bool> offered(id);
        index.any_near(group, reach, limit, since, [&](uint32_t other, const Box&) { return offered[other] = true, false; });
        for (uint32_t other = 0; other < id; other++) {
            complete &= other < since ? !offered[other] : offered[other] || overlap_of(plan.overlap, boxes[other], box) <= limit;
        }
        boxes.push_back(box);
        index.add(group, reach, id);
    }
    CHECK(complete);
    CHECK(bool(group.grid) == (grid_words > 10'000));
}

// A 3 x 4 image whose columns are 0000, 0111 and 1100: runs of 5, 5 and 2.
void test_run_lengths() {
    const uint8_t pixels[] = {0, 1, 1, 1, 1, 0, 1, 0};
    CHECK(run_length_text({1, 0, 3, 4}, pixels, 3, 4) == "552");
}

void test_line() {
    std::string line;
    Found found;
    found.boxes = {{0.1f, -2, 1e-7f, 3e9f}};
    found.scores = {0.5f};
    found.class_ids = {0};
    found.anchors = {7};
    finish_line(line, {}, found, nullptr, {"\"class_id\":0"});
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
    std::printf("instruction set: %s\n", kernels().name);
    if (count > 1) CHECK(std::string(arguments[1]) == kernels().name);
    [](auto... items) { (test_scans<decltype(items)>(), ...); }(float(), Half(), double(), uint8_t(), int8_t(), uint16_t(), int16_t(),
                                                                int32_t());
    test_halves();
    for (int measure = 0; measure <= int(Measure::ioe); measure++) {
        for (float limit : {0.0f, 0.25f, 0.6f}) test_index(Measure(measure), limit, below(3) ? 200'000 : 3000);
    }
    test_run_lengths();
    test_line();
    test_correlation(false);
    test_correlation(true);
    std::printf("kernels: %d passed, %d failed\n", passed, failed);
    return failed > 0;
}
