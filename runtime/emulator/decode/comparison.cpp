// Comparing and selecting.

#include "runtime/emulator/decode/formats.h"
#include "runtime/emulator/decode/opcodes.h"

namespace heddle::emulator {
namespace {

constexpr std::string_view kComparedTypes = "b16 b32 b64 u16 u32 u64 s16 s32 s64 f16 f16x2 bf16 bf16x2 f32 f64";

// A comparison is the set of outcomes for which it holds.
enum Outcome : uint32_t { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

constexpr std::pair<std::string_view, uint32_t> kComparisons[] = {
    {"eq", Equal},
    {"ne", Less | Greater},
    {"lt lo", Less},
    {"le ls", Less | Equal},
    {"gt hi", Greater},
    {"ge hs", Greater | Equal},
    {"equ", Equal | Unordered},
    {"neu", Less | Greater | Unordered},
    {"ltu", Less | Unordered},
    {"leu", Less | Equal | Unordered},
    {"gtu", Greater | Unordered},
    {"geu", Greater | Equal | Unordered},
    {"num", Less | Equal | Greater},
    {"nan", Unordered},
};

uint32_t take_comparison(Decoder& d) {
  for (const auto& [names, outcomes] : kComparisons) {
    if (!d.take_any(names).empty()) return outcomes;
  }
  d.lacks();
}

// The set is passed in the bits of a T.
constexpr auto kCompare = []<class T>(T a, T b, T outcomes) {
  const Stored<T> outcome = a < b ? Less : a == b ? Equal : a > b ? Greater : Unordered;
  return (outcome & std::bit_cast<Stored<T>>(outcomes)) != 0;
};

// Compares operands 1 and 2, giving a predicate for each element.
std::vector<Value> compare(Decoder& d, const Type& type) {
  const uint32_t outcomes = take_comparison(d);
  if (!type.is_float()) {
    return {d.map_integer(type, kCompare, d.extend(d.read(1, type), type), d.extend(d.read(2, type), type), outcomes)};
  }
  const bool flushes = d.take("ftz");
  std::vector<Value> results = read_elements(d, 1, type, flushes);
  const std::vector<Value> others = read_elements(d, 2, type, flushes);
  for (size_t i = 0; i < results.size(); ++i) results[i] = d.map_float(kCompare, results[i], others[i], outcomes);
  return results;
}

// Applies .and, .or or .xor with operand 3.
void combine(Decoder& d, std::vector<Value>& predicates) {
  const std::string_view logic = d.take_any("and or xor");
  if (logic.empty()) return;
  const Value other = d.read(3, "pred");
  for (Value& p : predicates) {
    p = logic == "and"  ? d.map_bits(std::bit_and<>(), p, other)
        : logic == "or" ? d.map_bits(std::bit_or<>(), p, other)
                        : d.map_bits(std::bit_xor<>(), p, other);
  }
}

// The second result is the upper half's for a packed type, and otherwise the opposite comparison's.
void decode_setp(Decoder& d) {
  std::vector<Value> results = compare(d, d.take_type(kComparedTypes));
  const auto [first, second] = d.pair(0);
  if (second != nullptr && results.size() == 1) results.push_back(d.negate(results[0]));
  combine(d, results);
  d.write(*first, "pred", results[0]);
  if (second != nullptr) d.write(*second, "pred", results[1]);
}

// True is 1.0 in a float, and all ones in an integer.
void decode_set(Decoder& d) {
  const Type& result_type = d.take_type("u16 s16 u32 s32 f16 f16x2 bf16 bf16x2 f32");
  const Type& type = d.take_type(kComparedTypes);
  if (type.packed ? result_type.bits != 32 || result_type.name == "f32" : result_type.packed) d.lacks();
  std::vector<Value> results = compare(d, type);
  combine(d, results);
  const Value truth = result_type.is_float()
                          ? from_working(d, d.constant(std::bit_cast<uint32_t>(1.0F)), result_type.element())
                          : d.constant(UINT32_MAX);
  for (Value& result : results) result = d.select(result, truth, d.constant(0));
  d.write(0, result_type, d.join(results, 16));
}

void decode_selp(Decoder& d) {
  const Type& type = d.take_type(kScalarTypes);
  d.write(0, type, d.select(d.read(3, "pred"), d.read(1, type), d.read(2, type)));
}

void decode_slct(Decoder& d) {
  const Type& type = d.take_type(kScalarTypes);
  const Type& tested = d.take_type("s32 f32");
  const Value holds = tested.is_float()
                          ? d.map_float(kCompare, read_elements(d, 3, tested, d.take("ftz"))[0], 0, Greater | Equal)
                          : d.map_integer(tested, kCompare, d.read(3, tested), 0, Greater | Equal);
  d.write(0, type, d.select(holds, d.read(1, type), d.read(2, type)));
}

constexpr Opcode kComparisonOpcodes[] = {
    {"setp", decode_setp}, {"set", decode_set}, {"selp", decode_selp}, {"slct", decode_slct}};

}  // namespace

std::span<const Opcode> comparison_opcodes() { return kComparisonOpcodes; }

}  // namespace heddle::emulator
