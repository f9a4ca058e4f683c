#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/generate.h"
#include "runtime/program/binding.h"
#include "runtime/program/inspect.h"
#include "runtime/program/parts.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

// How each op of a formula is written: as a call if it has no precedence, and else as an operator.
struct Spelling {
  std::string_view text;
  int precedence = 0;
};
constexpr std::array<Spelling, kFormulaOps> kSpellings = {
    {{""},        {""},        {"-"},      {"abs"},     {"not"},      {"+", 4},    {"-", 4},
     {"*", 5},    {"/", 5},    {"rem"},    {"//", 5},   {"%", 5},     {"min"},     {"max"},
     {" == ", 3}, {" != ", 3}, {" < ", 3}, {" <= ", 3}, {" and ", 2}, {" or ", 1}, {"select"}}};

// "past+tokens", in brackets if its precedence is below `least`.
std::string describe(const Program& program, Live live, int least = 0) {
  const SizeFormula& formula = program.formulas[live.formula];
  if (formula.op == SizeFormula::Op::Constant) return std::to_string(formula.value);
  if (formula.op == SizeFormula::Op::Size) return program.sizes[formula.value].name;
  const auto [text, precedence] = kSpellings[static_cast<size_t>(formula.op)];
  const auto operand = [&](int32_t position, int below = 0) { return describe(program, Live{position}, below); };
  if (precedence == 0)
    return fmt::format("{}({})", text, join(std::span(formula.operands).first(formula.arity()), ",", operand));
  const std::string whole =
      operand(formula.operands[0], precedence) + std::string(text) + operand(formula.operands[1], precedence + 1);
  return precedence < least ? "(" + whole + ")" : whole;
}

std::string describe_live(const Program& program, Live live, int64_t fixed) {
  return live ? describe(program, live) : std::to_string(fixed);
}

std::string describe(const Program& program, const Slice& slice) {
  const auto within = [&](std::string_view block) {
    return fmt::format("{}[{}:{}]", block, slice.offset, slice.offset + slice.bytes);
  };
  switch (slice.storage) {
    case Storage::Input: return "input " + quote(program.inputs[slice.index].name);
    case Storage::Output: return "output " + quote(program.outputs[slice.index].name);
    case Storage::Constant: return fmt::format("constant {}", slice.index);
    case Storage::Prepared: return within("prepared");
    case Storage::Arena: return within("arena");
    case Storage::Status: return within("status");
    case Storage::Sizes: {
      const auto list =
          std::span(program.size_block).subspan(slice.offset / sizeof(int64_t), slice.bytes / sizeof(int64_t));
      return fmt::format("sizes({})", join(list, ", ", [&](Live live) { return describe(program, live); }));
    }
    case Storage::Variable: return fmt::format("variable {}", quote(program.variables[slice.index].name));
  }
  HEDDLE_UNREACHABLE();
}

std::string describe_size(const Program& program, const Launch& launch) {
  const LaunchSize& size = launch.size;
  const LiveLaunchSize& live = launch.live;
  const bool on_cpu = program.is_for_cpu();
  const auto dims = [&](const std::array<Live, 3>& lives, const std::array<int64_t, 3>& most) {
    const bool is_fixed = std::ranges::count(lives, Live()) == 3;
    return join(std::array{0, 1, 2}, is_fixed ? "x" : " x ",
                [&](int i) { return describe_live(program, lives[i], most[i]); });
  };
  // The formula for a CPU's tasks would fill a screen.
  const std::string tasks = live.grid[0] ? "ranged tasks" : plural(size.grid[0], "task");
  std::string text =
      on_cpu ? tasks : fmt::format("grid {}, block {}", dims(live.grid, size.grid), dims(live.block, size.block));
  if (size.shared_bytes == 0) return text;
  return fmt::format("{}, {} {} bytes", text, describe_live(program, live.shared_bytes, size.shared_bytes),
                     on_cpu ? "scratch" : "shared");
}

std::string describe(const Program& program, const Launch& launch) {
  std::vector<std::string> read, written;
  for_each_address(launch, [&](const Argument::Address& address) {
    (address.written ? written : read).push_back(describe(program, address.slice));
  });
  return fmt::format("{} = {}<{}>({}){}", join(written, ", "), program.kernels[launch.kernel].entry,
                     describe_size(program, launch), join(read, ", "),
                     launch.condition ? " where " + describe(program, launch.condition) : "");
}

std::string describe(const Program& program, const HostCall& call) {
  std::vector<std::string> read, written;
  for (const auto& tensor : call.tensors)
    (tensor.is_output ? written : read).push_back(describe(program, tensor.slice));
  return fmt::format("{} = host {}({})", join(written, ", "), quote(call.op), join(read, ", "));
}

