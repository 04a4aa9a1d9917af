// Reads frames whose files differ from an earlier frame's only in their values.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace detcli {

// Returns the checksum of the ZIP format.
uint32_t crc32(const char* data, size_t size);

// All that is known of a file before it is read. readers/tensors/templates.py makes one.
struct FileTemplate {
    struct Known {
        size_t start;
        std::string bytes;
    };
    struct Checked {
        size_t start, size, crc_start;
    };
    size_t size;
    std::vector<Known> known;
    std::vector<Checked> checked;

    bool fits(const char* contents) const;
};

struct ArrayPlace {
    size_t file, start, size, alignment;
};

class FrameFiles {
public:
    FrameFiles(std::vector<FileTemplate> templates, std::vector<ArrayPlace> places);

    // Returns the frame's arrays, which last until the next call; null if a file does not fit its template.
    const void* const* read(const std::vector<std::string>& paths);

private:
    std::vector<FileTemplate> templates_;
    std::vector<ArrayPlace> places_;
    std::vector<std::vector<char>> contents_, aligned_;
    std::vector<const void*> arrays_;
};

}  // namespace detcli
