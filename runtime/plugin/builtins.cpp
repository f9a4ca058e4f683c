#include "runtime/plugin/builtins.h"

#include <algorithm>
#include <atomic>
#include <cstdio>

#include "runtime/support/error.h"
#include "runtime/support/escape.h"
#include "runtime/support/text.h"
#include "runtime/tensor/print.h"

namespace heddle {
namespace {

// Since `begin_printing`: the calls of Print in the latest attempt, and the most in an earlier one.
std::atomic<int64_t> print_calls, lines_to_skip;

Tensor view_of(const heddle_tensor& tensor) {
  const TensorType type{static_cast<DType>(tensor.dtype), {tensor.shape, tensor.shape + tensor.rank}};
  return {type, {nullptr, {static_cast<const std::byte*>(tensor.data), static_cast<size_t>(type.bytes())}}};
}

std::string message_of(const heddle_call& call) { return printable(call.attributes[0].strings[0]); }

const char* print(const heddle_call* call) {
  if (++print_calls <= lines_to_skip) return nullptr;
  std::string line = message_of(*call);
  for (const heddle_tensor& tensor : std::span(call->inputs[0].tensors, call->inputs[0].count)) {
    const std::string text = format_tensor(view_of(tensor));
    if (!line.empty()) line += text.find('\n') == std::string::npos ? ' ' : '\n';
    line += text;
  }
  line += '\n';
  std::fwrite(line.data(), 1, line.size(), stderr);
  return nullptr;
}

const char* assert_all(const heddle_call* call) {
  if (view_of(call->inputs[0].tensors[0]).at(0).as_bool()) return nullptr;
  const std::string message = message_of(*call);
  throw CheckError(message.empty() ? "the assertion failed" : "the assertion failed: " + message);
}

constexpr heddle_op kPrint{.name = "heddle.Print", .run = print}, kAssert{.name = "heddle.Assert", .run = assert_all};

}  // namespace

void begin_printing() { print_calls = lines_to_skip = 0; }

void repeat_printing() { lines_to_skip = std::max(lines_to_skip.load(), print_calls.exchange(0)); }

const heddle_op* find_builtin_function(const HostCall& call) {
  const heddle_op* op = call.op == kPrint.name ? &kPrint : call.op == kAssert.name ? &kAssert : nullptr;
  if (!op) return nullptr;
  const bool has_message = call.attributes.size() == 1 && call.attributes[0].strings.size() == 1;
  const bool has_condition = call.tensors.size() == 1 && call.tensors[0].type == TensorType{DType::Bool};
  if (!has_message || call.input_counts.size() != 1 || !call.output_counts.empty() ||
      (op == &kAssert && !has_condition)) {
    fail_input("the program is invalid: its call of {} has the wrong operands", quote(call.op));
  }
  return op;
}

}  // namespace heddle
