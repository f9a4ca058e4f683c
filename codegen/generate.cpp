#include "codegen/generate.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "codegen/cpu/extensions.h"
#include "codegen/kernels/cache.h"
#include "codegen/kernels/kernel_set.h"
#include "codegen/kernels/ptx_file.h"
#include "codegen/llvm/compile.h"
#include "codegen/program/control_flow.h"
#include "codegen/program/external_calls.h"
#include "codegen/program/pieces.h"
#include "codegen/program/program_builder.h"
#include "codegen/program/sizes.h"
#include "codegen/program/transfers.h"
#include "codegen/program/updates.h"
#include "codegen/selector/selector.h"
#include "compiler/ir/device_graph.h"
#include "compiler/ir/outline.h"
#include "compiler/ir/relabelling.h"
#include "runtime/support/overloaded.h"
#include "runtime/support/parallel.h"
#include "runtime/support/stopwatch.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

void check_schedule(const std::string& schedule, const Target& target) {
  const std::vector<std::string> names = config_names(target);
  if (schedule.empty() || std::ranges::count(names, schedule) > 0) return;
  fail_input("unknown schedule {} for {}; expected one of {}", quote(schedule), target.name, join(names, ", "));
}

const std::string& forced_config(const NamedKernel& kernel, const CodegenOptions& options) {
  if (options.tuned.empty() || !options.schedule.empty()) return options.schedule;
  const auto found = options.tuned.find(key_of(kernel));
  return found == options.tuned.end() ? options.schedule : found->second;
}

void for_each_kernel(const KernelSet& set, const CodegenOptions& options, const std::function<void(int64_t)>& body) {
  const int total = static_cast<int>(set.kernels.size());
  std::mutex mutex;
  int done = 0;
  parallel_for(total, options.threads, [&](int64_t position) {
    body(position);
    const std::lock_guard lock(mutex);
    if (options.on_progress) options.on_progress(++done, total);
  });
}

std::vector<KernelCode> compile_kernels(const KernelSet& set, const Target& target, const CodegenOptions& options) {
  const Cache cache(options.cache_folder);
  std::vector<KernelCode> codes(set.kernels.size());
  std::vector<double> times(codes.size());
  for_each_kernel(set, options, [&](int64_t i) {
    const Stopwatch watch;
    codes[i] = compile_kernel(set.kernels[i], target, forced_config(set.kernels[i], options), cache);
    times[i] = watch.milliseconds();
  });
  for (size_t i = 0; options.on_timing && i < codes.size(); ++i) {
    options.on_timing(set.kernels[i].name + (codes[i].was_cached ? " (cached)" : ""), times[i]);
  }
  return codes;
}

std::string out_of_range_message(const Origin& site) {
  const std::string place = site.location ? to_string(site.location) + ": " : "";
  return fmt::format("{}{}: an index is out of range", place, site.label);
}

// A kernel's arithmetic is taken to grow with the product of its ranged extents.
void add_work(Instruction& instruction, const Dims& extents, FormulaTable& formulas) {
  for (const Dim extent : extents) {
    if (extent.is_fixed()) continue;
    const Live factor = formulas.add(extent), so_far = instruction.work;
    instruction.work =
        so_far ? formulas.add(SizeFormula{SizeFormula::Op::Mul, {so_far.formula, factor.formula}}) : factor;
    if (__builtin_mul_overflow(so_far ? instruction.usual_work : 1, extent.usual(), &instruction.usual_work))
      instruction.usual_work = 0;
  }
}

// All that runs on one target, so that devices share their compilation.
struct Kernels {
  Kernels(const Graph& graph, const Target& target, const CodegenOptions& options)
      : set(collect_kernels(graph, target, options.schedule)), codes(compile_kernels(set, target, options)) {}

  KernelSet set;
  std::vector<KernelCode> codes;
};

// Turns nodes into instructions.
class Translator {
 public:
  Translator(ProgramBuilder& builder, const Target& target, const Kernels& kernels)
      : builder_(builder), kernels_(kernels), externals_(builder, target) {}

