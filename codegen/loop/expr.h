// The expressions of the loop IR: typed trees over scalars and short vectors.
//
// An expression is evaluated where the statement that holds it stands, so name a value with Builder::let to share it or
// to fix when it is read. The functions here check their operands' types, and broadcast a scalar that meets a vector.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "compiler/terms/dim.h"
#include "compiler/terms/scalar_op.h"

namespace heddle::loop {

struct Type {
  DType dtype = DType::I32;
  int lanes = 1;

  int bytes() const { return lanes * size_of(dtype); }
  bool operator==(const Type&) const = default;
};

enum class Space : uint8_t {
  Global,  // A parameter.
  Shared,  // Part of LaunchSize::shared_bytes: a block's shared memory, or a CPU thread's scratch.
};

// A flat run of elements. A bool takes a byte; any but zero is true.
struct Array {
  int id = -1;  // Its place in Function::arrays.
  DType dtype = DType::F32;
  Space space = Space::Global;
  Dim size;           // Only a Global array's may be ranged.
  int alignment = 1;  // Of its start, in bytes.
  bool read_only = false;
  int64_t start = 0;  // For Shared: its first byte.

  int64_t bytes() const { return size.high() * size_of(dtype); }  // At its capacity.
};

// What only one kind of target can do. Operands in capitals are constants.
enum class Intrinsic : uint8_t {
  TaskBegin,  // () -> i64. With TaskEnd, CpuKernelFunction's range of tasks.
  TaskEnd,
  Prefetch,        // (address), which on a CPU may be out of range. A GPU fetches into its L2 cache.
  WriteStreaming,  // (address, vector): a Write around the caches, aligned to its size.
  FenceStreaming,  // (): other threads see this one's streaming writes before its later ones.
  MultiplyPairs,   // (a, b): i32 vectors of one register. In each lane, the sum of the products of their i16 halves.
  // These three take registers of i32 or f32 lanes too, and each lane holds a few narrower numbers.
  MultiplyBytePairs,  // (a, b): in each i16 half, the saturated sum of two products of a's u8s and b's i8s.
  AddByteProducts,    // (i32 sums, a, b): adds the four products of a's u8s and b's i8s to each lane.
  AddBf16Products,    // (f32 sums, a, b): adds the two products of their bf16s to each lane.
  ThreadIndex,        // () -> i32. Blocks have one axis.
  BlockIndex,         // (AXIS) -> i32.
  BlockCount,         // () -> i32: along the first axis, where a persistent kernel may get fewer than it asked for.
  Barrier,            // ()
  ShuffleXor,         // (value, MASK) -> the value in the warp's thread `own ^ MASK`. All 32 take part.
  Exp2,               // (f32) -> f32, in each lane: the hardware's, within 2 ulp. A subnormal result becomes 0.
  Divide,             // (f32, f32) -> f32, in each lane: within 2 ulp, and with no slow path.
  Reciprocal,         // (f32) -> f32, in each lane: within 1 ulp. A subnormal operand or result counts as 0.
  Tanh,               // (f32) -> f32, in each lane: the hardware's, whose relative error is at most 2^-11.
  CopyAsync,          // (shared address, global address, bool): 16 bytes, or 16 zeros if false.
  CommitCopies,       // (): closes a group of this thread's copies.
  WaitCopies,         // (COUNT): until at most that many groups are in flight.
  LoadMatrices,       // (shared address) -> u32x4: ldmatrix.x4.
  LoadMatricesTransposed,  // The same with .trans.
  MmaF16,                  // (u32x4 a, u32x2 b, f32x4 c) -> f32x4: mma.sync.m16n8k16.
  MmaBf16,
  MmaTf32,    // The same, m16n8k8.
  MmaBytes,   // (i32x4 or f32x4 c, u32x4 a, u32x2 b, A_DTYPE, B_DTYPE) -> sums: m16n8k32, of 8-bit integers or floats.
  FmaHalves,  // (u32 a, b, c, DTYPE): a * b + c on two pairs of half floats, rounded once.
  PermuteBytes,  // (u32 a, b, SELECTOR): prmt.
  RoundToTf32,   // (f32) -> f32, in each lane.

  // For a kernel that starts early, while the one before it still runs.
  AwaitPrevious,  // (): until that one has ended, and its writes can be read.
  StartNext,      // (): the next may start once every block has come here.

  // For warps with different jobs. Barrier 0 is Barrier's, and there are 16.
  SyncWarp,         // ()
  SyncNamed,        // (barrier, THREADS): waits until that many threads have come to it.
  ArriveNamed,      // The same, without waiting.
  FirstLane,        // (i32) -> the value in the warp's thread 0. From this ptxas knows that the warp agrees on it.
  Elect,            // () -> bool, true in one thread of the warp, the same each time.
  GrowRegisters,    // (COUNT): setmaxnreg, for a whole warpgroup. It waits until others have given enough up.
  ShrinkRegisters,  // (COUNT)

