#include "runtime/support/checksum.h"

#include <algorithm>

#include "runtime/support/mappings.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace heddle {

uint64_t checksum(std::span<const std::string_view> pieces, uint64_t seed) {
  XXH3_state_t state{};
  XXH3_64bits_reset_withSeed(&state, seed);
  for (const std::string_view piece : pieces) XXH3_64bits_update(&state, piece.data(), piece.size());
  return XXH3_64bits_digest(&state);
}

uint64_t checksum_of_file(const Bytes& bytes, uint64_t seed) {
  constexpr size_t kPieceBytes = 8 << 20;
  XXH3_state_t state{};
  XXH3_64bits_reset_withSeed(&state, seed);
  for (size_t start = 0; start < bytes.span.size(); start += kPieceBytes) {
    const Bytes piece = bytes.slice(start, std::min(kPieceBytes, bytes.span.size() - start));
    XXH3_64bits_update(&state, piece.span.data(), piece.span.size());
    release_pages(piece);
  }
  return XXH3_64bits_digest(&state);
}

}  // namespace heddle
