#include "compiler/frontend/size_names.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "compiler/terms/linear.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

// An open name's range reaches this far, or twice the sum of the others' if that is more.
constexpr int64_t kLeastWidest = 1 << 16;

[[noreturn]] void fail_open(const std::string& name, const InputSpec& input) {
  fail_input(input.location,
             "the dim {0} of input {1} has no value; give it one with --dim {2}=N, or a range with --dim {2}=LOW..HIGH",
             quote(name), quote(input.name), name);
}

bool uses(Term term, Dim size) { return std::ranges::count(sizes_in(term), Term(size)) > 0; }

Term without_narrowing(Term atom) {
  return atom.kind() == TermKind::Size && !atom.operands().empty() ? atom.operand(0) : atom;
}

// The requirements that two lengths are equal.
Terms equations_of(const Graph& graph) {
  Terms equations;
  for (const Requirement& requirement : graph.requirements()) {
    for (const Term part : conjuncts_of(requirement.condition)) {
      if (part.is(ScalarOp::Eq) && std::ranges::all_of(part.operands(), is_bounded)) equations.push_back(part);
    }
  }
  return equations;
}

}  // namespace

SizeNames::SizeNames(std::map<std::string, SizeRange> ranges) : ranges_(std::move(ranges)) {
  for (const auto& [name, range] : ranges_) widest_ = std::min(widest_ + 2 * range.high, kMaxElements);
  widest_ = std::max(widest_, kLeastWidest);
}

Dim SizeNames::add(const std::string& text, SizeRange range, const InputSpec* open) {
  const auto found = std::ranges::find(names_, text, &Name::text);
  if (found == names_.end()) return names_.emplace_back(Name{text, Dim::named(text, range), {}, open}).size;
  // The arithmetic may be negative at sizes that require_ranges refuses.
  const Dim dim = found->meaning.value_or(found->size);
  return dim.low() < 0 ? dim.narrowed({0, dim.high(), std::max<int64_t>(dim.usual(), 0)}) : dim;
}

Dim SizeNames::ranged(const std::string& name) { return add(name, ranges_.at(name), nullptr); }

Dim SizeNames::open(const std::string& name, const InputSpec& input) {
  if (ranges_.empty()) fail_open(name, input);
  return add(name, {1, widest_}, &input);
}

void SizeNames::require_ranges(Builder& builder) const {
  for (const Name& name : names_) {
    if (!name.meaning) continue;
    const Dim dim = *name.meaning;
    const auto message = [&](const std::string& limit) {
      return fmt::format("the dim {} is {}, which must be {}", quote(name.text), dim, limit);
    };
    if (const auto stated = ranges_.find(name.text); stated != ranges_.end()) {
      const SizeRange& range = stated->second;
      builder.require(le(range.low, dim) & le(dim, range.high),
                      [&] { return message(fmt::format("in its range {}..{}", range.low, range.high)); });
    } else {
      builder.require(le(0, dim), [&] { return message("at least 0"); });
    }
  }
}

bool SizeNames::learn(const Graph& graph) {
  if (names_.empty()) return false;
  const Terms equations = equations_of(graph);
  bool is_changed = false;
  // Open names come first, so that none with a range is given up for one of them.
  for (bool is_moving = true; std::exchange(is_moving, false);) {
    for (const Term equation : equations) is_moving |= solve(with_meanings(equation), true);
    for (const Term equation : equations) is_moving = is_moving || satisfy(with_meanings(equation));
    is_changed |= is_moving;
  }
  for (const Term equation : equations) is_changed |= solve(with_meanings(equation), false);
  return is_changed || make_room(graph);
}

void SizeNames::refuse_open() const {
  for (const Name& name : names_) {
    if (name.open) fail_open(name.text, *name.open);
  }
}

Term SizeNames::with_meanings(Term term) const {
  return replace_sizes(term, [&](Term size) {
    const auto name = std::ranges::find(names_, Dim(size), &Name::size);
    return name == names_.end() ? Dim(size) : name->meaning.value_or(name->size);
  });
}

bool SizeNames::may_mean(const Name& name, Term value) const {
  if (!is_bounded(value) || value.range().high < 0) return false;
  return std::ranges::all_of(sizes_in(value), [&](Term size) {
    const auto other = std::ranges::find(names_, Dim(size), &Name::size);
    return other != names_.end() && !other->open && other->text != name.text;
  });
}

// A name with a range is solved for only where the other side is a sum, so `total` is, and `past` is not. Of two names
// that must be equal, the earlier stays.
bool SizeNames::solve(Term equation, bool for_open) {
  if (!equation.is(ScalarOp::Eq)) return false;
  const Term difference = equation.operand(0) - equation.operand(1);
  const Linear form = to_linear(difference);
  std::optional<std::pair<Name*, Dim>> best;
  for (Name& name : names_) {
    if (name.meaning || (name.open != nullptr) != for_open) continue;
    for (const auto& [atom, coefficient] : form.parts) {
      if (without_narrowing(atom) != Term(name.size) || (coefficient != 1 && coefficient != -1)) continue;
      const Term value = atom - difference * coefficient;
      if (!may_mean(name, value)) continue;
      const Linear sum = to_linear(value);
      const auto adds = [](const Linear::Part& part) { return part.coefficient > 0; };
      if (!for_open && (sum.parts.empty() || !std::ranges::all_of(sum.parts, adds))) continue;
      // total == past + 1 gives `total` a meaning, whichever comes first.
      if (!best || sum.constant >= 0) best = {&name, Dim(value)};
    }
  }
  if (best) settle(*best->first, best->second);
  return best.has_value();
}

// Tries each part of the equation as an open name's meaning, the largest first.
bool SizeNames::satisfy(Term equation) {
  const Terms parts = subterms(equation);
  for (Name& name : names_) {
    if (!name.open || !uses(equation, name.size)) continue;
    for (const Term part : std::views::reverse(parts)) {
      if (!may_mean(name, part)) continue;
      const auto meant = [&](Term size) { return Dim(size == Term(name.size) ? part : size); };
      // A mask that is only cut to a number may well be longer.
      if (!part.is_ranged() || !is_certain(replace_sizes(equation, meant))) continue;
      settle(name, Dim(part));
      return true;
    }
  }
  return false;
}

bool SizeNames::make_room(const Graph& graph) {
  Terms of_data;
  for (const Value* input : graph.inputs()) {
    if (is_float(input->dtype())) add_sizes(of_data, input->shape());
  }
  Dim longest = 0;
  for (const Output& output : graph.outputs()) {
    add_sizes(of_data, output.value->shape());
    for (const Dim dim : output.value->shape()) {
      const bool is_sum = Term(dim).is(ScalarOp::Add) && std::ranges::none_of(sizes_in(dim), is_measured);
      if (is_sum && dim.high() > longest.high()) longest = dim;
    }
  }
  const auto is_no_mask = [&](const Name& name) {
    return name.open && std::ranges::count(of_data, Term(name.size)) > 0;
  };
  if (longest.high() < 1 || std::ranges::any_of(names_, is_no_mask)) return false;
  bool is_changed = false;
  for (Name& name : names_) {
    if (!name.open) continue;
    name = {name.text, Dim::named(name.text, {0, longest.high(), std::max<int64_t>(longest.usual(), 0)})};
    is_changed = true;
  }
  return is_changed;
}

void SizeNames::settle(Name& name, Dim meaning) {
  name.meaning = meaning;
  name.open = nullptr;
  for (Name& other : names_) {
    if (other.meaning) other.meaning = Dim(with_meanings(*other.meaning));
  }
}

}  // namespace heddle
