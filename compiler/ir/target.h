// What a graph is compiled for.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/cuda/architectures.h"
#include "runtime/tensor/dtype.h"

namespace heddle {

// What the operands of an f32 matrix product may be rounded to. Sums stay f32.
enum class Precision : uint8_t { F32, Tf32, F16, Bf16 };

std::string_view name_of(Precision precision);
Precision parse_precision(std::string_view name);
// What holds a rounded operand. A tf32 is held in an f32.
DType dtype_of(Precision precision);
// The precision that loses nothing of an F16 or a BF16.
Precision exact_precision(DType half);

// What a generation of x86 CPUs can do. As with GPUs, code asks for one of these facts and never tests a name.
struct CpuLevel {
  std::string_view name;  // "cpu:avx2"
  int vector_bytes = 0;
  int vector_registers = 0;
  int dot_lanes = 0;  // How many i32 sums one instruction makes, each of two products of i16s.
  bool has_fma = false;
  bool has_prefetchw = false;
  bool has_byte_dots = false;         // VNNI: one instruction adds four products of a u8 and an i8 to each i32 sum.
  bool has_bf16_dots = false;         // One instruction adds two products of bf16s to each f32 sum.
  std::vector<std::string> features;  // By LLVM's names. A program records them, and runs only where they all are.
};

struct Target {
  std::string name;                   // Program::target.
  const Architecture* gpu = nullptr;  // Null for a CPU.
  CpuLevel cpu;                       // Empty for a GPU.
  int vector_bytes = 16;              // Of the widest load.

  bool is_gpu() const { return gpu != nullptr; }
};

// Best first.
const std::vector<CpuLevel>& cpu_levels();

// "sm_75" and later, a CPU level's name, or "cpu" for the best level that this CPU runs.
Target parse_target(std::string_view name);

}  // namespace heddle
