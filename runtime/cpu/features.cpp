#include "runtime/cpu/features.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <vector>

#include <cpuid.h>

namespace heddle {
namespace {

enum Register { kEax, kEbx, kEcx, kEdx };

// A word that CPUID returns.
struct Word {
  uint32_t leaf, subleaf;
  Register in;
};

constexpr Word kBasicC{1, 0, kEcx}, kBasicD{1, 0, kEdx}, kExtendedC{0x80000001, 0, kEcx};
constexpr Word kSevenB{7, 0, kEbx}, kSevenC{7, 0, kEcx}, kSevenD{7, 0, kEdx};
constexpr Word kSevenOneA{7, 1, kEax};

// The bits of XCR0 that say that the system saves these registers.
constexpr uint32_t kYmm = 0x06, kZmm = 0xE6;

struct Feature {
  std::string_view name;
  Word word;
  uint32_t bit;
  uint32_t saved_state = 0;
};

constexpr Feature kFeatures[] = {
    {"cmov", kBasicD, bit_CMOV},
    {"sse", kBasicD, bit_SSE},
    {"sse2", kBasicD, bit_SSE2},
    {"sse3", kBasicC, bit_SSE3},
    {"ssse3", kBasicC, bit_SSSE3},
    {"sse4.1", kBasicC, bit_SSE4_1},
    {"sse4.2", kBasicC, bit_SSE4_2},
    {"crc32", kBasicC, bit_SSE4_2},
    {"cx16", kBasicC, bit_CMPXCHG16B},
    {"movbe", kBasicC, bit_MOVBE},
    {"popcnt", kBasicC, bit_POPCNT},
    {"xsave", kBasicC, bit_XSAVE},
    {"sahf", kExtendedC, bit_LAHF_LM},
    {"lzcnt", kExtendedC, bit_LZCNT},
    {"prfchw", kExtendedC, bit_PRFCHW},
    {"bmi", kSevenB, bit_BMI},
    {"bmi2", kSevenB, bit_BMI2},
    {"adx", kSevenB, bit_ADX},
    {"gfni", kSevenC, bit_GFNI},
    {"avx", kBasicC, bit_AVX, kYmm},
    {"f16c", kBasicC, bit_F16C, kYmm},
    {"fma", kBasicC, bit_FMA, kYmm},
    {"avx2", kSevenB, bit_AVX2, kYmm},
    {"avxvnni", kSevenOneA, bit_AVXVNNI, kYmm},
    {"avx512f", kSevenB, bit_AVX512F, kZmm},
    {"avx512bw", kSevenB, bit_AVX512BW, kZmm},
    {"avx512cd", kSevenB, bit_AVX512CD, kZmm},
    {"avx512dq", kSevenB, bit_AVX512DQ, kZmm},
    {"avx512vl", kSevenB, bit_AVX512VL, kZmm},
    {"avx512ifma", kSevenB, bit_AVX512IFMA, kZmm},
    {"avx512vbmi", kSevenC, bit_AVX512VBMI, kZmm},
    {"avx512vbmi2", kSevenC, bit_AVX512VBMI2, kZmm},
    {"avx512vnni", kSevenC, bit_AVX512VNNI, kZmm},
    {"avx512bitalg", kSevenC, bit_AVX512BITALG, kZmm},
    {"avx512vpopcntdq", kSevenC, bit_AVX512VPOPCNTDQ, kZmm},
    {"avx512bf16", kSevenOneA, bit_AVX512BF16, kZmm},
    {"avx512fp16", kSevenD, bit_AVX512FP16, kZmm},
};

// Zeros for a leaf that the CPU lacks.
std::array<uint32_t, 4> cpuid(uint32_t leaf, uint32_t subleaf = 0) {
  std::array<uint32_t, 4> words{};
  __get_cpuid_count(leaf, subleaf, &words[kEax], &words[kEbx], &words[kEcx], &words[kEdx]);
  return words;
}

uint32_t read_saved_state() {
  if ((cpuid(1)[kEcx] & bit_OSXSAVE) == 0) return 0;
  uint32_t low = 0, high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

const std::vector<std::string>& detected_features() {
  static const std::vector<std::string> names = [] {
    const uint32_t saved = read_saved_state();
    std::vector<std::string> found;
    for (const auto& [name, word, bit, saved_state] : kFeatures) {
      if ((saved & saved_state) == saved_state && (cpuid(word.leaf, word.subleaf)[word.in] & bit) != 0) {
        found.emplace_back(name);
      }
    }
    return found;
  }();
  return names;
}

}  // namespace

bool cpu_has(std::string_view feature) { return std::ranges::count(detected_features(), feature) > 0; }

std::string cpu_name() {
  constexpr uint32_t kBrandLeaf = 0x80000002;
  const std::array words = {cpuid(kBrandLeaf), cpuid(kBrandLeaf + 1), cpuid(kBrandLeaf + 2)};
  const char* text = reinterpret_cast<const char*>(words.data());
  std::string name(text, strnlen(text, sizeof words));
  name.erase(name.find_last_not_of(' ') + 1).erase(0, name.find_first_not_of(' '));
  return name.empty() ? "x86-64" : name;
}

}  // namespace heddle
