#include "cli/comparing/differ.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "cli/comparing/step_values.h"
#include "cli/running/feed.h"
#include "cli/running/first_bounds.h"
#include "cli/running/runner.h"
#include "compiler/document/instantiate.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

// The error of a sum follows the size of its terms, even where they cancel. So a value's larger elements set its scale.
double scale_of(const Tensor& tensor, double share_below) {
  std::vector<double> sizes = tensor.floats();
  for (double& size : sizes) size = std::abs(size);
  std::erase_if(sizes, [](double size) { return !std::isfinite(size); });
  if (sizes.empty()) return 0;
  const auto chosen = sizes.begin() + std::lround(share_below * static_cast<double>(sizes.size() - 1));
  std::ranges::nth_element(sizes, chosen);
  return *chosen;
}

class Differ {
 public:
  Differ(const Setup& setup, const Document& document, const ToleranceOptions& tolerance)
      : setup_(setup), document_(document), tolerance_(tolerance), feed_(read_step_feed(setup.inputs, document)) {
    for (size_t place = 0; place < document.nodes.size(); ++place) {
      for (const std::string_view name : outputs_of(document.nodes[place])) makers_.emplace(name, place);
    }
    list_values();
    setup_.request.on_warning = {};
  }

  DiffReport run(const std::string& against) {
    find_expected(against);
    std::vector<std::string> outputs, compared = order_;
    std::erase_if(compared, [&](const std::string& name) { return !expected_.contains(name); });
    for (const NameSpec& output : document_.outputs) outputs.push_back(output.name);
    record(values_of(setup_, compared), false);
    const auto is_bad = [&](const std::string& name) {
      return errors_.contains(name) && !errors_.at(name).difference.empty();
    };
    auto first = std::ranges::find_if(compared, is_bad);
    const bool is_hidden = first == compared.end();
    if (is_hidden) {
      record(values_of(setup_, outputs), true);
      first = std::ranges::find_if(compared, is_bad);
    }
    DiffReport report;
    if (first != compared.end())
      report.first = divergence_at(is_hidden ? narrowed_down(*first, compared) : *first, is_hidden);
    for (const std::string& name : compared) report.errors.push_back(errors_.at(name));
    if (rounds_operands()) {
      std::vector<std::string> varying = order_;
      std::erase_if(varying, [&](const std::string& name) { return constant_.contains(name); });
      report.losses = find_losses(setup_, document_, feed_, varying);
    }
    return report;
  }

 private:
  // The tensors that nodes make and that an output or a variable needs.
  void list_values() {
    Setup setup = setup_;
    if (!document_.nodes.empty()) setup.request.bindings.dumps = {"*"};
    const Compilation typed = start_with_first_bounds(setup, document_, feed_);
    std::set<std::string> needed;
    for (const NameSpec& output : document_.outputs) needed.merge(behind(output.name));
    for (const VariableSpec& variable : document_.variables) needed.merge(behind(variable.update.name));
    std::multimap<const Value*, std::string> names;
    for (const auto& [name, value] : typed.graph().results()) names.emplace(value, name);
    for (const Node* node : typed.graph().nodes()) {
      for (const Value* value : node->outputs) {
        for (auto [each, end] = names.equal_range(value); each != end; ++each) {
          if (!needed.contains(each->second) || !makers_.contains(each->second)) continue;
          order_.push_back(each->second);
          origins_[each->second] = node->origin;
          if (value->is_const) constant_.insert(each->second);
        }
      }
    }
  }

  std::set<std::string> behind(const std::string& name) const {
    const std::set<std::string_view> names = names_behind(document_.nodes, name);
    std::set<std::string> all(names.begin(), names.end());
    all.insert(name);
    return all;
  }

  // Runs the graph with only these outputs. Inputs need no nodes.
  Tensors values_of(Setup setup, const std::vector<std::string>& names, bool has_nodes = true) const {
    Document document = document_;
    if (!has_nodes) {
      document.nodes.clear();
      document.variables.clear();
      setup.request.bindings.bounds.clear();
    }
    return step_values(setup, std::move(document), feed_, names);
  }

