// The driver: the one place where the stages of compiling are put in sequence.
//
//   read_graph -> types -> the user's rules -> passes -> code generation
//                 graph()  rewritten()         lowered() program() or text()
//
// A caller asks for the stage that it wants, and those before it run if they have not yet:
//
//   const CompileRequest request{.path = "model.onnx", .target = parse_target("sm_90a")};
//   const Program program = Compilation(read_graph(request), request).program();
#pragma once

#include <string>

#include "cli/driver/request.h"
#include "cli/driver/tuning_file.h"
#include "compiler/ir/growing_value.h"
#include "runtime/device/device.h"

namespace heddle {

// The request's graph, with its includes. A compiled program is refused.
Document read_graph(const CompileRequest& request);
// The same, for a file that has been read already.
Document read_graph(const CompileRequest& request, const Bytes& bytes);

// What to compile for, to run on a device. Reference runs no code, and gets an empty target.
Target target_of(const Device& device);

// Every stage changes the one graph in place, so an earlier stage can't be had again after a later one.
class Compilation {
 public:
  enum class Stage : uint8_t { Written, Rewritten, Lowered };

  // Infers the types. No file is read after this.
  Compilation(const Document& document, CompileRequest request);
  // For a graph that was built in C++: one of ops is Written, and one of kernels is Lowered.
  Compilation(Graph graph, Stage stage, CompileRequest request);

  // These run nothing.
  const CompileRequest& request() const { return request_; }
  const Module& module() const { return module_; }
  const Graph& graph() const { return module_.graph; }
  // The scopes and the graph, as text.
  std::string listing() const;

  // The graph after the user's rules, and what they did to it.
  Graph& rewritten();
  const RuleReport& rule_report();
  // The graph of Constants, KernelCalls and ExternalCalls.
  Graph& lowered();
  std::string text(CodeStage stage);
  Program program();

  // Two side roads, for a caller that wants gradients as ordinary ops: after the user's rules, or with no rule applied,
  // which is what the reference evaluates. Lowering needs neither, and builds better gradients without them.
  Graph& with_gradients();
  const Graph& for_reference();

 private:
  void finish_step(std::string_view step, std::string_view result, double milliseconds) const;
  CodegenOptions prepare_codegen();

  CompileRequest request_;
  Module module_;
  Stage stage_ = Stage::Written;
  RuleReport report_;
  GrowingValues growing_;
  Tuning tuning_;
};

}  // namespace heddle
