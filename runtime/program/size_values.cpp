#include "runtime/program/size_values.h"

#include <algorithm>
#include <utility>

#include "runtime/support/arithmetic.h"
#include "runtime/support/error.h"
#include "runtime/support/escape.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

using enum SizeFormula::Op;

int64_t negated(int64_t a) { return static_cast<int64_t>(-static_cast<uint64_t>(a)); }

int64_t divide(SizeFormula::Op op, int64_t a, int64_t b) {
  const bool is_remainder = op == Rem || op == FloorMod;
  if (b == 0 || b == -1) return b == 0 || is_remainder ? 0 : negated(a);
  if (is_remainder) return op == Rem ? a % b : floor_mod(a, b);
  return op == Div ? a / b : floor_div(a, b);
}

int64_t evaluate(const SizeFormula& formula, const int64_t* values, const int64_t* sizes) {
  const int64_t a = values[formula.operands[0]], b = values[formula.operands[1]];
  const auto x = static_cast<uint64_t>(a), y = static_cast<uint64_t>(b);
  switch (formula.op) {
    case Constant: return formula.value;
    case Size: return sizes[formula.value];
    case Neg: return negated(a);
    case Abs: return a < 0 ? negated(a) : a;
    case Not: return a == 0 ? 1 : 0;
    case Add: return static_cast<int64_t>(x + y);
    case Sub: return static_cast<int64_t>(x - y);
    case Mul: return static_cast<int64_t>(x * y);
    case Div:
    case Rem:
    case FloorDiv:
    case FloorMod: return divide(formula.op, a, b);
    case Min: return std::min(a, b);
    case Max: return std::max(a, b);
    case Eq: return a == b ? 1 : 0;
    case Ne: return a != b ? 1 : 0;
    case Lt: return a < b ? 1 : 0;
    case Le: return a <= b ? 1 : 0;
    case And: return a & b;
    case Or: return a | b;
    case Select: return a != 0 ? b : values[formula.operands[2]];
  }
  HEDDLE_UNREACHABLE();
}

}  // namespace

SizeValues::SizeValues(const Program& program) : program_(&program), values_(program.formulas.size()) {
  for (const NamedSize& size : program.sizes) sizes_.push_back(size.low);
  update();
}

void SizeValues::set(size_t index, int64_t value) { is_stale_ |= std::exchange(sizes_[index], value) != value; }

void SizeValues::update() {
  if (!std::exchange(is_stale_, false)) return;
  for (size_t i = 0; i < values_.size(); ++i)
    values_[i] = evaluate(program_->formulas[i], values_.data(), sizes_.data());
  ++version_;
}

void SizeValues::take(const SizeValues& other) {
  HEDDLE_ASSERT(!other.is_stale_);
  if (program_ == other.program_) {
    if (sizes_ == other.sizes_) return update();
    sizes_ = other.sizes_;
    values_ = other.values_;
    is_stale_ = false;
    ++version_;
    return;
  }
  const std::vector<NamedSize>& theirs = other.program_->sizes;
  for (size_t i = 0; i < sizes_.size(); ++i) {
    const auto source = std::ranges::find(theirs, program_->sizes[i].name, &NamedSize::name);
    if (source != theirs.end()) set(i, other.sizes_[source - theirs.begin()]);
  }
  update();
}

int64_t SizeValues::clamped_bytes_of(const Slice& slice) const {
  return std::clamp<int64_t>(value_or(slice.live, slice.bytes), 0, slice.bytes);
}

void SizeValues::find_type(const Port& port, TensorType& type) const {
  type = port.type;
  for (size_t axis = 0; axis < port.dims.size(); ++axis)
    type.shape[axis] = within(port.dims[axis].value, port.type.shape[axis]);
}

std::string SizeValues::where_clause(Live live) const {
  const std::vector<size_t> used = sizes_in(*program_, live);
  const auto show = [&](size_t i) { return fmt::format("{} is {}", printable(program_->sizes[i].name), sizes_[i]); };
  return used.empty() ? "" : ", where " + join(used, " and ", show);
}

void SizeValues::fail_outside(int64_t value, int64_t capacity) {
  fail_run("the program is invalid: these sizes give it a length of {}, where it has room for {}", value, capacity);
}

std::vector<size_t> sizes_in(const Program& program, Live live) {
  std::vector<size_t> sizes;
  std::vector<bool> seen(program.formulas.size());
  for (std::vector<int32_t> stack(live ? 1 : 0, live.formula); !stack.empty();) {
    const int32_t position = stack.back();
    stack.pop_back();
    if (seen[position]) continue;
    seen[position] = true;
    const SizeFormula& formula = program.formulas[position];
    if (formula.op == Size) sizes.push_back(formula.value);
    for (int i = formula.arity(); i-- > 0;) stack.push_back(formula.operands[i]);
  }
  return sizes;
}

}  // namespace heddle