  void find_expected(const std::string& against) {
    Setup reference = setup_;
    reference.devices = {"ref"};
    std::vector<std::string> names;
    for (const InputSpec& input : document_.inputs) {
      if (!input.has_default || feed_.has(input.name)) names.push_back(input.name);
    }
    if (against.empty()) names.insert(names.end(), order_.begin(), order_.end());
    if (!names.empty()) expected_ = values_of(reference, names, against.empty());
    for (const VariableSpec& variable : document_.variables)
      expected_.emplace(variable.initial.name, variable.initial.tensor);
    if (against.empty()) return;
    const std::vector<NamedTensor> given = read_expected(against, order_);
    if (given.empty()) {
      fail_input(in_file(against), "--against: none of its tensors has the name of a value that a node makes{}",
                 order_.empty() ? "" : ", such as " + quote(order_.back()));
    }
    for (const auto& [name, tensor] : given) expected_.emplace(name, tensor);
  }

  bool rounds_operands() const {
    const auto rounds = [](const auto& scope) {
      return scope.second.precision.value_or(Precision::F32) != Precision::F32;
    };
    return setup_.request.precision != Precision::F32 || std::ranges::any_of(document_.scopes.declared, rounds);
  }

  // An f32 that follows from rounded operands is only as exact as a half float.
  Tolerance tolerance_for(const Tensor& expected, DType dtype) const {
    const bool is_rounded = rounds_operands();
    Tolerance usual = default_tolerance(is_rounded && dtype == DType::F32 ? DType::F16 : dtype);
    // A model's few outliers are rounded as coarsely as they are large, and that error reaches their neighbours.
    const double share_below = is_rounded || is_half(dtype) ? 1 : 0.99;
    if (is_float(expected.dtype())) usual.atol = std::max(usual.atol, usual.rtol * scale_of(expected, share_below));
    return tolerance_.or_else(usual);
  }

  // A framework may have saved a wider float.
  Tensor expected_as(const std::string& name, DType dtype) const {
    const Tensor& expected = expected_.at(name);
    return is_float(dtype) && is_float(expected.dtype()) && dtype != expected.dtype() ? expected.to(dtype) : expected;
  }

  ValueError error_of(const std::string& name, const Tensor& actual) const {
    const Tensor expected = expected_as(name, actual.dtype());
    const Tolerance tolerance = tolerance_for(expected, actual.dtype());
    ValueError error{name, INFINITY, INFINITY};
    if (expected.type() == actual.type()) {
      const Comparison comparison = compare(actual, expected, tolerance);
      error = {name, comparison.max_error, comparison.relative_l2};
      if (comparison.mismatches == 0) return error;
    }
    error.difference = find_difference(actual, expected, tolerance).value_or("");
    return error;
  }

  void record(const Tensors& tensors, bool is_as_run) {
    for (const auto& [name, tensor] : tensors) {
      if (!expected_.contains(name)) continue;
      errors_[name] = error_of(name, tensor);
      errors_[name].is_as_run = is_as_run;
      dtypes_[name] = tensor.dtype();
    }
  }

  // The values that one depends on, in order, other than constants.
  std::vector<std::string> suspects_of(const std::string& name, std::vector<std::string> compared) const {
    const std::set<std::string> names = behind(name);
    std::erase_if(compared, [&](const std::string& each) {
      return each == name || constant_.contains(each) || !names.contains(each);
    });
    return compared;
  }

  bool is_wrong_alone(const std::string& name) {
    if (cut_off_.insert(name).second) record(values_of(setup_, {name}), true);
    return !errors_.at(name).difference.empty();
  }

  // A value that is right clears all that it depends on, and one that is wrong leaves only those as suspects.
  std::string bisected(std::string bad, const std::vector<std::string>& compared) {
    for (std::vector<std::string> suspects = suspects_of(bad, compared); !suspects.empty();) {
      const std::string middle = suspects[suspects.size() / 2];
      const std::set<std::string> cleared = is_wrong_alone(middle) ? std::set<std::string>() : behind(middle);
      if (cleared.empty()) suspects = suspects_of(bad = middle, suspects);
      std::erase_if(suspects, [&](const std::string& each) { return cleared.contains(each); });
    }
    return bad;
  }

