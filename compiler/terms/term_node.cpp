#include "compiler/terms/term_node.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <deque>
#include <limits>
#include <map>
#include <mutex>
#include <tuple>
#include <unordered_map>

#include "runtime/support/arithmetic.h"
#include "runtime/support/error.h"

namespace heddle {
namespace {

using Wide = __int128;

constexpr Range kUnknown = {std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max()};

// A Range cannot hold every u64, so we never claim to know one.
bool has_range(DType dtype) { return !is_float(dtype) && dtype != DType::U64; }

Range range_of(DType dtype) {
  return has_range(dtype) ? Range{Scalar::lowest(dtype).as_int(), Scalar::highest(dtype).as_int()} : kUnknown;
}

// The range that holds these values, or the dtype's own if they might wrap.
Range hull(DType dtype, std::initializer_list<Wide> values) {
  const Range all = range_of(dtype);
  const auto [low, high] = std::minmax(values);
  return low < all.low || high > all.high ? all : Range{static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

Range range_of_apply(const TermKey& key) {
  using enum ScalarOp;
  const ScalarOp op = key.op;
  const Range x = key.operands[op == Select ? 1 : 0].range(), y = key.operands.back().range();
  const Wide a = x.low, b = x.high, c = y.low, d = y.high;
  if (op == Add) return hull(key.dtype, {a + c, b + d});
  if (op == Sub) return hull(key.dtype, {a - d, b - c});
  if (op == Mul) return hull(key.dtype, {a * c, a * d, b * c, b * d});
  if (op == Neg) return hull(key.dtype, {-a, -b});
  if (op == Abs) return hull(key.dtype, {std::max({a, -b, Wide{0}}), std::max(b, -a)});
  if (op == Min) return hull(key.dtype, {std::min(a, c), std::min(b, d)});
  if (op == Max) return hull(key.dtype, {std::max(a, c), std::max(b, d)});
  if (op == Select) return hull(key.dtype, {a, b, c, d});
  if (op == FloorMod && c >= 0 && d > 0) return {0, y.high - 1};
  if (op == FloorDiv && c >= 0 && d > 0) {
    const int64_t least = std::max<int64_t>(y.low, 1), first = floor_div(x.low, least);
    return hull(key.dtype, {first, floor_div(x.low, y.high), floor_div(x.high, least), floor_div(x.high, y.high),
                            c == 0 ? 0 : first});
  }
  if ((op == Div || op == Rem) && std::ranges::any_of(key.operands, &Term::is_ranged)) {
    return hull(key.dtype, {std::min(a, -b), std::max(b, -a)});
  }
  if (op == And && (a >= 0 || c >= 0)) return {0, std::min(a >= 0 ? x.high : y.high, c >= 0 ? y.high : x.high)};
  if ((op == Or || op == Xor) && a >= 0 && c >= 0) {
    return hull(key.dtype, {0, (Wide{1} << std::bit_width(static_cast<uint64_t>(x.high | y.high))) - 1});
  }
  if (op == Shr && a >= 0) return {0, x.high};
  return range_of(key.dtype);
}

Range range_of(const TermKey& key) {
  if (!has_range(key.dtype)) return kUnknown;
  switch (key.kind) {
    case TermKind::Constant: return {key.value.as_int(), key.value.as_int()};
    case TermKind::Index:
    case TermKind::Checked: return {0, std::max<int64_t>(key.extent.high() - 1, 0)};
    case TermKind::Size: return key.size->range;
    case TermKind::Read:
    case TermKind::Local: return range_of(key.dtype);
    case TermKind::Cast: return hull(key.dtype, {key.operands[0].range().low, key.operands[0].range().high});
    case TermKind::Apply: return range_of_apply(key);
  }
  return kUnknown;
}

uint64_t hash_of(const TermKey& key) {
  uint64_t hash = static_cast<int>(key.kind) << 16 | static_cast<int>(key.dtype) << 8 | static_cast<int>(key.op);
  hash = hash_combine(hash_combine(hash_combine(hash, key.id), key.extent.hash()), key.value.bits());
  if (const SizeInfo* size = key.size) {
    for (const char letter : size->name) hash = hash_combine(hash, letter);
    hash = hash_combine(hash_combine(hash, size->range.low), size->range.high);
  }
  for (const Term operand : key.operands) hash = hash_combine(hash, operand.hash());
  return hash;
}

uint8_t bit(TermKind kind) { return 1 << static_cast<int>(kind); }

int64_t usual_of(const TermKey& key, Range range) {
  if (key.kind == TermKind::Size) return key.size->usual;
  if (key.kind == TermKind::Constant) return range.low;
  const auto has_one = [](Term term) { return has_range(term.dtype()); };
  if (key.operands.empty() || !has_range(key.dtype) || !std::ranges::all_of(key.operands, has_one)) return range.high;
  std::vector<Scalar> operands;
  for (const Term each : key.operands)
    operands.push_back(Scalar::from_int(std::bit_cast<const TermNode*>(each)->usual, each.dtype()));
  return (key.kind == TermKind::Apply ? evaluate(key.op, operands) : operands[0].to(key.dtype)).as_int();
}

struct Pool {
  std::mutex mutex;
  std::deque<TermNode> nodes;
  std::unordered_multimap<uint64_t, const TermNode*> by_hash;
};

}  // namespace

Term intern(TermKey key, std::optional<int64_t> high) {
  static Pool& pool = *new Pool;  // Never destroyed, so that exit needn't free each term.
  const uint64_t hash = hash_of(key);
  const std::scoped_lock lock(pool.mutex);
  for (auto [it, end] = pool.by_hash.equal_range(hash); it != end; ++it) {
    if (it->second->key == key) return Term(it->second);
  }
  TermNode node{.hash = hash, .range = range_of(key), .depth = 1, .kinds = bit(key.kind)};
  if (high) node.range.high = std::max(node.range.low, std::min(node.range.high, *high));
  node.is_ranged = key.size != nullptr || !key.extent.is_fixed();
  if (key.kind == TermKind::Checked && node.is_ranged) node.kinds |= bit(TermKind::Size);
  for (const Term operand : key.operands) {
    node.depth = std::max(node.depth, operand.depth() + 1);
    node.kinds |= std::bit_cast<const TermNode*>(operand)->kinds;
    node.is_ranged |= operand.is_ranged();
  }
  if (node.is_ranged || key.kind == TermKind::Constant) node.usual = usual_of(key, node.range);
  node.key = std::move(key);
  return Term(pool.by_hash.emplace(hash, &pool.nodes.emplace_back(std::move(node)))->second);
}

const SizeInfo* intern(SizeInfo info) {
  static std::mutex mutex;
  static auto& all = *new std::map<std::tuple<std::string, int, int64_t, int64_t, int64_t>, SizeInfo>;
  const std::scoped_lock lock(mutex);
  return &all.try_emplace({info.name, info.serial, info.range.low, info.range.high, info.usual}, info).first->second;
}

int next_serial() {
  static std::atomic<int> count;
  return ++count;
}

Scalar evaluate_sizes(Term term, const std::function<int64_t(Term)>& value_of) {
  std::unordered_map<Term, Scalar> values;
  for (const Term part : subterms(term)) {
    std::vector<Scalar> operands;
    for (const Term operand : part.operands()) operands.push_back(values.at(operand));
    values[part] = part.kind() == TermKind::Constant ? part.value()
                   : part.kind() == TermKind::Apply  ? evaluate(part.op(), operands)
                   : operands.empty()                ? Scalar::from_int(value_of(part))
                                                     : operands[0].to(part.dtype());
  }
  return values.at(term);
}

const TermKey& key_of(Term term) { return std::bit_cast<const TermNode*>(term)->key; }

TermKind Term::kind() const { return node_->key.kind; }
DType Term::dtype() const { return node_->key.dtype; }
ScalarOp Term::op() const { return node_->key.op; }
Scalar Term::value() const { return node_->key.value; }
int Term::id() const {
  HEDDLE_ASSERT(!node_->key.reads_value);
  return node_->key.id;
}
ValueId Term::value_id() const {
  HEDDLE_ASSERT(node_->key.reads_value);
  return ValueId{node_->key.id};
}
Dim Term::extent() const { return node_->key.extent; }
std::span<const Term> Term::operands() const { return node_->key.operands; }
Range Term::range() const { return node_->range; }
int Term::depth() const { return node_->depth; }
uint64_t Term::hash() const { return node_->hash; }
bool Term::has(TermKind kind) const { return (node_->kinds & bit(kind)) != 0; }
bool Term::is_ranged() const { return node_->is_ranged; }

std::optional<int64_t> Term::as_int() const {
  if (kind() != TermKind::Constant || is_float(dtype())) return std::nullopt;
  return value().as_int();
}

}  // namespace heddle