std::string describe(const Program& program, const Copy& copy) {
  return fmt::format("{} = copy({})", describe(program, copy.to), describe(program, copy.from));
}

std::string describe(const Program& program, const Transfer& transfer) {
  return fmt::format("{}{}({})", transfer.to.bytes > 0 ? describe(program, transfer.to) + " = " : "",
                     to_string(transfer), transfer.from.bytes > 0 ? describe(program, transfer.from) : "");
}

std::string describe(const Program& /*program*/, const Await& await) {
  return fmt::format("await transfer {}", await.transfer);
}

std::string describe(const Program& program, const ReadSize& read) {
  return fmt::format("size {} = {}", program.sizes[read.size].name, describe(program, read.from));
}

std::string describe(const Program& program, const SetSize& set) {
  return fmt::format("size {} = {}", program.sizes[set.size].name, describe(program, set.value));
}

std::string describe(const Program& program, const SizeRequirement& requirement) {
  return "require " + describe(program, requirement.condition);
}

std::string describe(const Program& program, const Branch& branch) {
  return "if " + describe(program, branch.condition) + ":";
}

std::string describe(const Program& program, const Loop& loop) {
  std::string text =
      fmt::format("for {} below {}, while {}", loop.iteration.bytes > 0 ? describe(program, loop.iteration) : "_",
                  describe(program, loop.limit), describe(program, loop.condition));
  for (const auto& [from, to] : loop.stacks)
    text += fmt::format(", stacking {} in {}", describe(program, from), describe(program, to));
  if (loop.count >= 0) text += ", counting in size " + program.sizes[loop.count].name;
  return text + ":";
}

std::string describe_block(const Program& program, std::span<const Instruction> instructions,
                           const std::string& indent) {
  std::string text;
  for (size_t i = 0; i < instructions.size(); i += 1 + block_length(instructions[i])) {
    const Instruction& instruction = instructions[i];
    if (!instruction.nodes.empty()) text += fmt::format("{}# {}\n", indent, join(instruction.nodes, ", "));
    text +=
        indent + std::visit([&](const auto& action) { return describe(program, action); }, instruction.action) + "\n";
    const std::span<const Instruction> block = instructions.subspan(i + 1, block_length(instruction));
    const auto* branch = std::get_if<Branch>(&instruction.action);
    text += describe_block(program, branch ? block.first(branch->then_length) : block, indent + "  ");
    if (branch) text += indent + "else:\n" + describe_block(program, block.last(branch->else_length), indent + "  ");
  }
  return text;
}

std::string describe(const Program& program, std::string_view title, const std::vector<Instruction>& instructions) {
  return instructions.empty() ? "" : fmt::format("\n{}:\n{}", title, describe_block(program, instructions, "  "));
}

std::string describe_ports(const Program& program) {
  std::string text;
  for (const NamedSize& size : program.sizes) {
    text += fmt::format("size {}: {}..{}@{}{}\n", size.name, size.low, size.high, size.usual,
                        size.is_measured ? ", measured" : "");
  }
  for (const SizeRequirement& requirement : program.requirements) text += describe(program, requirement) + "\n";
  for (const Port& port : program.inputs) text += fmt::format("input {}: {}\n", quote(port.name), type_text(port));
  for (const Port& port : program.outputs) text += fmt::format("output {}: {}\n", quote(port.name), type_text(port));
  for (const auto& [input, output, axis, capacity] : program.growths) {
    text += fmt::format("input {} grows in place into output {}, along axis {} up to {}\n",
                        quote(program.inputs[input].name), quote(program.outputs[output].name), axis, capacity);
  }
  return text;
}

std::string describe_part(const DevicePart& part) {
  int64_t sent = 0;
  for (const Transfer* transfer : transfers_of(part.program)) sent += bytes_sent(*transfer);
  return fmt::format("\ndevice {}\nweights: {} bytes\nsent: {} bytes\n{}", device_name(part.device),
                     weight_bytes(part.program), sent, describe_plan(part.program));
}

}  // namespace

std::string describe_plan(const Program& program) {
  std::string text = "target " + program.target;
  for (const std::string& feature : program.cpu_features) text += " +" + feature;
  text += '\n' + describe_ports(program);
  for (const auto& [name, initial] : program.variables)
    text += fmt::format("variable {}: from constant {}\n", quote(name), initial);
  for (size_t i = 0; i < program.constants.size(); ++i) {
    text += fmt::format("constant {}: {}\n", i, to_string(program.constants[i].type()));
  }
  if (!program.parts.empty()) return text + join(program.parts, "", describe_part);
  text += fmt::format("prepared: {} bytes\narena: {} bytes, of which at most {} are live at once\n",
                      program.prepared_bytes, program.arena_bytes, program.live_bytes);
  return text + describe(program, "prepare", program.prepare) + describe(program, "step", program.step);
}

}  // namespace heddle
