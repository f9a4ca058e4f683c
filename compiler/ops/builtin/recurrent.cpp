// The recurrent ops, as a recurrence for each direction. One product before it serves the inputs of all steps, and the
// state stays in f32 or wider.
#include <algorithm>

#include "compiler/builder/recurrence.h"
#include "compiler/ops/builtin/activations.h"
#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"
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

struct Sizes {
  Dim steps, batch, hidden;
  int64_t directions;
  bool reversed, batch_first;

  bool runs_backwards(int64_t direction) const { return reversed || direction == 1; }
  // Sequences and states have the batch second, or first under `layout`.
  template <class T>
  std::vector<T> laid_out(std::vector<T> items) const {
    if (batch_first) std::swap(items[0], items[1]);
    return items;
  }
};

// What a cell sees of one direction. Its tensors and subscripts are [time, batch, hidden].
struct Run {
  Expansion& e;
  const Sizes& n;
  int64_t direction;
  std::span<const Function> functions;
  const Value* projected;  // The input times W: [time, batch, gates * hidden].
  Values states;           // The hidden state, then any other, after each step.

  DType dtype() const { return projected->dtype(); }
  Term column(int gate, const Terms& i) const { return i[2] + gate * n.hidden; }
  Term before(int state, const Terms& i) const {
    const Value* given = e.input(kInitialHidden + state);
    const Term initial = given != nullptr ? read(given, n.laid_out(Terms{direction, i[1], i[2]})) : real(0, dtype());
    const Term time = n.runs_backwards(direction) ? i[0] + 1 : i[0] - 1;
    return select(inside(time, n.steps), read(states[state], with(i, 0, time)), initial);
  }

  Term function(int position, Term x) const {
    const Function& f = functions[position];
    return f.formula(x, constant_like(x, f.alpha), constant_like(x, f.beta));
  }
  Term activate(int position, Term x) const {
    return function(position, e.has("clip") ? clamp(x, -number(e, "clip", x), number(e, "clip", x)) : x);
  }

  Term biased(Term x, Dim start, int gate, const Terms& i) const {
    return e.input(kBias) != nullptr ? x + read(e.input(kBias), {direction, column(gate, i) + start}) : x;
  }
  Term from_input(int gate, const Terms& i) const {
    return biased(read(projected, with(i, 2, column(gate, i))), 0, gate, i);
  }
  // `product` is what `recur` gave for the gates from `first` on.
  Term from_state(const Value* product, int gate, const Terms& i, int first = 0) const {
    return biased(read(product, with(i, 2, column(gate - first, i))), projected->shape()[2], gate, i);
  }
  Term gate(const Value* product, int gate, const Terms& i) const {
    return from_input(gate, i) + from_state(product, gate, i);
  }

  Value* recur(const Element& h, int first, int gates) const {
    return e.reduce({dtype(), {n.steps, n.batch, gates * n.hidden}}, ReduceOp::Sum, {n.hidden},
                    [&](const Terms& i, const Terms& k) {
                      return h(with(i, 2, k[0])) * read(e.input(kR), {direction, column(first, i), k[0]});
                    });
  }
  Value* recur(int gates) const { return recur(std::bind_front(&Run::before, this, 0), 0, gates); }
  Value* map(const Element& element) const { return e.map(states[0]->type, element); }

  Term is_running(const Terms& i) const {
    return e.input(kLengths) == nullptr ? always() : lt(i[0], checked(read(e.input(kLengths), {i[1]}), n.steps + 1));
  }
  // A sequence that has ended keeps its state.
  Value* next(int state, const Element& element) const {
    return map([&](const Terms& i) { return select(is_running(i), element(i), before(state, i)); });
  }
};

struct Cell {
  int gates, states;
  std::vector<std::string> activations;
  Values (*advance)(const Run&);
};

Values plain_cell(const Run& s) {
  const Value* product = s.recur(1);
  return {s.next(0, [&](const Terms& i) { return s.activate(0, s.gate(product, 0, i)); })};
}

