#include "cli/driver/compilation.h"

#include <algorithm>
#include <utility>

#include "codegen/selector/selector.h"
#include "compiler/frontend/plugins.h"
#include "compiler/frontend/scope_checks.h"
#include "compiler/frontend/scope_flags.h"
#include "compiler/ir/printer.h"
#include "passes/autodiff/gradients.h"
#include "passes/placement/auto_place.h"
#include "passes/rewrite/builtin_rules.h"
#include "runtime/program/file.h"
#include "runtime/support/stopwatch.h"

namespace heddle {
namespace {

void warn_of_scopes(const Document& document, const std::function<void(const Note&)>& warn) {
  for (const Note& warning : document.warnings) warn(warning);
  if (document.scopes.declared.empty()) return;
  std::vector<std::string> rules = builtin_rule_names();
  for (const auto& rule : document.rules) rules.push_back(rule->name);
  for (const Note& doubt : doubt_scopes(document, rules)) warn(doubt);
}

}  // namespace

Document read_graph(const CompileRequest& request) { return read_graph(request, read_file(request.path)); }

Document read_graph(const CompileRequest& request, const Bytes& bytes) {
  const Stopwatch watch;
  if (is_program(bytes))
    fail_input(in_file(request.path), "expected a graph, found a compiled program, which run and bench take");
  Document document = read_document(bytes, request.path, request.includes);
  for (const std::string& flag : request.scope_flags) apply_scope_flag(document, flag);
  if (request.on_timing) request.on_timing("read", watch.milliseconds());
  return document;
}

Target target_of(const Device& device) {
  if (device.kind == DeviceKind::Reference) return {};
  return parse_target(device.kind == DeviceKind::Cpu ? "cpu" : device.architecture);
}

Compilation::Compilation(const Document& document, CompileRequest request) : request_(std::move(request)) {
  const Stopwatch watch;
  module_ = build_module(document, request_.bindings, registry_with_plugins(request_.plugins));
  if (request_.on_warning) warn_of_scopes(document, request_.on_warning);
  if (request_.stages > 0) auto_place(module_.graph, module_.scopes, request_.stages);
  finish_step("infer types", "reading", watch.milliseconds());
  if (!request_.tuning.empty()) tuning_ = read_tuning(request_.tuning);
}

Compilation::Compilation(Graph graph, Stage stage, CompileRequest request)
    : request_(std::move(request)),
      module_{.registry = Registry::builtins(), .graph = std::move(graph)},
      stage_(stage) {
  if (!request_.tuning.empty()) tuning_ = read_tuning(request_.tuning);
}

std::string Compilation::listing() const { return to_string(module_.scopes) + to_string(module_.graph); }

const RuleReport& Compilation::rule_report() {
  if (stage_ != Stage::Written) return report_;
  const Stopwatch watch;
  report_ = apply_rules(module_, request_.rules);
  stage_ = Stage::Rewritten;
  finish_step("apply rules", "rules", watch.milliseconds());
  return report_;
}

Graph& Compilation::rewritten() {
  rule_report();
  return module_.graph;
}

Graph& Compilation::lowered() {
  if (stage_ == Stage::Lowered) return module_.graph;
  const auto after_pass = [&](std::string_view pass, double milliseconds, const Graph& graph) {
    if (request_.on_timing) request_.on_timing(pass, milliseconds);
    if (request_.on_graph) request_.on_graph(pass, graph);
  };
  growing_ = lower_to_kernels(rewritten(), {.target = request_.target,
                                            .advise = advice_for,
                                            .precision = request_.precision,
                                            .scopes = module_.scopes,
                                            .disabled_rules = request_.rules.disabled,
                                            .fuse = request_.fuse,
                                            .has_ranks = request_.has_ranks,
                                            .stop_after = request_.stop_after,
                                            .after_pass = after_pass,
                                            .on_refusal = request_.on_refusal});
  stage_ = Stage::Lowered;
  return module_.graph;
}

std::string Compilation::text(CodeStage stage) {
  return generate_text(lowered(), request_.target, stage, prepare_codegen());
}

Program Compilation::program() {
  const Graph& graph = lowered();
  return generate(graph, growing_, request_.target, prepare_codegen());
}

Graph& Compilation::with_gradients() {
  build_gradients(rewritten(), module_.scopes);
  return module_.graph;
}

const Graph& Compilation::for_reference() {
  build_gradients(module_.graph, module_.scopes);
  return module_.graph;
}

void Compilation::finish_step(std::string_view step, std::string_view result, double milliseconds) const {
  if (request_.on_timing) request_.on_timing(step, milliseconds);
  if (request_.on_graph) request_.on_graph(result, module_.graph);
}

CodegenOptions Compilation::prepare_codegen() {
  HEDDLE_ASSERT(request_.stop_after.empty());
  CodegenOptions options{.threads = request_.threads,
                         .cache_folder = request_.cache_folder,
                         .schedule = request_.schedule,
                         .on_progress = request_.on_progress,
                         .on_timing = request_.on_timing};
  if (!request_.tuning.empty()) options.tuned = tuned_configs(tuning_, lowered(), request_);
  if (request_.on_choice) std::ranges::for_each(choices_of(lowered(), request_.target, options), request_.on_choice);
  return options;
}

}  // namespace heddle
