#include "cli/comparing/losses.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "cli/comparing/step_values.h"
#include "compiler/document/instantiate.h"
#include "compiler/frontend/scope_flags.h"
#include "runtime/tensor/compare.h"

namespace heddle::cli {
namespace {

constexpr double kF32Noise = 1e-5, kAcceptable = 1e-2;
constexpr size_t kFewScopes = 4;

double relative_error(const Tensor& actual, const Tensor& wide) {
  if (actual.type() != wide.type()) return INFINITY;
  const double error = compare(actual, wide, {}).relative_l2;
  return std::isnan(error) ? INFINITY : error;
}

class LossFinder {
 public:
  LossFinder(const Setup& setup, const Document& document, const Feed& feed, const std::vector<std::string>& names)
      : setup_(setup), document_(document), feed_(feed), names_(names) {
    for (const NameSpec& output : document.outputs) outputs_.push_back(output.name);
    for (const VariableSpec& variable : document.variables) outputs_.push_back(variable.update.name);
    std::vector<std::string> all = names;
    all.insert(all.end(), outputs_.begin(), outputs_.end());
    for (const InputSpec& input : document.inputs) {
      if (!input.has_default || feed.has(input.name)) all.push_back(input.name);
    }
    Document wide = document;
    apply_scope_flag(wide, wide_flag("*"));
    wide_ = step_values(setup, std::move(wide), feed, all);
  }

  LossReport run() const {
    LossReport report{.scopes = ranked_scopes()};
    if (report.scopes.empty()) return report;
    report.after = report.before = output_error({});
    // An overflow must go. Ordinary rounding is spread thinly, and a few scopes show what there is to gain.
    const auto is_enough = [&] {
      return report.after <= kAcceptable && (report.after <= report.before / 2 || report.kept >= kFewScopes);
    };
    while (report.kept < report.scopes.size() && (report.kept == 0 || !is_enough())) {
      report.kept = std::clamp<size_t>(2 * report.kept, 1, report.scopes.size());
      report.after = output_error(std::span(report.scopes).first(report.kept));
    }
    return report;
  }

 private:
  // Each node reads inputs that hold the wide run's values, in place of what the nodes before it make.
  Tensors isolated_values() const {
    Document document = document_;
    Feed feed;
    document.inputs.clear();
    document.dims.clear();
    const auto add_input = [&](const std::string& name, const Tensor& tensor) {
      document.inputs.push_back({name, {tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}}});
      feed.inputs.push_back({name, tensor});
    };
    for (const InputSpec& input : document_.inputs) {
      if (input.has_default && !feed_.has(input.name)) continue;
      add_input(input.name, wide_.at(input.name));
      document.inputs.back().has_default = input.has_default;
    }
    std::map<std::string, std::string> stand_ins;
    for (const std::string& name : names_) {
      if (is_float(wide_.at(name).dtype())) add_input(stand_ins[name] = name + " in f32", wide_.at(name));
    }
    for (NodeSpec& node : document.nodes) {
      for (OperandSpec& operand : node.inputs) {
        auto* name = std::get_if<std::string>(&operand.value);
        if (name && stand_ins.contains(*name)) *name = stand_ins.at(*name);
      }
    }
    return step_values(for_fixed_graph(setup_), std::move(document), feed, names_);
  }

  std::vector<ScopeLoss> ranked_scopes() const {
    const Tensors isolated = isolated_values();
    std::map<std::string, ScopeLoss> worst;
    for (const NodeSpec& node : document_.nodes) {
      if (node.scope.empty()) continue;
      for (const std::string_view name : outputs_of(node)) {
        const auto found = isolated.find(std::string(name));
        if (found == isolated.end()) continue;
        const double error = relative_error(found->second, wide_.at(found->first));
        if (error > std::max(kF32Noise, worst[node.scope].relative))
          worst[node.scope] = {node.scope, found->first, error};
      }
    }
    std::vector<ScopeLoss> losses;
    for (const auto& [scope, loss] : worst) {
      if (loss.relative > 0) losses.push_back(loss);
    }
    std::ranges::sort(losses, {}, [](const ScopeLoss& loss) { return std::pair(-loss.relative, loss.scope); });
    return losses;
  }

  double output_error(std::span<const ScopeLoss> kept) const {
    Document document = document_;
    for (const ScopeLoss& loss : kept) apply_scope_flag(document, wide_flag(loss.scope));
    double worst = 0;
    for (const auto& [name, tensor] : step_values(setup_, std::move(document), feed_, outputs_))
      worst = std::max(worst, relative_error(tensor, wide_.at(name)));
    return worst;
  }

  const Setup& setup_;
  const Document& document_;
  const Feed& feed_;
  const std::vector<std::string>& names_;
  std::vector<std::string> outputs_;
  Tensors wide_;
};

}  // namespace

LossReport find_losses(const Setup& setup, const Document& document, const Feed& feed,
                       const std::vector<std::string>& names) {
  // A gradient is taken along the nodes as they are, so they can't be cut apart.
  if (std::ranges::count(document.nodes, "heddle.Grad", &NodeSpec::op) > 0) return {};
  if (std::ranges::all_of(document.nodes, &std::string::empty, &NodeSpec::scope)) return {};
  return LossFinder(setup, document, feed, names).run();
}

std::string wide_flag(const std::string& scope) { return scope + ":precision=f32"; }

}  // namespace heddle::cli
