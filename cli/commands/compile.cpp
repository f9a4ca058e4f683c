#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/files/depfile.h"
#include "cli/files/destinations.h"
#include "cli/tools/picture.h"
#include "cli/tools/ptxas.h"
#include "compiler/ir/printer.h"
#include "runtime/program/file.h"
#include "runtime/support/mappings.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

struct CompileOptions {
  Setup setup;
  std::string output, emit, depfile;
  bool cubins = false, check_spills = false;
};

Flags compile_flags(CompileOptions& options) {
  // A Makefile's target must not change with the device that its user happens to run on.
  FlagSpec device = kDevice;
  device.variable = "";
  const Flags flags = {{kOutput, &options.output},
                       {{"--emit", "", "STAGE",
                         "graph, ir, kernels, loops, llvm, ptx, cubin, asm, plan, dot, svg or program. By default the "
                         "output's extension "
                         "chooses, else program.",
                         "graph ir kernels loops llvm ptx cubin asm plan dot svg program"},
                        &options.emit},
                       {.spec = {"--stop-after", "", "PASS", "Print the graph as this pass leaves it."},
                        .destination = &options.setup.request.stop_after,
                        .excludes = "--emit --cubins --check-spills"},
                       {kTarget, &options.setup.target},
                       {kMpi, &options.setup.request.has_ranks},
                       {kCubins, &options.cubins},
                       {kDepfile, &options.depfile},
                       {kCheckSpills, &options.check_spills},
                       {device, &options.setup.devices}};
  return flags + compiling_flags(options.setup);
}

enum class Emit : uint8_t { Graph, Ir, Kernels, Loops, Llvm, Ptx, Cubin, Asm, Plan, Dot, Svg, Program };

struct Stage {
  Emit emit;
  std::string_view name, other_extension;
};

constexpr Stage kStages[] = {{Emit::Graph, "graph"},   {Emit::Ir, "ir"},           {Emit::Kernels, "kernels"},
                             {Emit::Loops, "loops"},   {Emit::Llvm, "llvm", "ll"}, {Emit::Ptx, "ptx"},
                             {Emit::Cubin, "cubin"},   {Emit::Asm, "asm", "s"},    {Emit::Plan, "plan"},
                             {Emit::Dot, "dot", "gv"}, {Emit::Svg, "svg"},         {Emit::Program, "program"}};

Emit chosen_stage(const CompileOptions& options) {
  if (!options.setup.request.stop_after.empty()) return Emit::Kernels;
  const auto has_extension = [&](std::string_view extension) {
    return !extension.empty() && options.output.ends_with(fmt::format(".{}", extension));
  };
  for (const auto& [emit, name, other_extension] : kStages) {
    if (options.emit.empty() ? has_extension(name) || has_extension(other_extension) : options.emit == name)
      return emit;
  }
  if (options.emit.empty()) return Emit::Program;
  fail_input("--emit: expected one of {}, found {}", join(kStages, ", ", std::mem_fn(&Stage::name)),
             quote(options.emit));
}

void check_usage(const CompileOptions& options, Emit emit, const Target& target) {
  const bool is_binary = emit == Emit::Cubin || emit == Emit::Program;
  if (is_binary && (options.output.empty() || (options.output == "-" && is_terminal(Stream::Output))))
    fail_input("the output is binary; name a file with -o, or choose a text with --emit");
  if ((emit == Emit::Ptx || emit == Emit::Cubin) && !target.is_gpu())
    fail_input("the target 'cpu' has no PTX; use --emit asm, or a GPU's target such as sm_90a");
  if (options.check_spills && emit != Emit::Cubin) fail_input("--check-spills needs --emit cubin");
  if (options.cubins && emit != Emit::Program) fail_input("--cubins needs --emit program");
  if (options.cubins && !target.is_gpu()) fail_input("--cubins needs a GPU's target, such as sm_90a");
}

std::variant<std::string, Program> compile_to(Emit emit, Compilation& compilation, Spills spills) {
  const Target& target = compilation.request().target;
  if (spills == Spills::Refuse) check_spills(user_kernels(compilation), target);
  switch (emit) {
    case Emit::Graph: return compilation.listing();
    case Emit::Ir: compilation.with_gradients(); return compilation.listing();
    case Emit::Kernels: return to_string(compilation.lowered());
    case Emit::Loops: return compilation.text(CodeStage::Loops);
    case Emit::Llvm: return compilation.text(CodeStage::Llvm);
    case Emit::Ptx:
    case Emit::Asm: return compilation.text(CodeStage::Assembly);
    case Emit::Cubin: return assemble(compilation.text(CodeStage::Assembly), target.name, spills);
    case Emit::Plan: return describe_plan(compilation.program());
    case Emit::Dot: return to_dot(compilation);
    case Emit::Svg: return to_svg(compilation);
    case Emit::Program: return compilation.program();
  }
  HEDDLE_UNREACHABLE();
}

Outcome do_compile(CompileOptions& options, const Operands& operands) {
  Setup& setup = options.setup;
  setup.request.path = operands[0];
  const Emit emit = chosen_stage(options);
  const Target target = chosen_target(setup);
  check_usage(options, emit, target);
  const std::string output = options.output.empty() ? "-" : options.output;
  check_distinct({{"-o", output}, {"--depfile", options.depfile}});

  const ReadLog reads;
  Compilation compilation = read_and_start(setup, target);
  const std::vector<std::string> sources = reads.paths();
  check_destination(output, FileKind::Program, sources);
  check_destination(options.depfile, FileKind::Other, sources);
  const std::string rules = options.depfile.empty() ? "" : depfile_text(output, sources);
  auto result = compile_to(emit, compilation, options.check_spills ? Spills::Refuse : Spills::Allow);
  if (options.cubins) {
    const Stopwatch watch;
    add_cubins(std::get<Program>(result), setup.request.threads);
    log_time("assemble cubins", watch.milliseconds());
  }

  check_mapped_files();
  // A new output beside an old depfile could miss a change; the other way round only rebuilds.
  if (!options.depfile.empty()) write_file(options.depfile, rules);
  const auto* program = std::get_if<Program>(&result);
  program ? write_program(output, *program) : write_file(output, std::get<std::string>(result));
  return Outcome::Success;
}

}  // namespace

Action compile_command() { return make_action(compile_flags, do_compile); }

}  // namespace heddle::cli
