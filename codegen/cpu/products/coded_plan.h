// The decisions about a product whose weights are codes, as plain data. coded.cpp draws the schedule.
#pragma once

#include <memory>
#include <optional>

#include "codegen/cpu/nest.h"
#include "compiler/ir/codes.h"

namespace heddle::cpu {

// A lane of a dot product has this many bytes.
inline constexpr int kBytesPerLane = 4;

struct CodedPlan {
  CodedProduct product;
  CodeLayout layout;
  Term words;                  // The Read of the word that holds a code.
  std::optional<Codes> bytes;  // A as i8 codes, if the products are taken in integers.
  bool stages = false;         // A block of a panel is unpacked into scratch once, for all of the task's rows.
  bool copies_a = false;
  int height = 0, width = 0;  // Of a register tile, which is two registers wide.
  int64_t run = 0;            // The steps of K whose sum is scaled at once. It is a power of two.
  int64_t ahead = 0;          // How many steps of K ahead the weights are fetched.
  Block m, n, k;              // K is padded to whole runs.

  int lanes() const { return width / 2; }
  // Whether there are so few rows that the time goes in reading the weights.
  bool has_few_rows() const { return product.m.high() <= 4; }
};

// For Advice::code_layout_of.
std::shared_ptr<const CodeLayout> cpu_code_layout(const Target& target, const CodedProduct& product);

// Nothing unless the kernel's weights lie in that layout.
std::optional<CodedPlan> plan_coded_product(const ContractionKernel& kernel, const Target& target);

}  // namespace heddle::cpu
