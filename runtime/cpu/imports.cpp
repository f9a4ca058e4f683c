#include "runtime/cpu/imports.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/tensor/half.h"

namespace heddle {
namespace {

// A 16-bit float travels in the low bits of a vector register, where a float's bits would be.
float in_register(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits}); }

template <class Wide>
Wide extend_f16(float half) {
  return from_f16(static_cast<uint16_t>(std::bit_cast<uint32_t>(half)));
}

template <class Wide, uint16_t (*kNarrow)(double)>
float narrow(Wide value) {
  return in_register(kNarrow(value));
}

template <class T>
using Unary = T(T);
template <class T>
using Binary = T(T, T);
template <class T>
using Ternary = T(T, T, T);
template <class T>
using Scaling = T(T, int);
template <class T>
using TwoResults = void(T, T*, T*);

struct Import {
  template <class Function>
  Import(std::string_view name, Function* function) : name(name), address(reinterpret_cast<const void*>(function)) {}

  std::string_view name;
  const void* address;
};

// clang-format off
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define HEDDLE_MATH(Kind, name) {#name, static_cast<Kind<double>*>(::name)}, {#name "f", ::name##f}

const Import kImports[] = {
    {"memcpy", ::memcpy}, {"memmove", ::memmove}, {"memset", ::memset}, {"memcmp", ::memcmp}, {"bcmp", ::memcmp},

    {"__extendhfsf2", extend_f16<float>},     {"__extendhfdf2", extend_f16<double>},
    {"__truncsfhf2", narrow<float, to_f16>},  {"__truncdfhf2", narrow<double, to_f16>},
    {"__truncsfbf2", narrow<float, to_bf16>}, {"__truncdfbf2", narrow<double, to_bf16>},

    HEDDLE_MATH(Unary, exp),   HEDDLE_MATH(Unary, exp2),  HEDDLE_MATH(Unary, exp10), HEDDLE_MATH(Unary, expm1),
    HEDDLE_MATH(Unary, log),   HEDDLE_MATH(Unary, log2),  HEDDLE_MATH(Unary, log10), HEDDLE_MATH(Unary, log1p),
    HEDDLE_MATH(Unary, sin),   HEDDLE_MATH(Unary, cos),   HEDDLE_MATH(Unary, tan),   HEDDLE_MATH(TwoResults, sincos),
    HEDDLE_MATH(Unary, asin),  HEDDLE_MATH(Unary, acos),  HEDDLE_MATH(Unary, atan),  HEDDLE_MATH(Binary, atan2),
    HEDDLE_MATH(Unary, sinh),  HEDDLE_MATH(Unary, cosh),  HEDDLE_MATH(Unary, tanh),  HEDDLE_MATH(Unary, erf),
    HEDDLE_MATH(Unary, asinh), HEDDLE_MATH(Unary, acosh), HEDDLE_MATH(Unary, atanh), HEDDLE_MATH(Unary, erfc),
    HEDDLE_MATH(Unary, sqrt),  HEDDLE_MATH(Unary, cbrt),  HEDDLE_MATH(Binary, pow),  HEDDLE_MATH(Scaling, ldexp),
    HEDDLE_MATH(Binary, fmin), HEDDLE_MATH(Binary, fmax), HEDDLE_MATH(Binary, fmod), HEDDLE_MATH(Ternary, fma),
    HEDDLE_MATH(Unary, floor), HEDDLE_MATH(Unary, ceil),  HEDDLE_MATH(Unary, trunc), HEDDLE_MATH(Unary, round),
    HEDDLE_MATH(Unary, rint),  HEDDLE_MATH(Unary, nearbyint), HEDDLE_MATH(Unary, roundeven),
};
// clang-format on

#undef HEDDLE_MATH

}  // namespace

const void* find_import(std::string_view name) {
  const auto* found = std::ranges::find(kImports, name, &Import::name);
  return found == std::end(kImports) ? nullptr : found->address;
}

}  // namespace heddle
