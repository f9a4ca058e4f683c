#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace heddle {

struct Bytes;

// XXH3 of the pieces, joined. It runs at the speed of memory, and detects damage, not forgery.
uint64_t checksum(std::span<const std::string_view> pieces, uint64_t seed = 0);
inline uint64_t checksum(std::string_view bytes, uint64_t seed = 0) { return checksum({&bytes, 1}, seed); }
// The same for a mapped file, of which only a little is in the process's memory at a time.
uint64_t checksum_of_file(const Bytes& bytes, uint64_t seed);

}  // namespace heddle
