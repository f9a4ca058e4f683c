#include "tests/fuzz/targets.h"

#include "compiler/expr/evaluate.h"
#include "compiler/expr/parser.h"
#include "compiler/frontend/json/reader.h"
#include "compiler/frontend/module.h"
#include "compiler/frontend/onnx/reader.h"
#include "compiler/ir/verifier.h"
#include "runtime/emulator/emulator.h"
#include "runtime/emulator/ptx/interface.h"
#include "runtime/program/file.h"
#include "runtime/tensor/npy.h"
#include "runtime/tensor/safetensors.h"

namespace heddle::testing {
namespace {

void build(const Document& document) { verify(build_module(document).graph); }

void graph(const Bytes& input) {
  // Relative paths lead nowhere from here, and absolute ones could name any file of this machine.
  const std::string_view text = input.text();
  if (text.find("\"/") != std::string_view::npos) fail_input("an absolute path");
  build(parse_document(text, "no-such-folder/graph.json"));
}

void expression(const Bytes& input) {
  if (input.text().starts_with("y[")) {
    parse_statement(input.text());
    return;
  }
  Graph values;
  Environment environment;
  environment.contents = [](Value* value) { return Tensor(value->type.fixed()); };
  environment.bind("x", values.add_input("x", {DType::F32, {2, 3}}));
  environment.bind("n", Scalar::from_int(5));
  to_string(evaluate(parse_expression(input.text()), environment));
}

void onnx(const Bytes& input) { build(parse_onnx(input, "no-such-folder/model.onnx")); }

// Reads the last element, so that a view past the end of the input shows.
void touch(const Tensor& tensor) {
  if (tensor.size() > 0) to_string(tensor.at(tensor.size() - 1));
}

void npy(const Bytes& input) { touch(parse_npy(input)); }

void npz(const Bytes& input) {
  for (const NamedTensor& each : parse_npz(input)) touch(each.tensor);
}

void safetensors(const Bytes& input) {
  for (const NamedTensor& each : parse_safetensors(input).tensors) touch(each.tensor);
}

void program(const Bytes& input) {
  for (const Tensor& constant : parse_program_body(input).constants) touch(constant);
}

// Parses the module, and decodes each kernel.
void ptx_module(const Bytes& input) {
  const auto source = std::make_shared<Source>(Source{"kernel.ptx", std::string(input.text())});
  const ptx::Interface interface = ptx::read_interface(source);
  const Emulator emulator({});
  const Driver& driver = Emulator::driver();
  CUdevice device{};
  CUcontext context{};
  CUmodule module{};
  check(driver, driver.device_get(&device, emulator.ordinal()), "finding the device");
  check(driver, driver.primary_ctx_retain(&context, device), "making a context");
  check(driver, driver.ctx_set_current(context), "entering the context");
  check(driver, driver.module_load_data_ex(&module, source->text.c_str(), 0, nullptr, nullptr), "loading");
  for (const ptx::Entry& entry : interface.entries) {
    CUfunction function{};
    check(driver, driver.module_get_function(&function, module, entry.name.c_str()), "decoding");
  }
}

constexpr FuzzTarget kTargets[] = {
    {"graph", graph}, {"expression", expression},   {"onnx", onnx},       {"npy", npy},
    {"npz", npz},     {"safetensors", safetensors}, {"program", program}, {"ptx", ptx_module},
};

}  // namespace

bool FuzzTarget::accepts(const Bytes& input) const {
  try {
    read(input);
    return true;
  } catch (const InputError& error) {
    render(error);
  } catch (const RunError& error) {
    render(error);
  }
  return false;
}

std::span<const FuzzTarget> fuzz_targets() { return kTargets; }

}  // namespace heddle::testing
