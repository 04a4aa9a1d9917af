#include "lines.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>

namespace detcli {
namespace {

#ifndef O_BINARY
constexpr int O_BINARY = 0;
#endif

void append(std::string& line, const float* values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        line += i ? ',' : '[';
        detcli::append(line, values[i]);
    }
    line += ']';
}

}  // namespace

void append(std::string& line, float value) {
    char text[64];
    char* end = std::to_chars(text, text + sizeof text, value, std::chars_format::fixed).ptr;
    line.append(text, end - text);
    if (std::find(text, end, '.') == end) line += ".0";
}

FrameFiles::FrameFiles(const std::vector<std::string>& headers, const std::vector<size_t>& array_bytes) : headers_(headers) {
    buffers_.reserve(headers.size());
    for (size_t i = 0; i < headers.size(); i++) {
        buffers_.emplace_back(headers[i].size() + array_bytes[i] + 1, '\0');  // one byte more shows a longer file
        arrays_.push_back(buffers_[i].data() + headers[i].size());
    }
}

Arrays FrameFiles::read(const std::vector<std::string>& paths) {
    if (paths.size() != buffers_.size()) return nullptr;
    for (size_t i = 0; i < paths.size(); i++) {
        std::string& buffer = buffers_[i];
        const int file = open(paths[i].c_str(), O_RDONLY | O_BINARY);
        if (file < 0) return nullptr;
        const auto length = ::read(file, buffer.data(), buffer.size());
        close(file);
        if (size_t(length) != buffer.size() - 1 || buffer.compare(0, headers_[i].size(), headers_[i])) return nullptr;
    }
    return arrays_.data();
}

void finish_line(std::string& line, const Plan& plan, const Detections& found, const std::vector<std::string>& classes) {
    const Coder& coder = plan.coder;
    for (size_t i = 0; i < found.scores.size(); i++) {
        line += i ? ",{\"box\":" : "{\"box\":";
        append(line, bits_as<Four>(found.boxes[i]).data(), 4);
        line += ",\"score\":";
        append(line, found.scores[i]);
        line += ',';
        line += classes.at(found.class_ids[i] - plan.scoring.class_offset);
        line += ",\"anchor\":";
        line += std::to_string(found.anchors[i]);
        for (size_t point = 0; point < coder.points; point++) {
            line += point ? "," : ",\"keypoints\":[";
            append(line, &found.keypoints[(i * coder.points + point) * coder.point_values], coder.point_values);
        }
        line += coder.points ? "]}" : "}";
    }
    line += "]}\n";
}

}  // namespace detcli