Values gru_cell(const Run& s) {
  enum : uint8_t { kUpdate, kReset, kCandidate };
  const bool resets_late = flag(s.e, "linear_before_reset");
  const Value *product = s.recur(resets_late ? 3 : 2), *after_reset = nullptr;
  const auto open = [&](int gate, const Terms& i) { return s.activate(0, s.gate(product, gate, i)); };
  if (!resets_late) {
    const Value* reset = s.map([&](const Terms& i) { return open(kReset, i) * s.before(0, i); });
    after_reset = s.recur(elements_of(reset), kCandidate, 1);
  }
  return {s.next(0, [&](const Terms& i) {
    const Term recurrent = resets_late ? open(kReset, i) * s.from_state(product, kCandidate, i)
                                       : s.from_state(after_reset, kCandidate, i, kCandidate);
    const Term update = open(kUpdate, i);
    return (1 - update) * s.activate(1, s.from_input(kCandidate, i) + recurrent) + update * s.before(0, i);
  })};
}

Values lstm_cell(const Run& s) {
  enum : uint8_t { kIn, kOut, kForget, kCandidate };
  const Value *product = s.recur(4), *peepholes = s.e.input(kPeepholes);
  const auto open = [&](int gate, Term cell, const Terms& i) {
    const Term sum = s.gate(product, gate, i);
    return s.activate(0, peepholes == nullptr ? sum : sum + read(peepholes, {s.direction, s.column(gate, i)}) * cell);
  };
  Value* cell = s.next(1, [&](const Terms& i) {
    const Term old = s.before(1, i), in = open(kIn, old, i);
    const Term forget = flag(s.e, "input_forget") ? 1 - in : open(kForget, old, i);
    return forget * old + in * s.activate(1, s.gate(product, kCandidate, i));
  });
  return {s.next(0, [&](const Terms& i) { return open(kOut, read(cell, i), i) * s.function(2, read(cell, i)); }), cell};
}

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

Run run_direction(Expansion& e, const Cell& cell, const Sizes& n, int64_t direction,
                  std::span<const Function> functions) {
  Run run{e, n, direction, functions, projection(e, cell, n, direction)};
  Recurrences cycles(e);
  for (int s = 0; s < cell.states; ++s)
    run.states.push_back(cycles.declare({run.dtype(), {n.steps, n.batch, n.hidden}}));
  for (size_t s = 0; Value* next : cell.advance(run)) cycles.define(run.states[s++], next);
  cycles.finish();
  for (Value*& state : run.states) state = cycles.resolved(state);
  return run;
}

void define_layer(Expansion& e, const Cell& cell) {
  const Sizes n = checked_sizes(e, cell);
  const std::vector<Function> functions = activations(e, cell.activations, n.directions);
  std::vector<Run> runs;
  for (int64_t direction = 0; direction < n.directions; ++direction) {
    runs.push_back(
        run_direction(e, cell, n, direction, std::span(functions).subspan(direction * cell.activations.size())));
  }
  const auto either = [&](Term direction, const std::function<Term(const Run&)>& element) {
    return select(eq(direction, 0), element(runs.front()), element(runs.back()));
  };
  const DType dtype = e.input(kX)->dtype();
  for (int s = 0; s < cell.states; ++s) {
    e.set_output(1 + s, e.map({dtype, n.laid_out(Dims{n.directions, n.batch, n.hidden})}, [&](const Terms& given) {
      const Terms i = n.laid_out(given);
      const Term last = either(i[0], [&](const Run& run) {
        return read(run.states[s], with(i, 0, n.runs_backwards(run.direction) ? 0 : n.steps - 1));
      });
      if (e.input(kLengths) == nullptr || e.input(kInitialHidden + s) == nullptr) return last;
      // ONNX doesn't say what an empty sequence ends in. ONNX Runtime gives zeros, and not the initial state.
      return select(eq(read(e.input(kLengths), {i[1]}), 0), constant_like(last, 0), last);
    }));
  }
  const Dims shape =
      n.batch_first ? Dims{n.batch, n.steps, n.directions, n.hidden} : Dims{n.steps, n.directions, n.batch, n.hidden};
  e.set_output(0, e.map({dtype, shape}, [&](const Terms& given) {
    const Terms i = n.batch_first ? Terms{given[1], given[0], given[3]} : Terms{given[0], given[2], given[3]};
    return zero_unless(runs[0].is_running(i),
                       either(given[n.batch_first ? 2 : 1], [&](const Run& run) { return read(run.states[0], i); }));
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
