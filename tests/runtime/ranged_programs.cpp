#include "tests/runtime/ranged_programs.h"

#include <numeric>
#include <utility>

#include <doctest/doctest.h>

#include "runtime/support/arithmetic.h"
#include "tests/runtime/programs.h"

namespace heddle::testing {
namespace {

using enum SizeFormula::Op;

constexpr const char* kPlaceInC = R"(
void place(void* const* arguments, long begin, long end, void* scratch) {
  const float* from = arguments[0];
  float* to = arguments[1];
  const long *sizes = arguments[2], width = sizes[1], start = sizes[2], pitch = sizes[3];
  for (long i = begin; i < end; ++i) to[i / width * pitch + start + i % width] = from[i];
})";

constexpr const char* kPlaceInPtx = R"(.version 8.0
.target sm_80
.address_size 64
.visible .entry place(.param .u64 from, .param .u64 to, .param .u64 sizes) {
  .reg .pred %p;
  .reg .b32 %r;
  .reg .b64 %from, %to, %sizes, %count, %width, %start, %pitch, %i, %row, %column;
  ld.param.u64 %from, [from];
  ld.param.u64 %to, [to];
  ld.param.u64 %sizes, [sizes];
  ld.global.u64 %count, [%sizes];
  ld.global.u64 %width, [%sizes+8];
  ld.global.u64 %start, [%sizes+16];
  ld.global.u64 %pitch, [%sizes+24];
  mov.u32 %r, %ctaid.x;
  cvt.u64.u32 %i, %r;
  setp.ge.u64 %p, %i, %count;
  @%p ret;
  div.u64 %row, %i, %width;
  rem.u64 %column, %i, %width;
  mad.lo.u64 %start, %row, %pitch, %start;
  add.u64 %start, %start, %column;
  mad.lo.u64 %from, %i, 4, %from;
  mad.lo.u64 %to, %start, 4, %to;
  ld.global.b32 %r, [%from];
  st.global.b32 [%to], %r;
  ret;
}
)";

}  // namespace

Draft::Draft(const std::string& target) : program{.target = target, .kernels = example_program(target).kernels} {
  static const std::string object = compile_c(kPlaceInC);
  program.kernels.push_back({"place", target == "cpu" ? object : kPlaceInPtx});
}

Live Draft::add(const SizeFormula& formula, const Facts& facts) {
  program.formulas.push_back(formula);
  facts_.push_back(formula.op == Constant ? Facts{formula.value, formula.value, ""} : facts);
  return {static_cast<int32_t>(facts_.size() - 1)};
}

Live Draft::size(const std::string& name, int64_t low, int64_t high, bool is_measured) {
  program.sizes.push_back({name, low, high, low, is_measured});
  return add({.op = Size, .value = std::ssize(program.sizes) - 1}, {low, high, name});
}

Live Draft::sum(Live a, Live b) {
  const Facts x = facts_[a.formula], y = facts_[b.formula];
  return add({Add, {a.formula, b.formula}}, {x.low + y.low, x.high + y.high, x.text + "+" + y.text});
}

Live Draft::product(Live a, Live b) {
  const Facts x = facts_[a.formula], y = facts_[b.formula];
  return add({Mul, {a.formula, b.formula}}, {x.low * y.low, x.high * y.high, x.text + "*" + y.text});
}

Slice Draft::add_port(std::vector<Port>& ports, Storage storage, Port port, const std::vector<Live>& dims) {
  Live bytes = number(size_of(port.type.dtype));
  for (const Live dim : dims) {
    const auto [low, high, text] = facts_[dim.formula];
    port.type.shape.push_back(high);
    port.dims.push_back(low == high ? PortDim() : PortDim{dim, low, text});
    bytes = product(bytes, dim);
  }
  ports.push_back(port);
  return {storage, static_cast<int32_t>(ports.size() - 1), 0, port.type.bytes(), dims.empty() ? Live() : bytes};
}

Slice Draft::input(const std::string& name, const std::vector<Live>& dims, DType dtype) {
  return add_port(program.inputs, Storage::Input, {name, {dtype}}, dims);
}

Slice Draft::output(const std::string& name, const std::vector<Live>& dims) {
  return add_port(program.outputs, Storage::Output, {name}, dims);
}

Slice Draft::temporary(Live count) {
  const int64_t bytes = 4 * facts_[count.formula].high;
  const int64_t offset = std::exchange(program.arena_bytes, round_up(program.arena_bytes + bytes, kBufferAlignment));
  return {Storage::Arena, 0, offset, bytes, product(count, number(4))};
}

Launch& Draft::place(Slice from, Slice to, Live rows, Live width, Live start, Live pitch) {
  const Live count = product(rows, width);
  const Slice sizes{Storage::Sizes, 0, 8 * std::ssize(program.size_block), 32};
  program.size_block.insert(program.size_block.end(), {count, width, start, pitch});
  program.step.push_back({Launch{
      .kernel = 1,
      .size = {.grid = {facts_[count.formula].high, 1, 1}},
      .arguments = {Argument::pointer(from, false), Argument::pointer(to, true), Argument::pointer(sizes, false)},
      .live = {.grid = {count}},
      .takes_larger_grid = true}});
  return std::get<Launch>(program.step.back().action);
}

Draft passing_on(const std::string& target) {
  Draft draft(target);
  const Live n = draft.size("n", 0, 100);
  const Slice x = draft.input("x", {n}), y = draft.output("y", {n}), between = draft.temporary(n);
  draft.copy_by_kernel(x, between, n);
  draft.copy_by_kernel(between, y, n);
  return draft;
}

Draft decoder(const std::string& target, int64_t most, bool grows_in_place) {
  Draft draft(target);
  const Live batch = draft.size("batch", 1, 3), past = draft.size("past", 0, most), tokens = draft.size("tokens", 1, 4);
  const Live total = draft.sum(past, tokens), pitch = grows_in_place ? draft.number(most + 8) : total;
  const Slice cache = draft.input("cache", {batch, past}), x = draft.input("x", {batch, tokens});
  Slice present = draft.output("present", {batch, total});
  if (grows_in_place) {
    draft.program.growths = {{.input = 0, .output = 0, .axis = 1, .capacity = most + 8}};
    present = {Storage::Output, 0, 0, 3 * (most + 8) * 4, draft.product(draft.product(batch, pitch), draft.number(4))};
  } else {
    draft.place(cache, present, batch, past, draft.number(0), pitch);
  }
  draft.place(x, present, batch, tokens, past, pitch);
  const Slice echo = draft.output("echo", {batch, tokens});
  draft.program.step.push_back({Copy{x, echo}});
  return draft;
}

void for_each_device(const std::function<void(const std::string& target, const Device&)>& test) {
  std::vector<std::string> names = {"cpu", "emu"};
  if (find_device("auto").kind == DeviceKind::Cuda) names.emplace_back("auto");
  for (const std::string& name : names) {
    CAPTURE(name);
    test(name == "cpu" ? "cpu" : "sm_80", find_device(name, 2));
  }
}

Tensor counting(const Shape& shape, double first) {
  std::vector<double> values(element_count(shape));
  std::iota(values.begin(), values.end(), first);
  return Tensor::of_floats(values).reshaped(shape);
}

}  // namespace heddle::testing
