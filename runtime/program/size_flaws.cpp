#include "runtime/program/size_flaws.h"

#include <algorithm>
#include <variant>

#include "runtime/program/inspect.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

bool is_below(int64_t index, size_t count) { return index >= 0 && static_cast<size_t>(index) < count; }

// Each of these says whether all that something names is there.
class Names {
 public:
  explicit Names(const Program& program) : program_(program) {}

  bool is_formula(Live live) const { return is_below(live.formula, program_.formulas.size()); }
  bool operator()(Live live) const { return !live || is_formula(live); }
  bool all(const auto& items) const { return std::ranges::all_of(items, *this); }

  bool operator()(const Argument::Address& address) const {
    const auto& [extents, strides, offset] = address.live_map;
    if (extents.empty()) return strides.empty() && !offset;
    return address.map && extents.size() == address.map->axes.size() && strides.size() == extents.size() &&
           all(extents) && all(strides) && (*this)(offset);
  }
  bool operator()(const Argument::Number& number) const { return is_formula(number.value); }
  bool operator()(const Argument& argument) const { return all(argument.addresses) && all(argument.numbers); }
  bool operator()(const Launch::Table& table) const {
    const auto is_fixed = [](const Argument::Address& address) { return address.live_map.extents.empty(); };
    return table.contents.numbers.empty() && std::ranges::all_of(table.contents.addresses, is_fixed);
  }
  bool operator()(const Launch& launch) const {
    return (*this)(launch.condition) && all(launch.live.grid) && all(launch.live.block) &&
           (*this)(launch.live.shared_bytes) && all(launch.arguments) && all(launch.tables);
  }
  bool operator()(const HostCall::Operand& tensor) const {
    return tensor.dims.empty() || (tensor.dims.size() == tensor.type.shape.size() && all(tensor.dims));
  }
  bool operator()(const HostCall& call) const { return all(call.tensors); }
  bool operator()(const Loop& loop) const { return loop.count == -1 || is_measured(loop.count); }
  bool operator()(const ReadSize& read) const { return is_measured(read.size); }
  bool operator()(const SetSize& set) const { return is_measured(set.size) && is_formula(set.value); }
  bool operator()(const SizeRequirement& requirement) const { return is_formula(requirement.condition); }
  bool operator()(const Transfer& transfer) const {
    return !transfer.is_constant || (!transfer.from.live && !transfer.to.live);
  }
  bool operator()(const Copy& /*copy*/) const { return true; }
  bool operator()(const Branch& /*branch*/) const { return true; }
  bool operator()(const Await& /*await*/) const { return true; }

  bool operator()(const Port& port) const {
    if (!port.is_fixed() && port.dims.size() != port.type.shape.size()) return false;
    for (size_t axis = 0; axis < port.dims.size(); ++axis) {
      if (!(*this)(port.dims[axis].value) || port.low(axis) < 0 || port.low(axis) > port.type.shape[axis]) return false;
    }
    return true;
  }

 private:
  bool is_measured(int32_t size) const {
    return is_below(size, program_.sizes.size()) && program_.sizes[size].is_measured;
  }

  const Program& program_;
};

bool is_sound(const Program& program, const SizeFormula& formula, size_t position) {
  for (int i = 0; i < std::ssize(formula.operands); ++i) {
    if (i < formula.arity() ? !is_below(formula.operands[i], position) : formula.operands[i] != 0) return false;
  }
  return formula.op != SizeFormula::Op::Size || is_below(formula.value, program.sizes.size());
}

bool is_sound(const Program& program, const Growth& growth) {
  if (!is_below(growth.input, program.inputs.size()) || !is_below(growth.output, program.outputs.size())) return false;
  if (growth_of(program, Storage::Input, growth.input) != &growth ||
      growth_of(program, Storage::Output, growth.output) != &growth) {
    return false;
  }
  TensorType input = program.inputs[growth.input].type, output = program.outputs[growth.output].type;
  for (TensorType* type : {&input, &output}) {
    if (!is_below(growth.axis, type->shape.size()) || type->shape[growth.axis] > growth.capacity) return false;
    type->shape[growth.axis] = 1;
  }
  int64_t others = 1;
  for (const int64_t dim : input.shape) others *= std::max<int64_t>(dim, 1);
  return input == output && growth.capacity <= kMaxElements / others;
}

}  // namespace

Flaw find_flaw_in_sizes(const Program& program) {
  for (const NamedSize& size : program.sizes) {
    if (size.low >= 0 && size.low <= size.usual && size.usual <= size.high) continue;
    return fmt::format("the size {} has no sound range", quote(size.name));
  }
  for (size_t i = 0; i < program.formulas.size(); ++i) {
    if (!is_sound(program, program.formulas[i], i)) return fmt::format("formula {} is malformed", i);
  }
  const Names names(program);
  if (!names.all(program.inputs) || !names.all(program.outputs)) return "a port's dims are malformed";
  if (!names.all(program.requirements)) return "a requirement has no condition";
  if (!std::ranges::all_of(program.size_block, [&](Live live) { return names.is_formula(live); }))
    return "the block of sizes is malformed";
  for (size_t i = 0; i < program.growths.size(); ++i) {
    if (!is_sound(program, program.growths[i])) return fmt::format("growth {} is malformed", i);
  }
  return std::nullopt;
}

Flaw find_flaw_in_formulas(const Program& program, const Instruction& instruction) {
  const Names names(program);
  const bool is_launch = std::holds_alternative<Launch>(instruction.action);
  bool is_sound = names(instruction.work) && std::visit(names, instruction.action);
  for_each_slice(instruction, [&](const Slice& slice, bool /*written*/) {
    is_sound = is_sound && names(slice.live) && (is_launch || slice.storage != Storage::Sizes);
  });
  return is_sound ? Flaw() : "its use of sizes is malformed";
}

}  // namespace heddle