  // A value such as a mean can be right though what it reads is not. So the nearest suspects are each tried too.
  std::string narrowed_down(std::string bad, const std::vector<std::string>& compared) {
    constexpr size_t kNearest = 8;
    while (true) {
      bad = bisected(bad, compared);
      const std::vector<std::string> suspects = suspects_of(bad, compared);
      const auto nearest = std::span(suspects).last(std::min(kNearest, suspects.size()));
      const auto wrong = std::ranges::find_if(nearest, [&](const std::string& name) { return is_wrong_alone(name); });
      if (wrong == nearest.end()) return bad;
      bad = *wrong;
    }
  }

  Divergence divergence_at(const std::string& name, bool is_hidden) const {
    constexpr int kSingleSteps = 16;  // Most rules match fewer nodes.
    const Tensor expected = expected_as(name, dtypes_.at(name));
    Divergence found{errors_.at(name), origins_.at(name), expected, tolerance_for(expected, dtypes_.at(name)),
                     is_hidden};
    size_t nodes = 0;
    for (int64_t steps = 1; !found.reproducer && steps < 2 * std::ssize(order_);
         steps += steps < kSingleSteps ? 1 : steps) {
      Reproducer part = part_before(name, steps);
      if (std::exchange(nodes, part.cut.nodes.size()) == part.cut.nodes.size()) continue;
      if (still_differs(part, name)) found.reproducer = std::move(part);
    }
    return found;
  }

  // Each step takes in the latest of the nodes before the part, with those whose results are constant or not known.
  Reproducer part_before(const std::string& name, int64_t steps) const {
    Reproducer part{{.outputs = {{name}}}};
    std::set<std::string> edge = {name};
    for (auto latest = order_.rbegin(); latest != order_.rend() && steps > 0; ++latest) {
      if (edge.erase(*latest) == 0) continue;
      --steps;
      for (std::vector<std::string> pending = {*latest}; !pending.empty();) {
        const size_t place = makers_.at(pending.back());
        pending.pop_back();
        if (!part.cut.nodes.insert(place).second) continue;
        for (const std::string& read : names_read(document_.nodes[place])) {
          if (expected_.contains(read) && !constant_.contains(read)) {
            edge.insert(read);
          } else if (makers_.contains(read)) {
            pending.push_back(read);
          } else {
            part.cut.constants.insert(read);
          }
        }
      }
    }
    for (const std::string& each : edge) {
      if (makers_.contains(each) && part.cut.nodes.contains(makers_.at(each))) continue;
      const Tensor tensor = dtypes_.contains(each) ? expected_as(each, dtypes_.at(each)) : expected_.at(each);
      part.inputs.push_back({each, tensor});
      part.cut.inputs.push_back({each, {tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}}});
    }
    return part;
  }

  bool still_differs(Reproducer& part, const std::string& name) const {
    const Setup setup = for_fixed_graph(setup_);
    const Document document = part_of(document_, part.cut);
    const Feed feed{.inputs = part.inputs};
    if (error_of(name, step_values(setup, document, feed, {name}).at(name)).difference.empty()) return false;
    if (chosen_device(setup).kind == DeviceKind::Reference) return true;
    Compilation compilation = start_with_first_bounds(setup, document, feed);
    for (const auto& [rule, fired] : compilation.rule_report().counts) {
      if (fired > 0) part.rules.push_back(rule);
    }
    return true;
  }

  Setup setup_;
  const Document& document_;
  const ToleranceOptions& tolerance_;
  const Feed feed_;
  std::map<std::string, size_t> makers_;  // The places of the nodes.
  std::vector<std::string> order_;
  std::map<std::string, Origin> origins_;
  std::set<std::string> constant_;
  std::set<std::string> cut_off_;  // Their errors are from runs that stored nothing else.
  Tensors expected_;               // The graph's inputs and variables are among them.
  std::map<std::string, ValueError> errors_;
  std::map<std::string, DType> dtypes_;
};

}  // namespace

DiffReport diff_values(const Setup& setup, const Document& document, const std::string& against,
                       const ToleranceOptions& tolerance) {
  return Differ(setup, document, tolerance).run(against);
}

}  // namespace heddle::cli
