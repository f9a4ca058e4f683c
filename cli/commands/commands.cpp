#include "cli/commands/commands.h"

#include "cli/commands/shared_flags.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

// clang-format off
constexpr Command kCommands[] = {
    {"run", "GRAPH", "Compile a graph and run it",
     "GRAPH is a .json or .onnx file, a compiled program, or - for standard input. The outputs are printed, unless -o "
     "names a folder, which gets NAME.npy for each, or one .safetensors file. With --each, the folder gets STEM.safetensors for each file.", true,
     "heddle run graph.json -i x=x.npy\n"
     "heddle run model.onnx --dim batch=1 --random 0 --device ref -o expected\n"
     "heddle run model.onnx --dim batch=1 --random 0 --device emu --expect expected\n"
     "heddle run encoder.onnx --each sentences/ -o embeddings/\n"
     "heddle run vad.onnx --stream input=audio.npy --carry stateN=state --collect output -i sr=16000 --steps 900\n"
     "heddle run train.json --stream x=batches.npy --steps 1000 --save-state state.safetensors",
     run_command},
    {"compile", "GRAPH", "Compile a graph to a program, to PTX, or to any stage between",
     "It needs no GPU, and prints nothing on success. The same input and flags give the same bytes.", true,
     "heddle compile graph.json -o graph.ptx --target sm_80\n"
     "heddle compile model.onnx --dim batch=8 --target cpu -o model.heddle --depfile model.d\n"
     "heddle compile encoder.onnx --dim batch=1..8 --dim tokens=1..512@64 --target cpu -o encoder.heddle\n"
     "heddle compile graph.json --emit ir -o -",
     compile_command},
    {"check", "GRAPH", "Infer types and apply rules, and print the outputs' types",
     "Inputs are needed only for their shapes, or for --verify-rules to try their values.", true,
     "heddle check graph.json --json\n"
     "heddle check model.onnx --include rules.json --explain rms-norm\n"
     "heddle check graph.json --verify-rules",
     check_command},
    {"test", "PATH...", "Run golden cases",
     "A case is a folder with graph.json, inputs/ and expected/, or with model.onnx and test_data_set_N/. Each PATH is "
     "searched for cases. --device may be repeated, or list several with commas.", true,
     "heddle test cases\n"
     "heddle test cases --device ref,cpu,emu --junit report.xml\n"
     "heddle test cases/classifier --update",
     test_command},
    {"bench", "GRAPH", "Time a graph's steps",
     "It takes the same graphs and inputs as run. A step's time leaves out copying its inputs and outputs.", true,
     "heddle bench model.onnx --dim batch=1 --random 0 --profile\n"
     "heddle bench model.onnx --dim batch=1 --tune model.tuning.json\n"
     "heddle bench encoder.onnx --each sentences/\n"
     "heddle bench model.heddle -i batch.safetensors --json",
     bench_command},
    {"diff", "GRAPH", "Find the first value that differs from the reference's, or from a framework's",
     "It takes one step on --device, compares every value that has a name, and exits with 1 if one differs.", true,
     "heddle diff model.onnx --include rules.json -i inputs.safetensors -o case\n"
     "heddle diff model.onnx -i inputs.safetensors --device emu --precision f16\n"
     "heddle diff model.onnx -i inputs.safetensors --against saved.safetensors",
     diff_command},
    {"import", "MODEL", "Turn an ONNX model into a JSON graph",
     "The weights go into a .safetensors file beside the graph. Files given by --include become its includes.", false,
     "heddle import model.onnx -o model.json",
     import_command},
    {"export", "GRAPH", "Write a graph as an ONNX model",
     "The graph's rules are applied first, and its variables become initializers. Past 2 GB, the weights go into a .data "
     "file beside the model.", false,
     "heddle export graph.json -o model.onnx\n"
     "heddle export model.onnx --include rules.json -o rewritten.onnx\n"
     "heddle export train.json --load-state state.safetensors --to logits -o tuned.onnx",
     export_command},
    {"extract", "GRAPH", "Write the part of a graph that lies between some values",
     "With --from, each named dim needs a value or a range, since the new inputs' types follow from those. An ONNX "
     "model's weights go into a .safetensors file beside the graph.", false,
     "heddle extract model.onnx --to embeddings -o front.json\n"
     "heddle extract model.onnx --from hidden,mask --to logits --dim batch=1..8 -o head.json",
     extract_command},
    {"grad", "GRAPH", "Write a graph that trains another",
     "The weights become variables, which each step updates to make the loss smaller. An ONNX model's weights go into "
     "a .safetensors file beside the graph. Files given by --include become its includes.", false,
     "heddle grad model.onnx --loss loss --list\n"
     "heddle grad graph.json --loss loss --lr 0.1 -o train.json\n"
     "heddle grad model.onnx --loss loss --optimizer adam --wrt 'head.*' -o train.json",
     grad_command},
    {"ops", "[NAME]", "List the ops, or describe one", "", false,
     "heddle ops\n"
     "heddle ops Softmax",
     ops_command},
    {"devices", "", "List this machine's devices", "", false, "", devices_command},
    {"help", "[COMMAND]", "Describe a command", "", false, "", help_command},
};
// clang-format on

void check_operands(const Command& command, const Operands& operands) {
  const std::string_view wanted = command.operands;
  if (operands.empty() && !wanted.empty() && !wanted.starts_with('['))
    fail_input("expected {0} after '{1}'; see 'heddle {1} --help'", wanted, command.name);
  if (const size_t most = wanted.empty() ? 0 : 1; operands.size() > most && !wanted.ends_with("..."))
    fail_input("unexpected argument {}; see 'heddle {} --help'", quote(operands[most]), command.name);
}

}  // namespace

std::span<const Command> commands() { return kCommands; }

const Command& command_named(std::string_view name) {
  std::vector<std::string> names;
  for (const Command& command : kCommands) {
    if (command.name == name) return command;
    names.emplace_back(command.name);
  }
  const std::string hint = suggestion(name, names);
  fail_input("unknown command {}{}", quote(name), hint.empty() ? "; the commands are " + join(names, ", ") : hint);
}

Outcome execute(const Command& command, std::span<const std::string> words) {
  const Action action = command.make();
  bool wants_help = false;
  const Flags flags = action.flags + Flags{{kVerbose, &is_verbose}, {kHelp, &wants_help}};
  const Operands operands = parse_flags(flags, words, Environment::Read);
  if (wants_help) {
    print(help_text(command));
    return Outcome::Success;
  }
  check_operands(command, operands);
  return action.run(operands);
}

}  // namespace heddle::cli
