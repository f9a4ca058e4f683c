// libFuzzer's way in. HEDDLE_FUZZ_TARGET names the target; scripts/fuzz sets it.
#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "runtime/support/error.h"
#include "tests/fuzz/targets.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace heddle::testing;
  static const FuzzTarget target = [] {
    const char* name = std::getenv("HEDDLE_FUZZ_TARGET");
    const auto found = std::ranges::find(fuzz_targets(), std::string_view(name ? name : ""), &FuzzTarget::name);
    if (found == fuzz_targets().end()) heddle::fail_input("HEDDLE_FUZZ_TARGET must name a folder of testdata/fuzz");
    return *found;
  }();
  target.accepts({.span = std::as_bytes(std::span(data, size))});
  return 0;
}
