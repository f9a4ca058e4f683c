// A graph or a compiled program, on its device and with its inputs, ready to step.
#pragma once

#include <memory>
#include <optional>

#include "cli/compilation.h"

namespace heddle::cli {

class Runner {
 public:
  // Takes everything from the command line.
  explicit Runner(const Options& options);
  Runner(const Document& document, std::vector<NamedTensor> inputs, const Options& options);

  void step();
  // Of the last step, in the graph's order.
  std::vector<NamedTensor> outputs() const;

  const Device& device() const { return device_; }
  // On ref, which has no program, an InputError says that `flag` needs one.
  Session& session(std::string_view flag) const;
  double compile_ms() const { return compile_ms_; }
  double load_ms() const { return load_ms_; }

 private:
  void compile(const Document& document, const Options& options);
  void adopt(Program program, const Options& options);
  void complete_inputs(const std::vector<Port>& ports, const Options& options);
  void load(Program program);

  Device device_;
  std::vector<NamedTensor> inputs_;
  std::unique_ptr<Session> session_;
  std::optional<Module> module_;  // On ref.
  std::vector<Tensor> results_;   // On ref.
  double compile_ms_ = 0, load_ms_ = 0;
};

// "cuda:0", "emu:sm_90a", "cpu" or "ref".
std::string name_of(const Device& device);

}  // namespace heddle::cli
