#include <filesystem>

#include <doctest/doctest.h>

#include "tests/fuzz/targets.h"
#include "tests/support/paths.h"

namespace heddle::testing {

TEST_CASE("each fuzz target accepts its good seeds, refuses its bad ones, and survives their truncation") {
  constexpr size_t kCuts = 32;
  for (const FuzzTarget& target : fuzz_targets()) {
    int count = 0;
    for (const auto& seed : std::filesystem::directory_iterator(source_path("testdata/fuzz/") += target.name)) {
      INFO(seed.path().string());
      const Bytes bytes = read_file(seed.path());
      CHECK(target.accepts(bytes) != seed.path().filename().string().starts_with("bad-"));
      for (size_t cut = 0; cut < kCuts; ++cut) {
        CHECK_NOTHROW(target.accepts(bytes.slice(0, bytes.span.size() * cut / kCuts)));
      }
      ++count;
    }
    CHECK(count > 0);
  }
}

}  // namespace heddle::testing
