#include "cli/running/setup.h"

#include <algorithm>
#include <iterator>
#include <memory>

#include "cli/files/weights_files.h"
#include "cli/reports/profile.h"
#include "runtime/steps.h"
#include "runtime/support/files.h"

namespace heddle::cli {

Device chosen_device(const Setup& setup) {
  Device device = find_device(setup.devices.empty() ? "auto" : setup.devices.back(), setup.request.threads);
  device.memory_bytes = setup.device_memory.value_or(0);
  device.uses_mpi = setup.request.has_ranks;
  if (setup.device_memory && device.kind != DeviceKind::Emulator) fail_input("--device-memory needs --device emu");
  if (device.uses_mpi && device.kind == DeviceKind::Reference)
    fail_input("--mpi needs a compiled program, and ref has none; choose another --device");
  if (is_verbose) device.on_remark = [](std::string_view remark) { log(fmt::format("{}\n", remark)); };
  return device;
}

Target chosen_target(const Setup& setup) {
  if (!setup.target.empty()) return parse_target(setup.target);
  if (setup.devices.empty() || setup.devices.back() == "ref") return parse_target(kDefaultArchitecture);
  return target_of(chosen_device(setup));
}

std::string name_of(const Device& device) {
  switch (device.kind) {
    case DeviceKind::Cuda: return fmt::format("cuda:{}", device.ordinal);
    case DeviceKind::Emulator: return "emu:" + device.architecture;
    case DeviceKind::Cpu: return "cpu";
    case DeviceKind::Reference: return "ref";
  }
  HEDDLE_UNREACHABLE();
}

Document document_of(const Setup& setup) { return document_of(setup, read_file(setup.request.path)); }

Document document_of(const Setup& setup, const Bytes& bytes) {
  Document document = read_graph(setup.request, bytes);
  replace_weights(document, setup.weights);
  return document;
}

Compilation start_compiling(const Setup& setup, const Document& document, const Feed& feed, const Target& target) {
  CompileRequest request = setup.request;
  request.target = target;
  request.fuse = setup.optimization != 0;
  request.bindings.inputs = feed.inputs;
  request.bindings.constants = feed.constants;
  for (const NamedTensor& stream : feed.streams)
    request.bindings.streamed.push_back({stream.name, slice_for_step(stream, 0)});
  if (!feed.files.empty()) std::ranges::move(feed.files.front().read(), std::back_inserter(request.bindings.streamed));
  for (const NamedTensor& input : feed.inputs) {
    if (feed.is_carried(input.name)) request.bindings.streamed.push_back(input);
  }
  request.on_progress = [bar = std::make_shared<Progress>("compiling")](int done, int total) {
    done < total ? bar->update(done, total) : erase_progress();
  };
  if (is_verbose) {
    request.on_choice = [also = setup.request.on_choice](const KernelChoice& choice) {
      log(slow_path_line(choice));
      if (also) also(choice);
    };
  }
  return {document, std::move(request)};
}

Compilation read_and_start(const Setup& setup, const Target& target) {
  const Document document = document_of(setup);
  return start_compiling(setup, document, read_feed(setup.inputs, document.inputs), target);
}

}  // namespace heddle::cli
