// The recurrent ops, as a loop for each direction. One product before the loop serves the inputs of all steps, and the
// state stays in f32 or wider.
#include <algorithm>

#include "compiler/ops/builtin/activations.h"
#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"
#include "compiler/ops/control/loops.h"
#include "runtime/support/text.h"

namespace heddle::builtin {
namespace {

enum Input : uint8_t { kX, kW, kR, kBias, kLengths, kInitialHidden, kInitialCell, kPeepholes };

struct Function {
  std::string_view name;
  int parameters;
  double alpha, beta;  // Their defaults.
  Term (*formula)(Term x, Term alpha, Term beta);
};

constexpr Function kFunctions[] = {
    {"Relu", 0, 0, 0, [](Term x, Term, Term) { return relu(x); }},
    {"Tanh", 0, 0, 0, [](Term x, Term, Term) { return apply(ScalarOp::Tanh, x); }},
    {"Sigmoid", 0, 0, 0, [](Term x, Term, Term) { return sigmoid(x); }},
    {"Softsign", 0, 0, 0, [](Term x, Term, Term) { return softsign(x); }},
    {"Softplus", 0, 0, 0, [](Term x, Term, Term) { return softplus(x); }},
    {"LeakyRelu", 1, 0.01, 0, [](Term x, Term a, Term) { return leaky_relu(x, a); }},
    {"ThresholdedRelu", 1, 1, 0, [](Term x, Term a, Term) { return thresholded_relu(x, a); }},
    {"Elu", 1, 1, 0, [](Term x, Term a, Term) { return elu(x, a); }},
    {"HardSigmoid", 2, 0.2, 0.5, hard_sigmoid},
    {"Affine", 2, 1, 0, [](Term x, Term a, Term b) { return a * x + b; }},
    {"ScaledTanh", 2, 1, 1, [](Term x, Term a, Term b) { return a * apply(ScalarOp::Tanh, b * x); }},
};

// The functions that take an alpha or a beta consume those lists in turn.
std::vector<Function> activations(const Expansion& e, const std::vector<std::string>& defaults, int64_t directions) {
  std::vector<std::string> names = defaults, known;
  if (directions == 2) names.insert(names.end(), defaults.begin(), defaults.end());
  if (e.has("activations")) names = e.get<std::vector<std::string>>("activations");
  in_range("the number of 'activations'", std::ssize(names), std::ssize(defaults) * directions);
  const auto next = [&](std::string_view list, size_t& used, double& parameter) {
    if (e.has(list) && used < e.get<std::vector<double>>(list).size())
      parameter = e.get<std::vector<double>>(list)[used++];
  };
  for (const Function& function : kFunctions) known.emplace_back(function.name);
  std::vector<Function> chosen;
  for (size_t alphas = 0, betas = 0; const std::string& name : names) {
    const auto* found =
        std::ranges::find_if(kFunctions, [&](const Function& each) { return same_ignoring_case(each.name, name); });
    if (found == std::end(kFunctions)) fail_input("unknown activation {}{}", quote(name), suggestion(name, known));
    Function& function = chosen.emplace_back(*found);
    if (function.parameters > 0) next("activation_alpha", alphas, function.alpha);
    if (function.parameters > 1) next("activation_beta", betas, function.beta);
  }
  return chosen;
}

// What a cell sees at one step of one direction. Its tensors and subscripts are [batch, hidden].
struct Step {
  const Expansion& e;
  const Iteration& iteration;
  int64_t direction;
  Dim steps;
  Term time;
  std::span<const Function> functions;
  const Value* projected;  // This step's input times W: [batch, gates * hidden].
  Values state;            // The hidden state, then any other.