  // Hopper. An mbarrier is the address of a shared u64. MAP is a place in Function::tensor_maps, and a corner is an i32
  // with a lane for each of that map's axes.
  SharedAddress,      // (shared address) -> u32
  StoreMatrices,      // (shared address, u32x4): stmatrix.x4.
  InitMbarrier,       // (mbarrier, ARRIVALS)
  Arrive,             // (mbarrier)
  ArriveExpecting,    // (mbarrier, bytes): the phase also waits for that many bytes of LoadBox.
  ArriveAfterCopies,  // (mbarrier): when this thread's CopyAsyncs so far have landed.
  ArriveInCluster,    // (mbarrier, rank): at that mbarrier of the cluster's block of that rank.
  SyncCluster,        // (): waits for the whole cluster, whose blocks may then use each other's new mbarriers.
  WaitMbarrier,       // (mbarrier, parity): until the phase of that parity is over.
  FenceAsyncProxy,    // (): orders this thread's shared accesses before those of later box copies and Wgmmas.
  PrefetchMap,        // (MAP)
  PrefetchBox,        // (MAP, corner): into the L2 cache.
  LoadBox,   // (shared address, MAP, corner, mbarrier, BLOCKS): with more than 1, to every block of a cluster of that
             // many.
  StoreBox,  // (shared address, MAP, corner)
  CommitBoxes,  // (): closes a group of this thread's StoreBoxes.
  WaitBoxes,    // (COUNT): until at most that many groups have yet to read their shared memory.
  // (sums, a, b, bool adds, A_DTYPE, A_IS_TRANSPOSED, B_IS_TRANSPOSED, B_DTYPE) -> sums: wgmma, 64 x twice the lanes of
  // `sums` x 32 bytes. b is a u64 descriptor, and a is one too or a u32x4 fragment. F32 means tf32.
  Wgmma,
  FenceWgmmas,   // (): between a change to registers and a Wgmma that uses them.
  CommitWgmmas,  // (): closes a group.
  WaitWgmmas,    // (COUNT): until at most that many groups are in flight.
  Pin,  // (32-bit lanes) -> the same. Nothing that makes or uses the value moves past a fence or a wait here. On a CPU,
        // it keeps LLVM from regrouping the arithmetic around it.
};

std::string_view name_of(Intrinsic intrinsic);

enum class ExprKind : uint8_t {
  Constant,   // `value` in every lane.
  Variable,   // `id`.
  Cast,       // Converts as Scalar::to does. Only Cast, Bitcast and moves take a dtype that is only for storage.
  Bitcast,    // The same bytes. No bools.
  Apply,      // `op` on each lane. Here Select evaluates both sides, and its condition may be a scalar.
  Fma,        // a * b + c, rounded once. Nothing else is ever fused.
  Broadcast,  // A scalar in every lane.
  Ramp,       // (base, stride): lane i is base + i * stride.
  Shuffle,    // Lane i is lane picks[i] of the operands laid end to end.
  Reduce,     // Combines the lanes with `op`: the upper half into the lower, until one is left.
  Address,    // (offset) into `array`, in elements. Only a Load, a Write or a Call takes one.
  Load,       // (address, mask?). A scalar offset loads consecutive lanes, a vector gathers. Masked lanes give zero.
  Call,       // `intrinsic`.
};

struct ExprNode;

class Expr {
 public:
  Expr() = default;
  explicit Expr(ExprNode node);

  const ExprNode* operator->() const { return node_.get(); }
  const ExprNode& operator*() const { return *node_; }
  explicit operator bool() const { return node_ != nullptr; }

  Type type() const;
  DType dtype() const { return type().dtype; }
  int lanes() const { return type().lanes; }

 private:
  std::shared_ptr<const ExprNode> node_;
};

using Exprs = std::vector<Expr>;

struct ExprNode {
  ExprKind kind;
  Type type;
  Exprs operands;
  Scalar value;
  int id = 0;
  ScalarOp op = ScalarOp::Add;
  bool no_overflow = false;  // For Apply: the signed result is known to fit.
  Intrinsic intrinsic = Intrinsic::Barrier;
  std::vector<int> picks;
  Array array;
  int alignment = 1;  // For Address: in bytes, of each address that it gives.
};

inline Type Expr::type() const { return node_->type; }

Expr constant(Scalar value, int lanes = 1);
Expr constant(double value, Type type);
Expr i32(int64_t value);
Expr i64(int64_t value);
inline Expr f32(double value, int lanes = 1) { return constant(value, {DType::F32, lanes}); }

Expr cast(const Expr& value, DType dtype);
Expr bitcast(const Expr& value, DType dtype);  // The lanes follow from the sizes.
Expr apply(ScalarOp op, Exprs operands);
Expr less(const Expr& a, const Expr& b);
Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false);
Expr fma(const Expr& a, const Expr& b, const Expr& c);

Expr broadcast(const Expr& value, int lanes);  // A vector that has those lanes already is kept.
Expr ramp(const Expr& base, int64_t stride, int lanes);
Expr shuffle(Exprs sources, std::vector<int> picks);
Expr slice(const Expr& value, int first, int lanes = 1);
Expr concat(Exprs parts);
Expr reduce(ReduceOp op, const Expr& value);  // On bools, Max is "any".

// The offset is an i32 or an i64, and always a multiple of `multiple`.
Expr address(const Array& array, const Expr& offset, int64_t multiple = 1);
// A mask is null, one bool for all lanes, or a bool for each.
Expr load(const Expr& address, int lanes = 1, const Expr& mask = {});
Expr call(Intrinsic intrinsic, Exprs operands = {});

// On signed integers these are for index arithmetic, and promise not to overflow; `apply` wraps.
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator+(const Expr& a, int64_t b);
Expr operator*(const Expr& a, int64_t b);

}  // namespace heddle::loop
