// A compiled program: plain data that says which kernels run on which bytes. All memory is planned, so a step
// allocates nothing. Where a number depends on sizes, it is the capacity, and a Live goes with it: see formula.h.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "runtime/program/formula.h"
#include "runtime/support/error.h"
#include "runtime/tensor/tensor.h"

namespace heddle {

// Every buffer starts at a multiple of this, as users' kernels may assume. The exception is Input and Constant on the
// CPU, which are used where they lie. A host function finds them aligned to their elements, and a kernel not at all.
inline constexpr int64_t kBufferAlignment = 256;

enum class Storage : uint8_t {
  Input,     // Program::inputs[index]. Never written.
  Output,    // Program::outputs[index].
  Constant,  // Program::constants[index]. Never written.
  Prepared,  // One block that `prepare` fills and steps read.
  Arena,     // One block of temporaries, reused by lifetime.
  Status,    // One block of 32-bit words that start as zero; see Program::checks.
  Variable,  // Program::variables[index]. A step reads it, and leaves the next step's value there.
  Sizes,     // One block with the i64 values of Program::size_block. Only kernels read it, and none writes it.
};

struct Slice {
  Storage storage = Storage::Arena;
  int32_t index = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
  Live live;  // How many of the bytes, from the first on, a step uses.
  bool operator==(const Slice&) const = default;
};

// On a GPU, a PTX module. On the CPU, a relocatable x86-64 ELF object whose entry is a CpuKernelFunction.
struct KernelImage {
  std::string entry;
  std::string code;
  // The PTX, assembled ahead of time, or nothing. A GPU or a driver that it doesn't fit takes the PTX instead.
  std::string cubin;
};

// Runs the tasks in [begin, end). Tasks are independent, so results don't depend on how threads share them out.
// `scratch` is the calling thread's own, and aligned to kBufferAlignment.
using CpuKernelFunction = void (*)(void* const* arguments, int64_t begin, int64_t end, void* scratch);

// How Hopper's copy engine sees a buffer: as a tensor, of which it moves one box at a time. Sizes are in elements. What
// a box has outside the tensor is loaded as zeros, and is not stored.
struct TensorMap {
  static constexpr int64_t kBytes = 128, kAlignment = 64;  // Of the encoded form, which only the driver can make.

  struct Axis {
    int64_t extent = 1, stride = 1, box = 1;
    int64_t step = 1;  // Of a box's `box` elements, every step-th is moved.
    bool operator==(const Axis&) const = default;
  };
  DType dtype = DType::F16;
  int64_t offset = 0;         // Of the tensor's first element.
  std::vector<Axis> axes;     // Innermost first, and that one has stride 1.
  int64_t swizzle_bytes = 0;  // In shared memory: 0, 32, 64 or 128.
  bool rounds_to_tf32 = false;
  bool operator==(const TensorMap&) const = default;
};

// What depends on sizes in a TensorMap. The lists run parallel to its axes, and are empty if all of it is fixed. In a
// step where an extent is 0 there is no map, and its bytes hold only the buffer's address.
struct LiveMap {
  std::vector<Live> extents, strides;
  Live offset;
};

// One kernel parameter: bytes, with the addresses of slices written into them when the program is loaded.
struct Argument {
  struct Address {
    int32_t position = 0;  // Of the 8 bytes that take the address.
    Slice slice;
    bool written = false;
    std::optional<TensorMap> map;  // With one, the slice's encoded map goes there in place of its address.
    LiveMap live_map;
  };
  // An integer that depends on sizes, converted to the dtype. A step fails if that is an integer's, and too narrow.
  struct Number {
    int32_t position = 0;
    DType dtype = DType::I64;
    Live value;
  };
  std::string bytes;
  std::vector<Address> addresses;
  std::vector<Number> numbers;

