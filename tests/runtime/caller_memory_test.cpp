// Inputs and outputs in the caller's memory. With the stand-in driver, each test runs on its GPU too. A GPU uses memory
// in place only once its address has come up a few times, so the tests repeat their steps.
#include <bit>
#include <cstring>
#include <numeric>

#include <doctest/doctest.h>

#include "runtime/cuda/gatherer.h"
#include "tests/runtime/caller.h"
#include "tests/runtime/programs.h"
#include "tests/runtime/ranged_programs.h"
#include "tests/support/paths.h"
#include "tests/support/system.h"

namespace heddle::testing {
namespace {

constexpr int kRepeats = 6;

Floats ramp(size_t count, float first = 1) {
  Floats values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

// y = x, by one copy.
Program echoing(const std::string& target, const TensorType& type) {
  const int64_t bytes = type.bytes();
  return {.target = target,
          .inputs = {{"x", type}},
          .outputs = {{"y", type}},
          .step = {{Copy{{Storage::Input, 0, 0, bytes}, {Storage::Output, 0, 0, bytes}}}}};
}

TEST_CASE("caller's memory: each step reads and writes it, whatever its alignment") {
  for_each_caller([](Caller& caller) {
    for (const int offset : {0, 1, 4, 16}) {
      CAPTURE(offset);
      const SessionOwner session = caller.load(example_program(caller.target()));
      CHECK(heddle_gpu(session.get()) == (caller.is_gpu() ? 0 : -1));
      CHECK((heddle_stream(session.get()) != nullptr) == caller.is_gpu());
      char* x = reinterpret_cast<char*>(caller.allocate(Floats(8))) + offset;
      char* y = reinterpret_cast<char*>(caller.allocate(Floats(12))) + offset;
      caller.write(y, Floats(5, -1));
      CHECK(bind_dense(session, "x", {4}, x) == "ok");
      CHECK(said(heddle_bind_device_output(session.get(), "y", y, 20)) == "ok");
      for (int i = 0; i < kRepeats; ++i) {
        const auto last = static_cast<float>(i);
        caller.write(x, {1, 2, 3, last});
        CHECK(said(heddle_step(session.get())) == "ok");
        CHECK(caller.read(y, 5) == Floats{22, 44, 66, 80 + 2 * last, -1});
        CHECK(output_of(session, "y") == Floats{22, 44, 66, 80 + 2 * last});
        CHECK(output_of(session, "copy") == Floats{1, 2, 3, last});
      }

      // Only aligned memory was used in place, so that the session has no copy of its own.
      CHECK(said(heddle_bind_device_output(session.get(), "y", nullptr, 0)) == "ok");
      Floats found(4);
      CHECK(said(heddle_read_output(session.get(), "y", found.data(), 16)) ==
            (offset == 0 ? "2: the output 'y' is in memory that is no longer bound to it" : "ok"));
      const Floats before = caller.read(y, 4), zeros(4);
      CHECK(said(heddle_bind_input(session.get(), "x", zeros.data(), 16)) == "ok");
      CHECK(said(heddle_step(session.get())) == "ok");
      CHECK(output_of(session, "y") == Floats{20, 40, 60, 80});
      CHECK(caller.read(y, 4) == before);
    }
  });
}

TEST_CASE("caller's memory: an input may have any strides") {
  struct Case {
    int first;
    Shape strides;
    Floats expected;  // Element i of the memory is i.
  };
  const std::vector<Case> cases = {{0, {3, 77, 1}, {0, 1, 2, 3, 4, 5}},
                                   {0, {1, 0, 2}, {0, 2, 4, 1, 3, 5}},
                                   {1, {8, INT64_MAX, 2}, {1, 3, 5, 9, 11, 13}},
                                   {2, {0, 0, 1}, {2, 3, 4, 2, 3, 4}},
                                   {7, {0, 0, 0}, {7, 7, 7, 7, 7, 7}},
                                   {5, {-3, 0, -1}, {5, 4, 3, 2, 1, 0}},
                                   {13, {-8, INT64_MIN, 1}, {13, 14, 15, 5, 6, 7}}};
  for_each_caller([&](Caller& caller) {
    const Shape shape = {2, 1, 3};
    const SessionOwner session = caller.load(echoing(caller.target(), {DType::F32, shape}));
    const float* memory = caller.allocate(ramp(16, 0));
    for (const auto& [first, strides, expected] : cases) {
      CAPTURE(first);
      CHECK(said(heddle_bind_device_input(session.get(), "x", 3, shape.data(), strides.data(), memory + first,
                                          size_t{4} * (16 - first))) == "ok");
      for (int i = 0; i < kRepeats; ++i) {
        CHECK(said(heddle_step(session.get())) == "ok");
        CHECK(output_of(session, "y") == expected);
      }
    }
  });
}

TEST_CASE("caller's memory: elements of each width are transposed from an odd address") {
  constexpr int64_t kRows = 19, kColumns = 31;  // More than one block of threads.
  for_each_caller([&](Caller& caller) {
    const Floats words = ramp(2 * kRows * kColumns + 1, 1e6F);
    const auto* bytes = reinterpret_cast<const char*>(words.data()) + 1;
    const auto* memory = reinterpret_cast<const char*>(caller.allocate(words)) + 1;
    for (const DType dtype : {DType::U8, DType::I16, DType::F32, DType::I64}) {
      const int64_t width = size_of(dtype);
      const Shape shape = {kRows, kColumns}, strides = {1, kRows};
      std::string expected;
      for (int64_t row = 0; row < kRows; ++row) {
        for (int64_t column = 0; column < kColumns; ++column)
          expected.append(bytes + (column * kRows + row) * width, width);
      }
      const SessionOwner session = caller.load(echoing(caller.target(), {dtype, shape}));
      std::string found(expected.size(), '?');
      CHECK(said(heddle_bind_device_input(session.get(), "x", 2, shape.data(), strides.data(), memory, found.size())) ==
            "ok");
      CHECK(said(heddle_step(session.get())) == "ok");
      CHECK(said(heddle_read_output(session.get(), "y", found.data(), found.size())) == "ok");
      CHECK((found == expected));
    }
  });
}

TEST_CASE("caller's memory: ptxas assembles the kernel that gathers") {
  const TemporaryFolder folder;
  const std::string path = folder.write("gather.ptx", Gatherer::image().code);
  for (const char* architecture : {"-arch=sm_75", "-arch=sm_90a"}) {
    const Outcome outcome = run_process({ptxas_path(), "--warning-as-error", architecture, path, "-o", folder / "o"});
    CHECK(outcome.err == "");
    CHECK(outcome.status == 0);
  }
}

TEST_CASE("caller's memory: what is too small is refused, and changes nothing") {
  for_each_caller([](Caller& caller) {
    const SessionOwner session = caller.load(example_program(caller.target()));
    float *x = caller.allocate({1, 2, 3, 4}), *y = caller.allocate(Floats(4));
    CHECK(bind_dense(session, "x", {4}, x) == "ok");
    CHECK(said(heddle_bind_device_output(session.get(), "y", y, 16)) == "ok");
    const auto bind = [&](const void* data, int64_t stride, size_t bytes) {
      const int64_t length = 4;
      return said(heddle_bind_device_input(session.get(), "x", 1, &length, &stride, data, bytes));
    };
    CHECK(bind(y, 1, 15) == "2: the input 'x': expected 16 bytes for f32[4], found 15");
    CHECK(bind(y, 2, 16) == "2: the input 'x': expected 28 bytes for f32[4], found 16");
    CHECK(bind(y, INT64_MAX, SIZE_MAX) == "2: the stride 9223372036854775807 is past any memory");
    CHECK(bind(nullptr, 1, 16) == "2: 'data' is null");
    CHECK(bind_dense(session, "x", {3}, y) == "2: the input 'x': expected f32[4], found f32[3]");
    CHECK(bind_dense(session, "x", {2, 2}, y) == "2: the input 'x': expected rank 1, found 2");
    CHECK(said(heddle_bind_device_output(session.get(), "y", x, 12)) ==
          "2: the output 'y': expected 16 bytes for f32[4], found 12");

    if (caller.is_gpu()) {
      Floats host(4);
      CHECK(bind(host.data(), 1, 16) == "2: the input 'x': it is not in a GPU's memory");
      CHECK(bind(caller.context().allocate_pinned(16).get(), 1, 16) == "2: the input 'x': it is not in a GPU's memory");
      CHECK(said(heddle_bind_device_output(session.get(), "y", host.data(), 16)) ==
            "2: the output 'y': it is not in a GPU's memory");
      CUdeviceptr freed = 0;
      caller.context().require("allocating", &Driver::mem_alloc, &freed, 16);
      caller.context().require("freeing", &Driver::mem_free, freed);
      CHECK(bind(std::bit_cast<void*>(freed), 1, 16) == "2: the input 'x': it is not in a GPU's memory");
      // The caller says that there is more than there is.
      CHECK(bind(y + 1, 1, 16) == "2: the input 'x': it takes 16 bytes, and its allocation ends after 12");
      CHECK(said(heddle_bind_device_output(session.get(), "y", x + 2, 16)) ==
            "2: the output 'y': it takes 16 bytes, and its allocation ends after 8");
      if (has_stand_in()) CHECK(bind(y + 2, -1, 4) == "2: the input 'x': it is not in a GPU's memory");
    }
    CHECK(said(heddle_step(session.get())) == "ok");
    CHECK(caller.read(y, 4) == Floats{22, 44, 66, 88});
  });
}

TEST_CASE("caller's memory: elements that share bytes can't have strides") {
  for_each_caller([](Caller& caller) {
    const SessionOwner session = caller.load(echoing(caller.target(), {DType::U4, {4}}));
    const int64_t length = 4, one = 1, two = 2;
    const float* x = caller.allocate(Floats(4));
    CHECK(said(heddle_bind_device_input(session.get(), "x", 1, &length, &one, x, 2)) == "ok");
    CHECK(said(heddle_bind_device_input(session.get(), "x", 1, &length, &two, x, 16)) ==
          "2: the elements of u4 share bytes, so they can't have strides");
  });
}

TEST_CASE("caller's memory: ranged dims need only their live bytes") {
  for_each_caller([](Caller& caller) {
    // A recorded copy may be longer than its step needs.
    Draft draft = passing_on(caller.target());
    const Live n = draft.program.inputs[0].dims[0].value;
    const Slice echo = draft.output("echo", {n});
    draft.program.step.push_back({Copy{{Storage::Input, 0, 0, echo.bytes, echo.live}, echo}});
    const SessionOwner session = caller.load(draft.program);
    for (const bool has_capacity : {false, true}) {
      for (const int64_t length : {37, 1, 100, 38}) {
        CAPTURE(length);
        const size_t room = has_capacity ? 100 : length;
        float *x = caller.allocate(Floats(room)), *y = caller.allocate(Floats(room));
        float* copy = caller.allocate(Floats(room));
        CHECK(said(heddle_bind_device_input(session.get(), "x", 1, &length, nullptr, x, room * 4)) == "ok");
        CHECK(said(heddle_bind_device_output(session.get(), "y", y, room * 4)) == "ok");
        CHECK(said(heddle_bind_device_output(session.get(), "echo", copy, room * 4)) == "ok");
        for (int i = 0; i < kRepeats; ++i) {
          const Floats values = ramp(length, static_cast<float>(i));
          caller.write(x, values);
          REQUIRE(said(heddle_step(session.get())) == "ok");
          CHECK(caller.read(y, length) == values);
          CHECK(caller.read(copy, length) == values);
        }
      }
    }

    CHECK(bind_dense(session, "x", {101}, caller.allocate(Floats(101))) ==
          "2: the input 'x': its dim 'n' is 101, outside its range 0..100");
    CHECK(bind_dense(session, "x", {3}, caller.allocate({1, 2, 3})) == "ok");
    CHECK(said(heddle_bind_device_output(session.get(), "y", caller.allocate(Floats(2)), 8)) == "ok");
    CHECK(said(heddle_step(session.get())) == "2: the output 'y': expected 12 bytes for f32[3], found 8");
    CHECK(bind_dense(session, "x", {0}, nullptr) == "ok");
    CHECK(said(heddle_step(session.get())) == "ok");
    CHECK(output_of(session, "y").empty());
  });
}

TEST_CASE("caller's memory: an output whose length depends on data fails its step if it doesn't fit") {
  for_each_caller([](Caller& caller) {
    Draft draft(caller.target());
    const Live kept = draft.size("kept", 0, 8, true);
    const Slice x = draft.input("x", {draft.number(8)}), length = draft.input("length", {}, DType::I64);
    draft.program.step = {{ReadSize{0, length}}};
    draft.copy_by_kernel(x, draft.output("y", {kept}), kept);
    const SessionOwner session = caller.load(draft.program);
    float* y = caller.allocate(Floats(4));
    CHECK(bind_dense(session, "x", {8}, caller.allocate(ramp(8))) == "ok");
    CHECK(said(heddle_bind_device_output(session.get(), "y", y, 12)) == "ok");
    const int64_t three = 3, four = 4;
    CHECK(said(heddle_bind_input(session.get(), "length", &four, 8)) == "ok");
    CHECK(said(heddle_step(session.get())) == "3: the output 'y': expected 16 bytes for f32[4], found 12");
    CHECK(said(heddle_bind_input(session.get(), "length", &three, 8)) == "ok");
    CHECK(said(heddle_step(session.get())) == "ok");
    CHECK(caller.read(y, 4) == Floats{1, 2, 3, 0});
  });
}

TEST_CASE("caller's memory: an output is not read past what is still bound") {
  for_each_caller([](Caller& caller) {
    const SessionOwner session = caller.load(passing_on(caller.target()).program);
    float* y = caller.allocate(Floats(100));
    CHECK(bind_dense(session, "x", {3}, caller.allocate({1, 2, 3})) == "ok");
    CHECK(said(heddle_bind_device_output(session.get(), "y", y, 400)) == "ok");
    for (int i = 0; i < kRepeats; ++i) CHECK(said(heddle_step(session.get())) == "ok");
    CHECK(said(heddle_bind_device_output(session.get(), "y", y, 4)) == "ok");
    Floats found(3);
    CHECK(said(heddle_read_output(session.get(), "y", found.data(), 12)) ==
          "2: the output 'y' is in memory that is no longer bound to it");
  });
}

TEST_CASE("caller's memory: an output may lie over an input") {
  for_each_caller([](Caller& caller) {
    // The step writes y before it copies x.
    const SessionOwner session = caller.load(example_program(caller.target()));
    float* both = caller.allocate(Floats(4));
    CHECK(said(heddle_bind_device_output(session.get(), "y", both, 16)) == "ok");
    for (const bool is_host_input : {false, true}) {
      if (is_host_input && caller.is_gpu()) continue;
      CHECK((is_host_input ? said(heddle_bind_input(session.get(), "x", both, 16))
                           : bind_dense(session, "x", {4}, both)) == "ok");
      for (int i = 0; i < kRepeats; ++i) {
        caller.write(both, {1, 2, 3, 4});
        CHECK(said(heddle_step(session.get())) == "ok");
        CHECK(caller.read(both, 4) == Floats{22, 44, 66, 88});
        CHECK(output_of(session, "copy") == Floats{1, 2, 3, 4});
      }
    }
  });
}

TEST_CASE("caller's memory: an output that is made when the program loads reaches it too") {
  for_each_caller([](Caller& caller) {
    Program program = example_program(caller.target());
    program.prepare.push_back({Copy{{Storage::Prepared, 0, 0, 16}, {Storage::Output, 1, 0, 16}}});
    program.step.pop_back();
    const SessionOwner first = caller.load(program), session = caller.load(program);
    float* copy = caller.allocate(Floats(4));
    CHECK(bind_dense(session, "x", {4}, caller.allocate(Floats(4))) == "ok");
    CHECK(said(heddle_bind_device_output(session.get(), "copy", copy, 16)) == "ok");
    for (int i = 0; i < kRepeats; ++i) {
      caller.write(copy, Floats(4));
      CHECK(said(heddle_step(session.get())) == "ok");
      CHECK(caller.read(copy, 4) == Floats{20, 40, 60, 80});
    }
  });
}

TEST_CASE("caller's memory: a carried value starts from it, and is safe from it afterwards") {
  for_each_caller([](Caller& caller) {
    const SessionOwner session = caller.load(example_program(caller.target()));
    float *x = caller.allocate({1, 2, 3, 4}), *y = caller.allocate(Floats(4));
    CHECK(said(heddle_carry(session.get(), "y", "x")) == "ok");
    CHECK(bind_dense(session, "x", {4}, x) == "ok");
    CHECK(said(heddle_bind_device_output(session.get(), "y", y, 16)) == "ok");
    const TemporaryFolder folder;
    CHECK(said(heddle_save_state(session.get(), (folder / "state").c_str())) ==
          "2: the carried input 'x' is in the caller's memory on the device, so a state can't hold it until a step has "
          "read it");
    Floats expected = {1, 2, 3, 4};
    for (int i = 0; i < kRepeats; ++i) {
      for (int j = 0; j < 4; ++j) expected[j] = 2 * expected[j] + 20 * static_cast<float>(j + 1);
      CHECK(said(heddle_step(session.get())) == "ok");
      CHECK(caller.read(y, 4) == expected);
      CHECK(caller.read(x, 4) == Floats{1, 2, 3, 4});
      caller.write(y, Floats(4));
    }
    CHECK(said(heddle_save_state(session.get(), (folder / "state").c_str())) == "ok");
  });
}

TEST_CASE("caller's memory: a cache grows from it, in place or not") {
  for_each_caller([](Caller& caller) {
    for (const bool grows_in_place : {false, true}) {
      CAPTURE(grows_in_place);
      const SessionOwner session = caller.load(decoder(caller.target(), 16, grows_in_place).program);
      float *x = caller.allocate(Floats(2)), *present = caller.allocate(Floats(60));
      const float* cache = caller.allocate({1, 2, 3, 4});
      CHECK(said(heddle_carry(session.get(), "present", "cache")) == "ok");
      CHECK(said(heddle_bind_device_output(session.get(), "present", present, 240)) == "ok");
      CHECK(bind_dense(session, "x", {2, 1}, x) == "ok");
      const Shape shape = {2, 2}, dense = {2, 1}, transposed = {1, 2};
      for (const Shape& strides : {dense, transposed, Shape()}) {
        Floats top, bottom;
        if (strides.empty()) {
          CHECK(said(heddle_unbind_input(session.get(), "cache")) == "ok");
        } else {
          CHECK(said(heddle_bind_device_input(session.get(), "cache", 2, shape.data(), strides.data(), cache, 16)) ==
                "ok");
          top = {1, strides == dense ? 2.0F : 3.0F};
          bottom = {strides == dense ? 3.0F : 2.0F, 4};
        }
        for (int i = 0; i < kRepeats; ++i) {
          caller.write(x, {top.emplace_back(10 + i), bottom.emplace_back(20 + i)});
          REQUIRE(said(heddle_step(session.get())) == "ok");
          CHECK(caller.read(present, top.size()) == top);
          CHECK(caller.read(present + top.size(), top.size()) == bottom);
        }
      }
    }
  });
}

TEST_CASE("caller's memory: an input that is unbound has no value") {
  for_each_caller([](Caller& caller) {
    const SessionOwner session = caller.load(example_program(caller.target()));
    const Floats x = {1, 2, 3, 4};
    const auto unbind_and_step = [&] {
      CHECK(said(heddle_unbind_input(session.get(), "x")) == "ok");
      return said(heddle_step(session.get()));
    };
    CHECK(unbind_and_step() == "2: the input 'x' has no value");
    CHECK(bind_dense(session, "x", {4}, caller.allocate(x)) == "ok");
    CHECK(said(heddle_step(session.get())) == "ok");
    CHECK(unbind_and_step() == "2: the input 'x' has no value");
    CHECK(said(heddle_stream_input(session.get(), "x", x.data(), 16)) == "ok");
    CHECK(unbind_and_step() == "2: the input 'x' has no value");
    CHECK(output_of(session, "y") == Floats{22, 44, 66, 88});

    CHECK(said(heddle_carry(session.get(), "y", "x")) == "ok");
    for (int i = 0; i < 2; ++i) {
      CHECK(unbind_and_step() == "ok");
      CHECK(output_of(session, "y") == Floats{20, 40, 60, 80});
    }
    CHECK(said(heddle_unbind_input(session.get(), nullptr)) == "2: 'name' is null");
  });
}

}  // namespace
}  // namespace heddle::testing