  void translate(const Node& node) {
    std::visit(
        Overloaded{
            [&](const KernelCall& call) { translate(node, call); },
            [&](const ExternalCall& call) { externals_.translate(node, *call.external); },
            [&](const TransferCall& call) { translate_transfer(node, call, builder_); },
            [&](const Control&) { translate_control(node, builder_, [&](const Node& inner) { translate(inner); }); },
            [&](const Measure& measure) { translate_measure(node, measure, builder_); },
            [&](const Sweep&) { relabel(node); }, [](const Constant&) {},  // It gets its slice when it is first read.
            [&](const auto&) { fail_internal("{} was not lowered to a kernel", node.origin.label); }},
        node.operation);
  }

 private:
  // Nothing writes an input during a step, and only kernels read the bytes of a packed one, so those need no copy.
  void relabel(const Node& node) {
    if (!is_relabelling(node)) fail_internal("{} was not lowered to a kernel", node.origin.label);
    const Slice from = builder_.slice_of(node.inputs[0]);
    if (from.storage == Storage::Input && node.outputs[0]->dtype() == DType::U8) {
      builder_.place(node.outputs[0], from);
    } else {
      builder_.start_as(node.outputs[0], node.inputs[0]);
    }
  }

  void copy_piece(const Node& node, const KernelCall& call, int64_t start) {
    Copy copy{builder_.slice_of(node.inputs[0]), builder_.slice_of(node.outputs[0])};
    copy.from.offset += start;
    copy.from.bytes = copy.to.bytes;
    builder_.add_instruction(node, {.action = copy, .nodes = call.sources});
  }

  void translate(const Node& node, const KernelCall& call) {
    if (const std::optional<int64_t> start = start_of_piece(node)) return copy_piece(node, call, *start);
    const std::vector<Argument> buffers = buffers_of(node, call);
    for (const auto& [variant, position, sizes] : kernels_.set.uses.at(call.kernel.get())) {
      const Kernel& kernel = node.sizes.empty() ? *call.kernel : *variant.kernel;
      Launch launch = launch_of(kernels_.codes[position], sizes, buffers);
      if (!is_certain(variant.condition)) launch.condition = builder_.formulas().add(variant.condition);
      Instruction instruction{.action = std::move(launch), .nodes = call.sources, .flops = flops_of(kernel)};
      add_work(instruction, extents_of(kernel), builder_.formulas());
      builder_.add_instruction(node, std::move(instruction));
    }
  }

  // The arguments that all variants begin with: inputs, outputs and status words.
  std::vector<Argument> buffers_of(const Node& node, const KernelCall& call) {
    std::vector<Argument> arguments;
    for (const Value* input : node.inputs) arguments.push_back(Argument::pointer(builder_.slice_of(input), false));
    for (const Value* output : node.outputs) {
      const std::optional<int> input = starting_input(output);
      const Slice slice = input ? builder_.start_as(output, node.inputs[*input]) : builder_.slice_of(output);
      arguments.push_back(Argument::pointer(slice, true));
      if (input) arguments[*input] = Argument::pointer(slice, false);
    }
    HEDDLE_ASSERT(call.kernel->site_count == std::ssize(call.sites));
    if (!call.sites.empty()) {
      std::vector<std::string> messages;
      for (const Origin& site : call.sites) messages.push_back(out_of_range_message(site));
      arguments.push_back(Argument::pointer(builder_.add_checks(messages), true));
    }
    return arguments;
  }