  static Argument pointer(Slice slice, bool written) { return {std::string(8, '\0'), {{0, slice, written}}}; }
  static Argument tensor_map(Slice slice, bool written, const TensorMap& map, const LiveMap& live = {}) {
    return {std::string(TensorMap::kBytes, '\0'), {{0, slice, written, map, live}}};
  }
};

struct LaunchSize {
  std::array<int64_t, 3> grid{1, 1, 1};   // On the CPU, grid[0] is the number of tasks.
  std::array<int64_t, 3> block{1, 1, 1};  // Unused on the CPU.
  int64_t shared_bytes = 0;               // Dynamic shared memory; on the CPU, each thread's scratch.
};

struct LiveLaunchSize {
  std::array<Live, 3> grid, block;
  Live shared_bytes;
};

struct Launch {
  // An array of addresses that an argument points to. It is written to its place whenever one of them changes. It has
  // no numbers or maps that depend on sizes.
  struct Table {
    Slice place;
    Argument contents;
  };
  int32_t kernel = 0;
  LaunchSize size;
  std::vector<Argument> arguments;  // On the CPU each is one pointer.
  std::vector<Table> tables;
  // Any number of blocks do the same work between them, so a GPU starts at most one on each multiprocessor.
  bool is_persistent = false;
  // A GPU may start it while the kernel before it still runs. So each of its threads executes `griddepcontrol.wait`
  // before it writes global memory, or reads any that a kernel of the step may have written.
  bool starts_early = false;
  // The blocks in each cluster. They divide the grid, and agree with the kernel's `.reqnctapercluster` if it has one.
  std::array<int32_t, 3> cluster{1, 1, 1};
  // All its blocks run at once, so they may wait for each other.
  bool is_cooperative = false;
  // It is skipped in a step where this is 0. The variants of one kernel are consecutive launches, of which at most one
  // runs.
  Live condition;
  LiveLaunchSize live;
  // Blocks past the live grid do nothing, up to the capacity. So steps of similar sizes can share a CUDA graph.
  bool takes_larger_grid = false;
};

// Visits every address in a launch, const or not.
template <class AnyLaunch, class Visit>
void for_each_address(AnyLaunch& launch, Visit visit) {
  for (auto& argument : launch.arguments) {
    for (auto& address : argument.addresses) visit(address);
  }
  for (auto& table : launch.tables) {
    for (auto& address : table.contents.addresses) visit(address);
  }
}

// It moves the live bytes of `from`. If those depend on sizes, a GPU may move more, up to the smaller capacity.
struct Copy {
  Slice from, to;
};

// A plugin's host function. The program names it, and whoever runs the program loads the plugin.
struct HostCall {
  struct Operand {
    TensorType type;
    Slice slice;  // An in-place output has its input's.
    bool is_output = false;
    std::vector<Live> dims;  // One for each axis, or none if the type is fixed.
  };
  // It fills one of these, or none if it is not set.
  struct Attribute {
    std::vector<int64_t> ints;
    std::vector<double> floats;
    std::vector<std::string> strings;
  };
  std::string op;
  uint64_t definition = 0;                           // Its checksum.
  std::vector<int32_t> input_counts, output_counts;  // How many tensors each parameter has.
  std::vector<Operand> tensors;                      // The inputs, then the outputs.
  std::vector<Attribute> attributes;
};

// A Branch or a Loop governs a block of the instructions that follow it. Blocks nest, at most this deep.
inline constexpr int kMaxBlockDepth = 256;

// Runs the next `then_length` instructions if the condition, one byte, is not zero, and else the `else_length` after.
struct Branch {
  Slice condition;
  int32_t then_length = 0, else_length = 0;
};

// Runs the next `length` instructions at most `limit` times, an i64, while the condition, one byte, is not zero.
struct Loop {
  Slice limit, condition;
  Slice iteration;            // Takes each iteration's number as an i64, unless it is empty.
  bool may_end_early = true;  // Else the condition is read only once.
  int32_t length = 0;
  std::vector<Copy> stacks;  // After iteration i, each `from` is copied to the i-th piece of its `to`.
  // Unless it is -1: the size that takes the number of iterations. To pass the top of its range is an error.
  int32_t count = -1;
  std::string bound;  // As in a ReadSize.
};

// Defines a size as an i64 in memory, for which the host waits. A value outside the size's range is an error.
struct ReadSize {
  int32_t size = 0;
  Slice from;
  std::string bound;  // The name that --bound takes, if the top of that range came from the user.
};

// Defines a size from others, as each side of a branch does for outputs whose dims differ between the two.
struct SetSize {
  int32_t size = 0;
  Live value;
};

// What must be true of the sizes. As an instruction it is a RunError where it is not.
struct SizeRequirement {
  Live condition;
  std::string message;  // What is wrong then, without the sizes' values.
  Location location;    // A file keeps only its text.
};

// Among devices, a GPU is its number and the host is this.
inline constexpr int32_t kHostDevice = -1;

// One device's side of a copy or a collective. It follows the instructions before it, and runs beside those after it,
// on a queue of its own, until an Await. It is never in a block.
struct Transfer {
  enum class Kind : uint8_t {
    Send,
    Receive,
    AllReduce,      // The sum of all `from`s.
    AllGather,      // All `from`s, one after another.
    ReduceScatter,  // Device i gets the i-th piece of the sum.
    AllToAll,       // Device i gets the i-th piece of each `from`.
  };
  Kind kind = Kind::Send;
  std::vector<int32_t> devices;  // Ascending, this one among them. A Send and its Receive have two.
  DType dtype = DType::U8;
  Slice from, to;            // A Send has no `to`, and a Receive no `from`.
  bool is_constant = false;  // The same bytes in every step, so a receiver that keeps them needs them only once.
};

// What follows waits for the step's transfers, counted from 0, up to this one.
struct Await {
  int32_t transfer = 0;
};

struct Instruction {
  std::variant<Launch, Copy, HostCall, Branch, Loop, Transfer, Await, ReadSize, SetSize, SizeRequirement> action;
  // For errors and profiles.
  std::vector<std::string> nodes;  // The graph's nodes that it came from: "MatMul 'h'".
  int64_t flops = 0;
  // Temporaries whose lives begin here. The emulator forgets what they held, so that it sees a read of stale bytes.
  std::vector<Slice> fresh;
  // `flops` is for the usual sizes. It grows in proportion to this formula, which has the value `usual_work` there.
  Live work;
  int64_t usual_work = 0;
  std::string scope;  // That of its chief node, for profiles.
};

// An axis of a port that has a ranged dim. The top of its range is in the port's type.
struct PortDim {
  Live value;  // None if this axis is fixed.
  int64_t low = 0;
  std::string text;  // "past+tokens"
};

// To the caller its elements are dense, at its live dims.
struct Port {
  std::string name;
  TensorType type;
  std::vector<PortDim> dims;  // One for each axis, or none if the type is fixed.

