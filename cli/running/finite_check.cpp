#include "cli/running/finite_check.h"

#include <algorithm>

#include "cli/inspecting/culprit.h"
#include "cli/running/first_bounds.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

// The search repeats at most this much of the run, unless the state had gone bad before the last copy.
constexpr double kMillisecondsBetweenCopies = 30'000;

bool holds(const Snapshot& state, const std::string& name, NonFinite::Kind kind) {
  const Tensor* variable = find_tensor(state.variables, name);
  const Tensor* tensor = variable ? variable : find_tensor(state.carried, name);
  const std::optional<NonFinite> worst = tensor ? worst_element(*tensor) : std::nullopt;
  return worst && worst->kind >= kind;
}

// The value that a variable or a carried input gets from the step before. It is empty for any other input.
std::string update_of(const std::string& name, const Document& document, const Feed& feed) {
  for (const auto& [initial, update] : document.variables) {
    if (initial.name == name) return update.name;
  }
  const auto carry = std::ranges::find(feed.carries, name, &CarriedPair::input);
  return carry == feed.carries.end() ? "" : carry->output;
}

Setup storing_everything(Setup setup, const Document& document) {
  std::vector<std::string>& dumps = setup.request.bindings.dumps;
  if (!document.nodes.empty()) dumps.emplace_back("*");
  for (const InputSpec& input : document.inputs) dumps.push_back(input.name);
  for (const auto& [initial, update] : document.variables) dumps.insert(dumps.end(), {initial.name, update.name});
  setup.request.on_warning = {};
  setup.request.tuning.clear();
  return setup;
}

RunError error_for(const Culprit& culprit, int64_t step) {
  const Value& value = *culprit.value;
  const std::string element = to_string(culprit.element);
  if (!value.producer)
    return RunError(fmt::format("in step {}, {} holds {} from the start", step, quote(value.name), element));
  const Origin& origin = value.producer->origin;
  if (value.producer->as<Constant>())
    return RunError(fmt::format("in step {}, {} holds {}", step, origin.label, element), origin.location);
  const std::string cause = !culprit.mask                ? "finite operands"
                            : culprit.mask->name.empty() ? "an infinite constant"
                                                         : "the infinities in " + quote(culprit.mask->name);
  return RunError(
      fmt::format("in step {}, {} makes {} of {} from {}", step, origin.label, element, quote(value.name), cause),
      origin.location);
}

}  // namespace

void FiniteCheck::check_outputs(bool are_carried) const {
  const Stepper& stepper = runner_.stepper();
  for (size_t i = 0; i < stepper.program().outputs.size(); ++i) {
    if ((std::ranges::count(stepper.carries(), i, &Carry::output) > 0) != are_carried) continue;
    if (const auto element = worst_element(stepper.output(i)))
      throw BadOutput{stepper.program().outputs[i].name, *element};
  }
}

void FiniteCheck::after_step() {
  check_outputs(false);
  if (since_latest_.milliseconds() < kMillisecondsBetweenCopies || !runner_.document()) return;
  latest_ = runner_.stepper().snapshot();
  since_latest_ = {};
}

Snapshot FiniteCheck::state_after(int64_t step) {
  const Snapshot& start = latest_ && latest_->steps <= step ? *latest_ : first_;
  if (start.steps == step || (start.variables.empty() && runner_.feed().carries.empty())) {
    return {start.variables, step, start.seed, start.carried};
  }
  runner_.stepper().restore(start);
  runner_.run({.steps = step - start.steps}, start.steps - first_.steps);
  return runner_.stepper().snapshot();
}

// Nothing if the state was bad from the start, or if no earlier step made it so, as where a file gives it anew.
std::optional<int64_t> FiniteCheck::step_that_spoils(const std::string& name, NonFinite::Kind kind, int64_t before) {
  if (holds(first_, name, kind)) return std::nullopt;
  const Snapshot& start = latest_ && latest_->steps < before && !holds(*latest_, name, kind) ? *latest_ : first_;
  bool is_spoiled = false;
  runner_.stepper().restore(start);
  runner_.run({.steps = before - 1 - start.steps,
               .after_each = [&](int64_t) { is_spoiled = holds(runner_.stepper().snapshot(), name, kind); },
               .is_interrupted = [&] { return is_spoiled; }},
              start.steps - first_.steps);
  return is_spoiled ? std::optional(runner_.stepper().steps_taken()) : std::nullopt;
}

RunError FiniteCheck::locate(std::string name, int64_t step) {
  const Document& document = *runner_.document();
  const Setup setup = storing_everything(runner_.setup(), document);
  const Compilation typed = start_with_first_bounds(setup, document, runner_.feed());
  Runner probe(setup, document, runner_.feed());
  while (true) {
    probe.stepper().restore(state_after(step - 1));
    probe.run({}, step - 1 - first_.steps);
    const std::optional<Culprit> culprit = find_culprit(typed.graph(), probe.stepper().outputs(), name);
    if (!culprit) {
      return RunError(
          fmt::format("in step {}, {} is finite once every value is stored, so a rule or a fusion makes the fault; try "
                      "--disable-rule or -O0",
                      step, quote(name)));
    }
    const std::string& source = culprit->value->name;
    name = culprit->value->producer ? "" : update_of(source, document, runner_.feed());
    const std::optional<int64_t> earlier =
        name.empty() ? std::nullopt : step_that_spoils(source, culprit->element.kind, step);
    if (!earlier) return error_for(*culprit, step);
    step = *earlier;
  }
}

void FiniteCheck::explain(const BadOutput& bad) {
  const int64_t step = runner_.stepper().steps_taken();
  const std::string seen =
      fmt::format("in step {}, the output {} holds {}", step, quote(bad.name), to_string(bad.element));
  RunError error = runner_.document() ? locate(bad.name, step) : RunError(seen);
  error.notes.push_back(
      {.message = runner_.document() ? seen : "run the graph itself to find the node where that began"});
  throw std::move(error);
}

}  // namespace heddle::cli
