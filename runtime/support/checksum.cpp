#include "runtime/support/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace heddle {

uint64_t checksum(std::span<const std::string_view> pieces, uint64_t seed) {
  XXH3_state_t state{};
  XXH3_64bits_reset_withSeed(&state, seed);
  for (const std::string_view piece : pieces) XXH3_64bits_update(&state, piece.data(), piece.size());
  return XXH3_64bits_digest(&state);
}

}  // namespace heddle