  bool is_fixed() const { return dims.empty(); }
  bool is_fixed(size_t axis) const { return dims.empty() || !dims[axis].value; }
  int64_t low(size_t axis) const { return is_fixed(axis) ? type.shape[axis] : dims[axis].low; }
};

// An input and an output that are one buffer, so that a value grows in place. The two differ only along one axis, and
// the output begins with the input there. The buffer is dense at their live dims, except that this axis always has
// the length `capacity`:
//
//   past [b,h,P,64]  and  present [b,h,P+T,64]  lie in  [b,h,capacity,64]
//
// Instructions name it as the output, and write only the rows that are new. The input has no bytes of its own.
struct Growth {
  int32_t input = 0, output = 0, axis = 0;
  int64_t capacity = 0;
};

struct StateVariable {
  std::string name;
  int32_t initial = 0;  // In Program::constants. It gives the type too.
};

// The variable that a graph with random ops gets: a u64[2] of the seed and the step's number.
inline constexpr std::string_view kClockName = "heddle.clock";

struct DevicePart;

inline constexpr std::string_view kCpuTarget = "cpu";

struct Program {
  // "sm_80", "sm_90a" and so on, or kCpuTarget.
  std::string target;
  // What CPU kernels need beyond x86-64, by LLVM's names: "avx2", "fma".
  std::vector<std::string> cpu_features;

  std::vector<Port> inputs, outputs;
  std::vector<Tensor> constants;
  std::vector<KernelImage> kernels;
  int64_t prepared_bytes = 0;
  int64_t arena_bytes = 0;
  // A kernel sets status word i, rather than trapping, when a subscript is out of range. The run then fails with
  // checks[i] as its message.
  std::vector<std::string> checks;
  // The most bytes of one arena's temporaries that are live at once, which no plan can go below. For reports.
  int64_t live_bytes = 0;

  std::vector<Instruction> prepare;  // Runs once: whatever depends on constants alone.
  std::vector<Instruction> step;
  std::vector<StateVariable> variables;

  std::vector<NamedSize> sizes;
  std::vector<SizeFormula> formulas;
  std::vector<SizeRequirement> requirements;  // On the sizes that inputs bind. One that fails is an InputError.
  std::vector<Live> size_block;               // The lists of sizes that kernels are given, end to end.
  std::vector<Growth> growths;

  // A program for several devices has ports and variables, all whole, and leaves the work to these, in ascending order.
  std::vector<DevicePart> parts;

  const TensorType& type_of(const StateVariable& variable) const { return constants[variable.initial].type(); }

  bool is_for_cpu() const { return target == kCpuTarget; }
};

// What one device does. Its sizes take the values of the whole program's, by name, and none is measured.
struct DevicePart {
  // Where an input, an output or a variable lies in one of the whole program's. It has all of each ranged axis.
  struct Piece {
    int32_t whole = 0;
    Shape start;
  };
  int32_t device = 0;
  Program program;
  // Parallel to its program's, except that its last output, which ends the chain of transfers, is no piece.
  std::vector<Piece> inputs, outputs, variables;
};

}  // namespace heddle
