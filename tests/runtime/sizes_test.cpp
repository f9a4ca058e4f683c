// Programs whose dims depend on sizes: binding, measuring, replaying, and what a file may not say about them.
#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include "runtime/emulator/emulator.h"
#include "runtime/execution/loaded_program.h"
#include "runtime/program/file.h"
#include "runtime/program/inspect.h"
#include "runtime/session.h"
#include "runtime/steps.h"
#include "runtime/workbench.h"
#include "tests/runtime/programs.h"
#include "tests/runtime/ranged_programs.h"
#include "tests/support/system.h"

namespace heddle::testing {
namespace {

using enum SizeFormula::Op;
using Floats = std::vector<double>;

Tensor step_at_size(Session& session, const Tensor& x) {
  session.set_input("x", x);
  session.step();
  return session.output(0);
}

std::string file_bytes_of(const Program& program) {
  const TemporaryFolder folder;
  write_program(folder / "program", program);
  return read_text(folder / "program");
}

Program reread(const Draft& draft) { return parse_program(Bytes::from_string(file_bytes_of(draft.program))); }

Launch& launch_at(Draft& draft, size_t index) { return std::get<Launch>(draft.program.step[index].action); }

Tensor i64(int64_t value) { return Tensor::of(Scalar::from_int(value)); }

TEST_CASE("sizes: formulas wrap, and divide as terms do") {
  const auto value = [](SizeFormula::Op op, int64_t a, int64_t b) {
    const Program program{.formulas = {{.value = a}, {.value = b}, {op, {0, 1}}}};
    return SizeValues(program)[{2}];
  };
  CHECK(Shape{value(Div, -7, 2), value(Rem, -7, 2), value(FloorDiv, -7, 2), value(FloorMod, -7, 2)} ==
        Shape{-3, -1, -4, 1});
  for (const SizeFormula::Op op : {Div, Rem, FloorDiv, FloorMod}) {
    CHECK(value(op, 5, 0) == 0);
    CHECK(value(op, INT64_MIN, -1) == (op == Div || op == FloorDiv ? INT64_MIN : 0));
  }
  CHECK(value(Add, INT64_MAX, 1) == INT64_MIN);
  CHECK(Shape{value(Sub, 2, 5), value(Min, 2, 5), value(Max, 2, 5), value(Lt, 2, 2), value(Le, 2, 2)} ==
        Shape{-3, 2, 5, 0, 1});
  CHECK(Shape{value(Neg, 2, 0), value(Abs, -2, 0), value(Not, 0, 0), value(Select, 1, 9)} == Shape{-2, 2, 1, 9});
}

TEST_CASE("sizes: they go up and down from step to step") {
  for_each_device([](const std::string& target, const Device& device) {
    Session session(reread(passing_on(target)), device);
    for (const int64_t n : {3, 100, 0, 1, 37, 37, 36, 38, 0, 100}) {
      const Tensor x = counting({n}, static_cast<double>(session.steps_taken()));
      CHECK((step_at_size(session, x) == x));
    }
  });
}

TEST_CASE("sizes: inputs that don't fit are refused, and the last outputs stay") {
  Draft draft = decoder("cpu", 10, false);
  const Live batch{0}, past{1}, tokens{2}, total{3};
  draft.input("mask", {batch, total});
  draft.program.requirements = {{draft.apply(Le, past, draft.product(tokens, draft.number(4))),
                                 "Add 'y': the past is too long", in_file("graph.json:3:5")}};
  const Program program = reread(draft);
  CHECK(type_text(program.outputs[0]) == "f32[batch,past+tokens]");

  Session session(program, find_device("cpu", 1));
  const auto refusal = [&](const Shape& cache, const Shape& x, const Shape& mask) {
    const std::vector<NamedType> types = {{"cache", {.shape = cache}}, {"x", {.shape = x}}, {"mask", {.shape = mask}}};
    const auto outcome = [](const std::function<void()>& work) -> std::string {
      try {
        work();
      } catch (const InputError& error) {
        return (error.location ? to_string(error.location) + ": " : "") + error.message;
      }
      return "accepted";
    };
    const std::string from_types = outcome([&] { check_input_types(program, types); });
    CHECK(from_types == outcome([&] {
            for (const auto& [name, type] : types) session.set_input(name, counting(type.shape));
            session.step();
          }));
    return from_types;
  };
  CHECK(refusal({1, 2}, {1, 1}, {1, 3}) == "accepted");
  CHECK(refusal({1, 11}, {1, 1}, {1, 12}) == "the input 'cache': its dim 'past' is 11, outside its range 0..10");
  CHECK(refusal({1, 2}, {1, 0}, {1, 2}) == "the input 'x': its dim 'tokens' is 0, outside its range 1..4");
  CHECK(refusal({2}, {1, 1}, {1, 3}) == "the input 'cache': expected f32[batch,past], found f32[2]");
  CHECK(refusal({2, 2}, {3, 1}, {2, 3}) ==
        "the dim 'batch' is 2 in axis 0 of the input 'cache', and 3 in axis 0 of the input 'x'");
  CHECK(refusal({1, 2}, {1, 2}, {1, 3}) ==
        "the input 'mask': its dim 'past+tokens' is 3, and must be 4, where past is 2 and tokens is 2");
  CHECK(refusal({1, 5}, {1, 1}, {1, 6}) ==
        "graph.json:3:5: Add 'y': the past is too long, where past is 5 and tokens is 1");
  CHECK(session.output(0).floats() == Floats{1, 2, 1});

  const std::vector<TensorType> types =
      check_input_types(program, std::vector<NamedType>{{"cache", {.shape = {2, 9}}}});
  CHECK(to_string(types[1]) + to_string(types[2]) == "f32[2,1]f32[2,10]");
}

// y is x for up to two elements, and else x + x.
Draft with_variants(const std::string& target) {
  Draft draft(target);
  const Live n = draft.size("n", 0, 100), two = draft.number(2);
  const Slice x = draft.input("x", {n}), y = draft.output("y", {n});
  draft.copy_by_kernel(x, y, n).condition = draft.apply(Le, n, two);
  draft.program.checks = {"a value is negative"};
  Instruction& second = draft.program.step.emplace_back(add_instruction("Add 'y'", x, x, y));
  second.work = n;
  second.usual_work = 100;
  launch_at(draft, 1).condition = draft.apply(Lt, two, n);
  launch_at(draft, 1).live.grid[0] = n;
  return draft;
}

TEST_CASE("sizes: only the variant whose condition holds is launched") {
  for_each_device([](const std::string& target, const Device& device) {
    Session session(reread(with_variants(target)), device);
    // A kernel that takes no larger grid is replayed only with its own.
    for (const int64_t n : {2, 9, 9, 2, 2, 10, 10, 9}) {
      CHECK(step_at_size(session, counting({n})).floats().back() == (n <= 2 ? n : 2 * n));
      CHECK(session.tally().launches == 1);
    }
    const std::vector<Span> spans = session.profile_step();
    CHECK((!spans[0].ran && spans[1].ran));
    CHECK(spans[1].bytes == 3 * 9 * 4 + 4);
    CHECK(spans[1].flops == 9);
  });
}

TEST_CASE("sizes: a workbench runs a kernel at the sizes that it is given") {
  for_each_device([](const std::string& target, const Device& device) {
    Workbench bench({with_variants(target).program, with_variants(target).program}, device);
    for (const int64_t n : {2, 3}) {
      bench.set_inputs(0, std::array{counting({n})}, {{"n", n}});
      CHECK(bench.run(1)[0].floats() == (n == 2 ? Floats{1, 2} : Floats{2, 4, 6}));
      CHECK(std::ranges::min(bench.time(std::array<size_t, 2>{0, 1}, 20)) > 0);
    }
  });
}

TEST_CASE("sizes: the emulator shows a kernel only what is live and was written in this step") {
  Draft draft = passing_on("sm_80");
  const auto count_is = [&](size_t launch, Live count) {
    launch_at(draft, launch).live.grid[0] = draft.program.size_block[4 * launch] = count;
    draft.program.size_block[4 * launch + 1] = draft.number(100);
  };
  SUBCASE("even in a replay") {
    count_is(0, draft.apply(Max, {0}, draft.number(40)));
    Session session(draft.program, find_device("emu"));
    for (const int64_t n : {41, 40}) step_at_size(session, counting({n}));
    CHECK(session.tally().replayed_steps == 1);
    CHECK_THROWS_WITH_AS(step_at_size(session, counting({39})),
                         doctest::Contains("read of 4 bytes at offset 156 of a buffer (156 bytes) is out of bounds"),
                         RunError);
  }
  SUBCASE("whatever an earlier step wrote") {
    launch_at(draft, 1).condition = draft.apply(Ne, {0}, draft.number(3));
    Session session(draft.program, find_device("emu"));
    step_at_size(session, counting({5}));
    CHECK_THROWS_WITH_AS(step_at_size(session, counting({3})), "nothing wrote element 0 of the output 'y'", RunError);
  }
}

TEST_CASE("sizes: an empty input has zeros where a failed check reads") {
  for_each_device([](const std::string& target, const Device& device) {
    Draft draft(target);
    const Slice x = draft.input("x", {draft.size("n", 0, 100), draft.number(4)});
    draft.program.outputs = {{"y", {.shape = {4}}}};
    draft.program.checks = {"a value is negative"};
    draft.program.step = {add_instruction("Add 'y'", x, x, {Storage::Output, 0, 0, 16})};
    Session session(draft.program, device);
    CHECK(step_at_size(session, counting({1, 4})).floats() == Floats{2, 4, 6, 8});
    const Tensor y = step_at_size(session, Tensor({.shape = {0, 4}}, Bytes()));
    if (device.kind != DeviceKind::Cuda) CHECK(y.floats() == Floats(4));
  });
}

TEST_CASE("sizes: a capacity beyond the host's memory is refused only when it is needed") {
  Draft draft("cpu");
  const Live n = draft.size("n", 1, 1 << 20), square = draft.product(n, n);
  const Slice x = draft.input("x", {n}), y = draft.output("y", {n}), between = draft.temporary(square);
  draft.copy_by_kernel(x, between, n);
  draft.copy_by_kernel(between, y, n);
  Session session(draft.program, find_device("cpu", 1));
  CHECK((step_at_size(session, counting({5})) == counting({5})));
  CHECK_THROWS_WITH_AS(step_at_size(session, Tensor({.shape = {1 << 20}})),
                       doctest::Contains("out of memory: the program needs 4.0 TiB at these sizes"), RunError);
  CHECK((step_at_size(session, counting({6})) == counting({6})));
}

// y is the first `length` elements of x[n]. The size `kept` is measured.
Draft measuring(const std::string& target, const std::string& bound) {
  Draft draft(target);
  const Live n = draft.size("n", 0, 100), kept = draft.size("kept", 0, 8, true);
  const Slice x = draft.input("x", {n}), length = draft.input("length", {}, DType::I64);
  draft.program.step = {{ReadSize{1, length, bound}, {"Slice 'y'"}},
                        {SizeRequirement{draft.apply(Le, kept, n), "Slice 'y': it is too long"}}};
  draft.copy_by_kernel(x, draft.output("y", {kept}), kept);
  return draft;
}

Tensor step_at_size(Session& session, const Tensor& x, int64_t length) {
  session.set_input("length", i64(length));
  return step_at_size(session, x);
}

TEST_CASE("sizes: a step measures one, checks it and goes on") {
  for_each_device([](const std::string& target, const Device& device) {
    Session session(reread(measuring(target, "")), device), bounded(reread(measuring(target, "y")), device);
    for (const int64_t kept : {3, 0, 5}) CHECK((step_at_size(session, counting({5}), kept) == counting({kept})));
    CHECK_THROWS_WITH_AS(step_at_size(session, counting({5}), 6),
                         "Slice 'y': it is too long, where kept is 6 and n is 5", RunError);
    CHECK_THROWS_WITH_AS(step_at_size(session, counting({5}), 9), "Slice 'y': a length of 9 is not from 0 to 8",
                         RunError);
    CHECK((step_at_size(session, counting({5}), 2) == counting({2})));
    CHECK_THROWS_WITH_AS(step_at_size(bounded, counting({5}), -1), "Slice 'y': a length of -1 is not from 0 to 8",
                         RunError);
    CHECK_THROWS_WITH_AS(step_at_size(bounded, counting({5}), 9),
                         "Slice 'y': a length of 9 passes its bound of 8; raise it with --bound y=N", BoundError);
  });
}

TEST_CASE("sizes: a failed check comes before the wrong length that follows it") {
  for_each_device([](const std::string& target, const Device& device) {
    Draft draft = measuring(target, "y");
    const Slice first{Storage::Input, 0, 0, 4};
    draft.program.checks = {"a value is negative"};
    draft.program.step.insert(draft.program.step.begin(),
                              add_instruction("Add", first, first, draft.temporary(draft.number(1))));
    Session session(draft.program, device);
    CHECK_THROWS_WITH_AS(step_at_size(session, counting({5}, -1), 9), "a value is negative", RunError);
    CHECK_THROWS_AS(step_at_size(session, counting({5}), 9), BoundError);
  });
}

TEST_CASE("sizes: a branch takes them from the side that ran, and checks only that side") {
  for_each_device([](const std::string& target, const Device& device) {
    Draft draft(target);
    const Live n = draft.size("n", 0, 10), length = draft.size("length", 0, 10, true), two = draft.number(2);
    const Slice x = draft.input("x", {n}), whole = draft.input("whole", {}, DType::Bool),
                y = draft.output("y", {length});
    draft.program.step = {{Branch{whole, 2, 3}, {"If 'y'"}},
                          {SetSize{1, n}},
                          {Copy{x, y}},
                          {SizeRequirement{draft.apply(Le, two, n), "Slice 'z': it is too short"}},
                          {SetSize{1, two}},
                          {Copy{{Storage::Input, 0, 0, 8}, y}}};
    Session session(reread(draft), device);
    const auto choose = [&](bool is_whole, int64_t count) {
      session.set_input("whole", i64(is_whole ? 1 : 0).to(DType::Bool));
      return step_at_size(session, counting({count})).floats();
    };
    CHECK(choose(true, 3) == Floats{1, 2, 3});
    CHECK(choose(false, 3) == Floats{1, 2});
    CHECK(choose(true, 1) == Floats{1});
    CHECK_THROWS_WITH_AS(choose(false, 1), "Slice 'z': it is too short, where n is 1", RunError);
  });
}

TEST_CASE("sizes: a loop's stacks are as long as it ran") {
  for_each_device([](const std::string& target, const Device& device) {
    Draft draft(target);
    const Live n = draft.size("n", 0, 10), count = draft.size("count", 0, 3, true);
    const Slice x = draft.input("x", {n}), limit = draft.input("length", {}, DType::I64);
    draft.program.constants = {i64(1).to(DType::Bool)};
    const Loop loop{.limit = limit,
                    .condition = {Storage::Constant, 0, 0, 1},
                    .stacks = {{x, draft.output("y", {count, n})}},
                    .count = 1,
                    .bound = "y"};
    draft.program.step = {{loop, {"Loop 'y'"}}};
    Session session(reread(draft), device);
    CHECK(step_at_size(session, counting({2}), 3).floats() == Floats{1, 2, 1, 2, 1, 2});
    CHECK(step_at_size(session, counting({5}), -1).shape() == Shape{0, 5});
    CHECK_THROWS_WITH_AS(step_at_size(session, counting({0}), 7),
                         "Loop 'y': a length of 4 passes its bound of 3; raise it with --bound y=N", BoundError);
  });
}

TEST_CASE("sizes: a launch's numbers, block and tensor maps follow them, in replays too") {
  static Shape extents;
  const Emulator emulator({});
  Driver driver = Emulator::driver();
  driver.tensor_map_encode_tiled = [](CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                      const cuuint64_t* dims, auto... rest) {
    extents.push_back(static_cast<int64_t>(dims[1]));
    return Emulator::driver().tensor_map_encode_tiled(map, type, rank, address, dims, rest...);
  };
  Draft draft("sm_90a");
  const Live n = draft.size("n", 0, 20);
  const Slice x = draft.input("x", {n, draft.number(4)}), y{Storage::Output, 0, 0, 8};
  draft.program.outputs = {{"y", {DType::I32, {2}}}};
  draft.program.kernels = {{"k", R"(.version 8.0 .target sm_90a .address_size 64
      .visible .entry k(.param .u64 y, .param .u32 n, .param .align 64 .b8 map[128]) {
        .reg .pred %p; .reg .b32 %r<2>; .reg .b64 %y;
        mov.u32 %r0, %tid.x; setp.ne.u32 %p, %r0, 0; @%p ret;
        ld.param.u64 %y, [y]; ld.param.u32 %r0, [n]; mov.u32 %r1, %ntid.x; st.global.v2.u32 [%y], {%r0, %r1}; ret; })"}};
  const TensorMap map{.dtype = DType::F32, .axes = {{4, 1, 4}, {20, 4, 8}}};
  const Launch launch{.size = {.block = {21, 1, 1}},
                      .arguments = {Argument::pointer(y, true),
                                    {std::string(4, '\0'), {}, {{0, DType::I32, n}}},
                                    Argument::tensor_map(x, false, map, {{{}, n}, {{}, {}}})},
                      .live = {.block = {draft.sum(n, draft.number(1))}}};
  draft.program.step = {{launch}, {launch}};
  const auto state = load_on_device(
      reread(draft), make_cuda_backend(driver, {.kind = DeviceKind::Cuda, .ordinal = emulator.ordinal()}));
  for (const int64_t rows : {17, 17, 16, 0, 17}) {
    state->sizes.set(0, rows);
    state->sizes.update();
    state->start_step(Marks::None);
    state->finish_steps();
    Tensor found({DType::I32, {2}});
    state->read(Storage::Output, 0, {found.mutable_data(), 8});
    CHECK(found.ints() == Shape{rows, rows + 1});
  }
  CHECK(state->tally.replayed_steps == 2);
  CHECK(extents == Shape{17, 17, 16, 16, 17, 17});
}

// Each of two devices has one row of x[2, n], and sends it to the other. That is its row of y, or else the other row.
Program exchanging(const std::string& target, bool swaps_rows) {
  Draft whole(target);
  whole.size("unused", 1, 2);
  const Live n = whole.size("n", 0, 10);
  whole.input("x", {whole.number(2), n});
  whole.output("y", {whole.number(2), n});
  for (const int32_t device : {0, 1}) {
    Draft part(target);
    const Live own = part.size("n", 0, 10), one = part.number(1);
    const Slice x = part.input("x", {one, own}), y = part.output("y", {one, own});
    part.program.outputs.push_back({"end", {.shape = {0}}});
    part.program.step = {{Transfer{Transfer::Kind::Send, {0, 1}, DType::F32, x}},
                         {Transfer{Transfer::Kind::Receive, {0, 1}, DType::F32, {}, y}},
                         {Await{1}}};
    if (device == 1) std::swap(part.program.step[0], part.program.step[1]);
    whole.program.parts.push_back(
        {device, part.program, {{0, {device, 0}}}, {{0, {swaps_rows ? device : 1 - device, 0}}}});
  }
  return reread(whole);
}

TEST_CASE("sizes: several devices take them from the whole inputs, and carry their pieces") {
  for (const auto& [target, device] : {std::pair("cpu", "cpu"), std::pair("sm_80", "emu")}) {
    for (const bool swaps_rows : {true, false}) {
      Session session(exchanging(target, swaps_rows), find_device(device, 1));
      session.carry("y", "x");
      for (const int64_t n : {10, 0}) CHECK(step_at_size(session, counting({2, n})).shape() == Shape{2, n});
      CHECK(step_at_size(session, counting({2, 2})).floats() == (swaps_rows ? Floats{3, 4, 1, 2} : Floats{1, 2, 3, 4}));
      run_steps(session, {.steps = 3});
      CHECK((session.output(0) == counting({2, 2})));
    }
  }
}

TEST_CASE("sizes: a file can't name what is not there") {
  const auto flaw = [](const std::function<void(Program&)>& change) {
    Program program = decoder("cpu", 10, true).program;
    change(program);
    return find_flaw(program).value_or("none");
  };
  const std::string in_launch = "instruction 0 of step: its use of sizes is malformed";
  const auto launch = [](Program& program) -> Launch& { return std::get<Launch>(program.step[0].action); };
  CHECK(flaw([](Program&) {}) == "none");
  CHECK(flaw([](Program& p) { p.sizes[1].low = -1; }) == "the size 'past' has no sound range");
  CHECK(flaw([](Program& p) { p.formulas[0].value = 3; }) == "formula 0 is malformed");
  CHECK(flaw([](Program& p) { p.formulas[3].operands[1] = 3; }) == "formula 3 is malformed");
  CHECK(flaw([](Program& p) { p.inputs[0].dims.pop_back(); }) == "a port's dims are malformed");
  CHECK(flaw([](Program& p) { p.size_block[0] = {}; }) == "the block of sizes is malformed");
  CHECK(flaw([](Program& p) { p.requirements = {{}}; }) == "a requirement has no condition");
  CHECK(flaw([](Program& p) { p.growths[0].capacity = 13; }) == "growth 0 is malformed");
  CHECK(flaw([](Program& p) { p.growths[0].capacity = INT64_MAX; }) == "growth 0 is malformed");
  CHECK(flaw([](Program& p) { p.growths.push_back(p.growths[0]); }) == "growth 1 is malformed");
  CHECK(flaw([&](Program& p) { launch(p).condition = {-2}; }) == in_launch);
  CHECK(flaw([&](Program& p) { launch(p).arguments[0].addresses[0].slice.live = {999}; }) == in_launch);
  CHECK(flaw([&](Program& p) { p.step[0].action = SetSize{0, {0}}; }) == in_launch);
  CHECK(flaw([&](Program& p) { launch(p).arguments[2].addresses[0].written = true; }) ==
        "instruction 0 of step: it writes block of sizes 0");
  CHECK(flaw([&](Program& p) { launch(p).arguments[0].numbers = {{1, DType::I64, {0}}}; }) ==
        "instruction 0 of step: it puts a number at byte 1 of an argument of 8");
  CHECK(flaw([&](Program& p) { launch(p).arguments[0].addresses[0].slice.index = 0; }) ==
        "instruction 0 of step: it uses 48 bytes at offset 0 of input 0, which has 0");
}

TEST_CASE("sizes: a formula that passes its capacity fails the step") {
  Draft draft = passing_on("cpu");
  Slice from{Storage::Input, 0, 0, 400, draft.product({0}, draft.number(40))};
  draft.program.step.push_back({Copy{from, {Storage::Output, 0, 0, 400}}});
  Session session(draft.program, find_device("cpu", 1));
  CHECK_THROWS_WITH_AS(step_at_size(session, counting({11})),
                       "the program is invalid: these sizes give it a length of 440, where it has room for 400",
                       RunError);
}

}  // namespace
}  // namespace heddle::testing