  // One of the op's operands, or null.
  const Value* input(Input which) const {
    return e.input(which) != nullptr ? iteration.capture(e.input(which)) : nullptr;
  }
  Dim hidden() const { return state[0]->shape()[1]; }
  Term column(int gate, const Terms& i) const { return i[1] + gate * hidden(); }
  Term function(int position, Term x) const {
    const Function& f = functions[position];
    return f.formula(x, constant_like(x, f.alpha), constant_like(x, f.beta));
  }
  Term activate(int position, Term x) const {
    return function(position, e.has("clip") ? clamp(x, -number(e, "clip", x), number(e, "clip", x)) : x);
  }
  Term biased(Term x, Dim start, int gate, const Terms& i) const {
    return e.input(kBias) != nullptr ? x + read(input(kBias), {direction, column(gate, i) + start}) : x;
  }
  Term from_input(int gate, const Terms& i) const {
    return biased(read(projected, {i[0], column(gate, i)}), 0, gate, i);
  }
  // `product` is what `recur` gave for the gates from `first` on.
  Term from_state(const Value* product, int gate, const Terms& i, int first = 0) const {
    return biased(read(product, {i[0], column(gate - first, i)}), projected->shape()[1], gate, i);
  }
  Term gate(const Value* product, int gate, const Terms& i) const {
    return from_input(gate, i) + from_state(product, gate, i);
  }
  Value* recur(const Value* h, int first, int gates) const {
    return iteration.builder.reduce({h->dtype(), {h->shape()[0], gates * hidden()}}, ReduceOp::Sum, {hidden()},
                                    [&](const Terms& i, const Terms& k) {
                                      return read(h, {i[0], k[0]}) *
                                             read(input(kR), {direction, column(first, i), k[0]});
                                    });
  }
  Value* map(const Element& element) const { return iteration.builder.map(state[0]->type, element); }
  // `value` where the sequence has not ended, else `otherwise`.
  Value* while_running(Value* value, const Element& otherwise) const {
    if (e.input(kLengths) == nullptr) return value;
    return map([&](const Terms& i) {
      const Term length = checked(read(input(kLengths), {i[0]}), steps + 1);
      return select(lt(time, length), read(value, i), otherwise(i));
    });
  }
};

struct Cell {
  int gates, states;
  std::vector<std::string> activations;
  Values (*advance)(const Step&);
};

Values plain_cell(const Step& s) {
  const Value* product = s.recur(s.state[0], 0, 1);
  return {s.map([&](const Terms& i) { return s.activate(0, s.gate(product, 0, i)); })};
}

Values gru_cell(const Step& s) {
  enum : uint8_t { kUpdate, kReset, kCandidate };
  const Value* h = s.state[0];
  const bool resets_late = flag(s.e, "linear_before_reset");
  const Value *product = s.recur(h, 0, resets_late ? 3 : 2), *after_reset = nullptr;
  const auto open = [&](int gate, const Terms& i) { return s.activate(0, s.gate(product, gate, i)); };
  if (!resets_late) {
    after_reset = s.recur(s.map([&](const Terms& i) { return open(kReset, i) * read(h, i); }), kCandidate, 1);
  }
  return {s.map([&](const Terms& i) {
    const Term recurrent = resets_late ? open(kReset, i) * s.from_state(product, kCandidate, i)
                                       : s.from_state(after_reset, kCandidate, i, kCandidate);
    const Term update = open(kUpdate, i);
    return (1 - update) * s.activate(1, s.from_input(kCandidate, i) + recurrent) + update * read(h, i);
  })};
}

Values lstm_cell(const Step& s) {
  enum : uint8_t { kIn, kOut, kForget, kCandidate };
  const Value *product = s.recur(s.state[0], 0, 4), *old = s.state[1], *peepholes = s.input(kPeepholes);
  const auto open = [&](int gate, const Value* cell, const Terms& i) {
    const Term sum = s.gate(product, gate, i);
    if (peepholes == nullptr) return s.activate(0, sum);
    return s.activate(0, sum + read(peepholes, {s.direction, s.column(gate, i)}) * read(cell, i));
  };
  Value* cell = s.map([&](const Terms& i) {
    const Term in = open(kIn, old, i), forget = flag(s.e, "input_forget") ? 1 - in : open(kForget, old, i);
    return forget * read(old, i) + in * s.activate(1, s.gate(product, kCandidate, i));
  });
  return {s.map([&](const Terms& i) { return open(kOut, cell, i) * s.function(2, read(cell, i)); }), cell};
}

struct Sizes {
  Dim steps, batch, hidden;
  int64_t directions;
  bool reversed, batch_first;

