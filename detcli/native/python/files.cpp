#include "files.h"

#include <fcntl.h>
#include <unistd.h>
#if defined(_WIN32)
#include <windows.h>
#endif

#include <algorithm>
#include <array>
#include <cstring>

namespace detcli {
namespace {

// `path` is what os.fsencode gives, which on Windows is UTF-8.
int open_to_read(const std::string& path) {
#if defined(_WIN32)
    wchar_t wide[MAX_PATH];
    return MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path.c_str(), -1, wide, MAX_PATH) ? _wopen(wide, O_RDONLY | O_BINARY) : -1;
#else
    return open(path.c_str(), O_RDONLY);
#endif
}

constexpr std::array<uint32_t, 256> crc_table = [] {
    std::array<uint32_t, 256> table = {};
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
        table[byte] = crc;
    }
    return table;
}();

uint32_t add_bytes(uint32_t crc, const void* data, size_t size) {
    for (size_t i = 0; i < size; i++) crc = crc >> 8 ^ crc_table[(crc ^ static_cast<const uint8_t*>(data)[i]) & 0xff];
    return crc;
}

}  // namespace

// A table alone would take longer than all the rest of a frame. But y^300 + y^155 + y^117 + y^89 + 1 is a multiple of
// the CRC's polynomial for y = x^64 (Russell, "Chorba", 2024). So a word of the data can be replaced by XORing it into
// the words 145, 183, 211 and 300 places on. Any processor does that in vectors, and only 300 words are left at the end.
uint32_t crc32(const char* data, size_t size) {
    constexpr size_t reach = 300, block = 2048;
    if (size < 16 * reach) return ~add_bytes(~0u, data, size);
    uint64_t window[reach + block] = {}, last[reach];  // the words that are being replaced, after those before them
    uint64_t* const words = window + reach;
    const auto carried = [&](size_t i) {
        uint64_t word;
        std::memcpy(&word, data + 8 * i, 8);
        return word ^ window[i] ^ window[i + reach - 211] ^ window[i + reach - 183] ^ window[i + reach - 145];
    };
    std::memset(window, 0xff, 4);  // only the first word reads this, which gives the CRC its starting value
    for (size_t left = size / 8 - reach; left;) {
        const size_t count = std::min(left, block);
        for (size_t i = 0; i < count; i++) words[i] = carried(i);
        std::copy_n(window + count, reach, window);
        data += 8 * count;
        left -= count;
    }
    std::fill_n(words, reach, 0);
    for (size_t i = 0; i < reach; i++) last[i] = carried(i);
    return ~add_bytes(add_bytes(0, last, sizeof last), data + sizeof last, size % 8);
}

bool FileTemplate::fits(const char* contents) const {
    for (const auto& [start, bytes] : known) {
        if (std::memcmp(contents + start, bytes.data(), bytes.size())) return false;
    }
    for (const Checked& part : checked) {
        uint32_t stated = 0;
        for (size_t i = 0; i < 4; i++) stated |= uint32_t(uint8_t(contents[part.crc_start + i])) << 8 * i;
        if (crc32(contents + part.start, part.size) != stated) return false;
    }
    return true;
}

FrameFiles::FrameFiles(std::vector<FileTemplate> templates, std::vector<ArrayPlace> places)
    : templates_(std::move(templates)), places_(std::move(places)), aligned_(places_.size()), arrays_(places_.size()) {
    for (const FileTemplate& file : templates_) contents_.emplace_back(file.size + 1);  // a byte more shows a longer file
}

const void* const* FrameFiles::read(const std::vector<std::string>& paths) {
    if (paths.size() != templates_.size()) return nullptr;
    for (size_t i = 0; i < paths.size(); i++) {
        const int file = open_to_read(paths[i]);
        if (file < 0) return nullptr;
        const auto length = ::read(file, contents_[i].data(), contents_[i].size());
        close(file);
        if (size_t(length) != templates_[i].size || !templates_[i].fits(contents_[i].data())) return nullptr;
    }
    for (size_t i = 0; i < places_.size(); i++) {
        const auto [file, start, size, alignment] = places_[i];
        const char* values = contents_[file].data() + start;
        if (start % alignment) aligned_[i].assign(values, values + size);  // an archive's members start anywhere
        arrays_[i] = start % alignment ? aligned_[i].data() : values;
    }
    return arrays_.data();
}

}  // namespace detcli