  Launch launch_of(const KernelCode& code, const Terms& sizes, const std::vector<Argument>& buffers) {
    const auto [number, is_new] = numbers_.try_emplace(&code);
    if (is_new) number->second = builder_.add_kernel(code.image);
    const std::vector<Live> moved = builder_.formulas().add_all(code.formulas, sizes);
    const auto move = [&](Live& live) { live = live ? moved[live.formula] : live; };
    Launch launch = code.launch;
    launch.kernel = number->second;
    std::ranges::for_each(launch.live.grid, move);
    launch.takes_larger_grid = !sizes.empty();
    launch.arguments = buffers;
    if (!sizes.empty()) launch.arguments.push_back(Argument::pointer(builder_.add_sizes(sizes), false));
    for (auto [array, map, live] : code.tensor_maps) {
      std::ranges::for_each(live.extents, move);
      std::ranges::for_each(live.strides, move);
      move(live.offset);
      const Argument::Address& buffer = buffers[array].addresses.front();
      launch.arguments.push_back(Argument::tensor_map(buffer.slice, buffer.written, map, live));
    }
    return launch;
  }

  ProgramBuilder& builder_;
  const Kernels& kernels_;
  ExternalTranslator externals_;
  std::map<const KernelCode*, int> numbers_;  // In the program.
};

Program assemble(const Graph& graph, const GrowingValues& growing, const Target& target, const Kernels& kernels,
                 const CodegenOptions& options) {
  const Stopwatch watch;
  const std::vector<Node*> order = delay_updates(graph, graph.nodes());
  ProgramBuilder builder(graph, growing, order, target);
  Translator translator(builder, target, kernels);
  translate_nodes(graph, order, nullptr, builder, [&](const Node& node) { translator.translate(node); });
  Program program = std::move(builder).finish();
  cpu::Extensions used;
  for (const KernelCode& code : kernels.codes) used = used | code.extensions;
  program.cpu_features = cpu::features_with(target.cpu, used);
  if (options.on_timing) options.on_timing("memory plan", watch.milliseconds());
  return program;
}

}  // namespace

Program generate(const Graph& graph, const GrowingValues& growing, const Target& target,
                 const CodegenOptions& options) {
  check_schedule(options.schedule, target);
  const Kernels kernels(graph, target, options);
  if (graph.parts.empty()) return assemble(graph, growing, target, kernels, options);

  Program program = outline_of(graph);
  program.target = target.name;
  for (const auto& each : graph.parts) {
    const Target& own = each->target;
    program.parts.push_back(each->part);
    program.parts.back().program =
        own.is_gpu() == target.is_gpu()
            ? assemble(each->graph, {}, own, kernels, options)
            : generate(each->graph, {}, own, {.threads = options.threads, .cache_folder = options.cache_folder});
  }
  return program;
}

std::string generate_text(const Graph& graph, const Target& target, CodeStage stage, const CodegenOptions& options) {
  check_schedule(options.schedule, target);
  const KernelSet set = collect_kernels(graph, target, options.schedule);
  std::vector<std::string> texts;
  if (stage == CodeStage::Assembly && target.is_gpu()) {
    for (KernelCode& code : compile_kernels(set, target, options)) texts.push_back(std::move(code.image.code));
    return join_ptx_modules(texts, target);
  }
  texts.resize(set.kernels.size());
  for_each_kernel(set, options, [&](int64_t i) {
    loop::Function function = schedule(*set.kernels[i].kernel, target, forced_config(set.kernels[i], options));
    function.name = set.kernels[i].name;
    const CodeFormat format = stage == CodeStage::Llvm ? CodeFormat::Llvm : CodeFormat::Assembly;
    texts[i] = stage == CodeStage::Loops ? to_string(function) : compile_function(function, target, format);
  });
  return join(texts, "\n");
}

std::vector<KernelChoice> choices_of(const Graph& graph, const Target& target, const CodegenOptions& options) {
  std::vector<KernelChoice> choices;
  const KernelSet set = collect_kernels(graph, target, options.schedule);
  for (const NamedKernel& each : set.kernels) {
    const std::string& forced = forced_config(each, options);
    choices.push_back({each.name, config_of(*each.kernel, target, forced), each.call->as<KernelCall>()->sources,
                       why_no_tensor_cores(*each.kernel, target, forced)});
  }
  return choices;
}

}  // namespace heddle
