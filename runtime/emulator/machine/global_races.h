// Races in global memory between the clusters of one launch; without clusters, a block is one. Each piece of an
// allocation has a claim, which says who has touched it. Claims of earlier launches have lower numbers, so none is ever
// cleared.
#pragma once

#include <cstdint>
#include <optional>

namespace heddle::emulator {

class GlobalRaces {
 public:
  static constexpr uint32_t kMaxClusters = (1U << 29) - 1;  // That are told apart.

  struct Conflict {
    uint64_t cluster;
    bool wrote;
  };

  // Every write covers whole pieces of `grain` bytes, a power of two, or leaves the pieces at its ends unclaimed.
  void reset(uint32_t first_claimant, uint64_t cluster, int grain);
  // After an atomic or volatile read, the cluster may have waited for any other, so it has no more conflicts.
  void synchronise() { is_synchronised_ = true; }

  std::optional<Conflict> read(uint32_t* claims, uint64_t position, uint64_t bytes) const;
  // A write is checked before its bytes land, and claimed after. So a cluster on another thread that finds the claim
  // also finds the bytes, and can tell whether it would only write the same.
  std::optional<Conflict> check_write(uint32_t* claims, uint64_t position, uint64_t bytes) const;
  void claim_write(uint32_t* claims, uint64_t position, uint64_t bytes) const;

 private:
  bool is_stale(uint32_t claim) const { return claim < first_; }
  Conflict conflict_with(uint32_t claim) const;

  uint32_t first_ = 0, own_ = 0;  // Claims with no flags.
  int shift_ = 0;
  bool is_synchronised_ = false;
};

}  // namespace heddle::emulator
