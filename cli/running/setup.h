// What every command that compiles is told: how to compile, for which device, and with which inputs. The functions here
// turn that into a call of the driver, which reports to the terminal.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/driver/compilation.h"
#include "cli/files/inputs.h"
#include "cli/terminal/terminal.h"
#include "codegen/kernels/cache.h"

namespace heddle::cli {

struct Setup {
  CompileRequest request{.cache_folder = default_cache_folder(), .on_warning = warn, .on_timing = log_time};
  InputOptions inputs;
  std::vector<std::string> weights;  // Files whose tensors replace the graph's constants.
  bool keeps_document = false;       // A Runner should, for whoever may compile it again.
  std::vector<std::string> devices;  // The last one counts.
  std::string target;
  std::optional<int64_t> optimization, device_memory;
};

Device chosen_device(const Setup& setup);
// The setup's target, else what its device runs, else sm_90a.
Target chosen_target(const Setup& setup);
// "cuda:0", "emu:sm_90a", "cpu" or "ref".
std::string name_of(const Device& device);

// The setup's graph with its includes and its weights. The second is for a file that has been read already.
Document document_of(const Setup& setup);
Document document_of(const Setup& setup, const Bytes& bytes);

// With -v, generating code also logs each product and attention that gets no tensor cores.
Compilation start_compiling(const Setup& setup, const Document& document, const Feed& feed, const Target& target = {});
// The same, after reading the setup's graph and inputs.
Compilation read_and_start(const Setup& setup, const Target& target);

}  // namespace heddle::cli
