#include "compiler/ir/target.h"

#include <algorithm>
#include <array>

#include "runtime/cpu/features.h"
#include "runtime/program/program.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

constexpr std::array<std::string_view, 4> kPrecisionNames = {"f32", "tf32", "f16", "bf16"};

std::vector<std::string> with(std::vector<std::string> features, std::initializer_list<const char*> more) {
  features.insert(features.end(), more.begin(), more.end());
  return features;
}

}  // namespace

// The last needs nothing beyond x86-64.
const std::vector<CpuLevel>& cpu_levels() {
  static const std::vector<std::string> avx2 = {"avx2", "fma", "f16c"};
  static const std::vector<std::string> avx512 = with(avx2, {"avx512f", "avx512bw", "avx512dq", "avx512vl"});
  static const std::vector<CpuLevel> levels = {
      {"cpu:avx512bf16", 64, 32, 16, true, true, true, true, with(avx512, {"avx512vnni", "avx512bf16"})},
      {"cpu:avx512vnni", 64, 32, 16, true, true, true, false, with(avx512, {"avx512vnni"})},
      {"cpu:avx512", 64, 32, 16, true, true, false, false, avx512},
      {"cpu:avxvnni", 32, 16, 8, true, true, true, false, with(avx2, {"avxvnni"})},
      {"cpu:avx2", 32, 16, 8, true, true, false, false, avx2},
      {"cpu:sse2", 16, 16, 4, false, false, false, false, {}},
  };
  return levels;
}

std::string_view name_of(Precision precision) { return kPrecisionNames[static_cast<size_t>(precision)]; }

Precision parse_precision(std::string_view name) {
  const auto found = std::ranges::find(kPrecisionNames, name);
  if (found == kPrecisionNames.end())
    fail_input("expected the precision f32, tf32, f16 or bf16, found {}", quote(name));
  return static_cast<Precision>(found - kPrecisionNames.begin());
}

DType dtype_of(Precision precision) {
  return precision == Precision::F16 ? DType::F16 : precision == Precision::Bf16 ? DType::BF16 : DType::F32;
}

Precision exact_precision(DType half) { return half == DType::F16 ? Precision::F16 : Precision::Bf16; }

Target parse_target(std::string_view name) {
  if (name.starts_with("sm_")) return {.name = std::string(name), .gpu = &architecture_named(name)};
  for (const CpuLevel& level : cpu_levels()) {
    if (name == level.name || (name == kCpuTarget && std::ranges::all_of(level.features, cpu_has))) {
      return {.name = std::string(kCpuTarget), .cpu = level, .vector_bytes = level.vector_bytes};
    }
  }
  fail_input("unknown target {}; expected sm_75 or later, cpu, or one of {}", quote(name),
             join(cpu_levels(), ", ", [](const CpuLevel& level) { return std::string(level.name); }));
}

}  // namespace heddle
