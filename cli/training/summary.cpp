#include "cli/training/summary.h"

#include <set>

#include "cli/terminal/terminal.h"
#include "runtime/support/escape.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

constexpr int kNamesShown = 4;

// PyTorch's two exporters give such names to the tensors that they compute from parameters.
bool has_exporters_name(std::string_view name) {
  constexpr std::string_view kValue = "val_";
  return name.starts_with("onnx::") ||
         (name.starts_with(kValue) && name.find_first_not_of("0123456789", kValue.size()) == std::string_view::npos);
}

}  // namespace

std::string weights_table(std::span<const Weight> weights) {
  std::vector<std::vector<std::string>> rows;
  for (const Weight& weight : weights)
    rows.push_back({printable(weight.name), to_string(weight.type), first_few(weight.readers, kNamesShown)});
  return table(rows, "lll");
}

std::string weights_summary(std::span<const Weight> weights, std::span<const ConstantSpec> candidates) {
  std::set<std::string_view> trained;
  std::vector<std::string> names, tied, folded, fixed;
  int64_t values = 0;
  for (const Weight& weight : weights) {
    trained.insert(weight.name);
    values += weight.type.size();
    names.push_back(quote(weight.name));
    if (weight.readers.size() > 1) tied.push_back(names.back());
    if (has_exporters_name(weight.name)) folded.push_back(names.back());
  }
  for (const auto& [name, tensor, location, is_literal] : candidates) {
    if (is_float(tensor.dtype()) && !trained.contains(name)) fixed.push_back(quote(name));
  }
  const auto line = [](std::string_view what, const std::vector<std::string>& items) {
    return items.empty() ? "" : fmt::format("  {}: {}\n", what, first_few(items, kNamesShown));
  };
  return fmt::format("training {} with {}\n", plural(weights.size(), "weight"), plural(values, "value")) +
         line("trained", names) + line("tied, since several nodes read each", tied) +
         line("made by the exporter, perhaps by folding several weights", folded) + line("not trained", fixed);
}

}  // namespace heddle::cli