  // The time that a direction reaches after that many steps, and the other way round.
  Term time_of(int64_t direction, Term done) const { return reversed || direction == 1 ? steps - 1 - done : done; }

  // Sequences and states have the batch second, or first under `layout`.
  template <class T>
  std::vector<T> laid_out(std::vector<T> items) const {
    if (batch_first) std::swap(items[0], items[1]);
    return items;
  }
};

Sizes checked_sizes(Expansion& e, const Cell& cell) {
  const int direction = option(e, "direction", {"forward", "reverse", "bidirectional"});
  Sizes n{.directions = direction == 2 ? 2 : 1, .reversed = direction == 1, .batch_first = flag(e, "layout")};
  const Dims x = n.laid_out(of_rank(e, kX, 3)->shape());
  n.steps = in_range(e, "the sequence's length", x[0], 1);
  n.batch = x[1];
  n.hidden = e.has("hidden_size") ? count(e, "hidden_size") : of_rank(e, kR, 3)->shape()[2];
  of_shape(e, kW, {n.directions, cell.gates * n.hidden, x[2]});
  of_shape(e, kR, {n.directions, cell.gates * n.hidden, n.hidden});
  of_shape(e, kBias, {n.directions, 2 * cell.gates * n.hidden});
  of_shape(e, kLengths, {n.batch});
  for (int state = 0; state < cell.states; ++state) {
    of_shape(e, kInitialHidden + state, n.laid_out(Dims{n.directions, n.batch, n.hidden}));
  }
  if (cell.states > 1) of_shape(e, kPeepholes, {n.directions, 3 * n.hidden});
  return n;
}

// Of one direction: [time, batch, gates * hidden].
Value* projection(Expansion& e, const Cell& cell, const Sizes& n, int64_t direction) {
  const Value* x = e.input(kX);
  return e.reduce({widened(x->dtype()), {n.steps, n.batch, cell.gates * n.hidden}}, ReduceOp::Sum,
                  {e.input(kW)->shape()[2]}, [&](const Terms& i, const Terms& k) {
                    return read(x, n.laid_out(with(i, 2, k[0]))) * read(e.input(kW), {direction, i[2], k[0]});
                  });
}

Values initial_state(Expansion& e, const Cell& cell, const Sizes& n, int64_t direction) {
  const DType dtype = widened(e.input(kX)->dtype());
  Values state;
  for (int s = 0; s < cell.states; ++s) {
    const Value* initial = e.input(kInitialHidden + s);
    state.push_back(e.map({dtype, {n.batch, n.hidden}}, [&](const Terms& i) {
      return initial != nullptr ? read(initial, n.laid_out(joined({direction}, i))) : real(0, dtype);
    }));
  }
  return state;
}

// The last state and then, if Y is wanted, the hidden state of every step in the order of their running.
Values run_direction(Expansion& e, const Cell& cell, const Sizes& n, int64_t direction,
                     std::span<const Function> functions) {
  Value* projected = projection(e, cell, n, direction);
  const auto body = [&](const Iteration& iteration) {
    const Term time = n.time_of(direction, clamp(read(iteration.number, {}), 0, n.steps - 1));
    // A plain copy of the step's slice, so that its gradient is a slice too, and not a whole sequence for each step.
    const Value* slice = iteration.builder.map({projected->dtype(), from(projected->shape(), 1)}, [&](const Terms& i) {
      return read(iteration.capture(projected), joined({time}, i));
    });
    const Step step{e, iteration, direction, n.steps, time, functions, slice, iteration.carried};
    const Values next = cell.advance(step);
    IterationResult result;
    for (int s = 0; s < cell.states; ++s)
      result.carried.push_back(step.while_running(next[s], elements_of(step.state[s])));
    if (e.output_count(0) != 0) {
      result.stacked = {step.while_running(next[0], [&](const Terms&) { return real(0, next[0]->dtype()); })};
    }
    return result;
  };
  return add_loop(e, {.limit = spelled_out(e, {DType::I64}, {n.steps}),
                      .carried = initial_state(e, cell, n, direction),
                      .body = body});
}

void define_layer(Expansion& e, const Cell& cell) {
  const Sizes n = checked_sizes(e, cell);
  const std::vector<Function> functions = activations(e, cell.activations, n.directions);
  std::vector<Values> runs;
  for (int64_t direction = 0; direction < n.directions; ++direction) {
    runs.push_back(
        run_direction(e, cell, n, direction, std::span(functions).subspan(direction * cell.activations.size())));
  }
  const auto either = [&](Term direction, const std::function<Term(int64_t)>& element) {
    return select(eq(direction, 0), element(0), element(n.directions - 1));
  };
  const DType dtype = e.input(kX)->dtype();
  for (int s = 0; s < cell.states; ++s) {
    e.set_output(1 + s, e.map({dtype, n.laid_out(Dims{n.directions, n.batch, n.hidden})}, [&](const Terms& given) {
      const Terms i = n.laid_out(given);
      const Term last = either(i[0], [&](int64_t direction) { return read(runs[direction][s], {i[1], i[2]}); });
      if (e.input(kLengths) == nullptr || e.input(kInitialHidden + s) == nullptr) return last;
      // ONNX doesn't say what an empty sequence ends in. ONNX Runtime gives zeros, and not the initial state.
      return select(eq(read(e.input(kLengths), {i[1]}), 0), constant_like(last, 0), last);
    }));
  }
  if (e.output_count(0) == 0) return;
  const Dims shape =
      n.batch_first ? Dims{n.batch, n.steps, n.directions, n.hidden} : Dims{n.steps, n.directions, n.batch, n.hidden};
  e.set_output(0, e.map({dtype, shape}, [&](const Terms& given) {
    const Terms i = n.batch_first ? Terms{given[1], given[2], given[0], given[3]} : given;
    return either(i[1], [&](int64_t direction) {
      return read(runs[direction].back(), {n.time_of(direction, i[0]), i[2], i[3]});
    });
  }));
}

#define OPERANDS "X:float W:=X R:=X B?:=X sequence_lens?:index initial_h?:=X"
#define ATTRIBUTES                                                                                                \
  "activation_alpha:f32[] activation_beta:f32[] activations:string[] clip:f32 direction=forward hidden_size:i64 " \
  "layout=0"

constexpr Definition kRecurrentOps[] = {
    {"RNN", OPERANDS " -> Y? Y_h?; " ATTRIBUTES, "A plain recurrent layer.",
     [](Expansion& e) { define_layer(e, {1, 1, {"Tanh"}, plain_cell}); }},
    {"GRU", OPERANDS " -> Y? Y_h?; " ATTRIBUTES " linear_before_reset=0", "A gated recurrent layer.",
     [](Expansion& e) { define_layer(e, {3, 1, {"Sigmoid", "Tanh"}, gru_cell}); }},
    {"LSTM", OPERANDS " initial_c?:=X P?:=X -> Y? Y_h? Y_c?; " ATTRIBUTES " input_forget=0",
     "A long short-term memory layer.",
     [](Expansion& e) { define_layer(e, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_cell}); }},
};

}  // namespace

void add_recurrent(Registry& registry) { add_all(registry, kRecurrentOps); }

}  // namespace heddle::builtin
