#include "codegen/kernels/kernel_code.h"

#include "codegen/llvm/compile.h"
#include "codegen/loop/function.h"
#include "codegen/selector/selector.h"
#include "compiler/ir/formula_table.h"
#include "runtime/support/binary.h"
#include "runtime/support/checksum.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

// A kernel is compiled under this name and then renamed, so the cache serves it whatever its number in a graph.
constexpr std::string_view kPlaceholder = "heddle_kernel_with_no_name_yet";

std::string rename(std::string code, std::string name, const Target& target) {
  HEDDLE_ASSERT(name.size() <= kPlaceholder.size());
  // Nothing in an ELF file may move.
  if (!target.is_gpu()) name.resize(kPlaceholder.size(), '\0');
  for (size_t at = code.find(kPlaceholder); at != std::string::npos; at = code.find(kPlaceholder, at)) {
    code.replace(at, kPlaceholder.size(), name);
  }
  return code;
}

KernelCode::Map map_for(const loop::MapParameter& parameter, FormulaTable& formulas) {
  KernelCode::Map map{parameter.array, parameter.map};
  if (is_fixed(parameter.extents) && is_fixed(parameter.strides) && parameter.offset.is_fixed()) return map;
  map.live.offset = formulas.add_if_ranged(parameter.offset);
  for (size_t axis = 0; axis < parameter.map.axes.size(); ++axis) {
    map.live.extents.push_back(formulas.add_if_ranged(parameter.extents.at(axis)));
    map.live.strides.push_back(formulas.add_if_ranged(parameter.strides.at(axis)));
  }
  return map;
}

// All but the image.
KernelCode launch_of(const loop::Function& function, const Kernel& kernel) {
  const Terms sizes = sizes_of(kernel);
  FormulaTable formulas;
  for (const Term size : sizes) formulas.position_of(size);
  KernelCode code{.launch = function.launch, .extensions = cpu::extensions_in(function)};
  for (size_t axis = 0; axis < function.grid.size(); ++axis)
    code.launch.live.grid[axis] = formulas.add_if_ranged(function.grid[axis]);
  for (const loop::MapParameter& map : function.tensor_maps) code.tensor_maps.push_back(map_for(map, formulas));
  HEDDLE_ASSERT(formulas.sizes() == sizes);
  code.formulas = formulas.formulas();
  return code;
}

// A cache entry is how to launch a kernel, and then its code. `copy` writes or reads plain fields.
template <class CopyFields>
void copy_launch(KernelCode& code, CopyFields copy) {
  const auto copy_length = [&](auto& list) {
    size_t length = list.size();
    copy(length);
    list.resize(length);
  };
  const auto copy_list = [&](auto& list) {
    copy_length(list);
    for (auto& item : list) copy(item);
  };
  Launch& launch = code.launch;
  copy(launch.size, launch.live.grid, launch.is_persistent, launch.starts_early, launch.cluster, code.extensions);
  copy_length(code.tensor_maps);
  for (auto& [array, map, live] : code.tensor_maps) {
    copy(array, map.dtype, map.offset, map.swizzle_bytes, map.rounds_to_tf32, live.offset);
    copy_list(map.axes);
    copy_list(live.extents);
    copy_list(live.strides);
  }
  copy_length(code.formulas);
  for (auto& [op, operands, value] : code.formulas) copy(op, operands, value);
}

std::string to_entry(KernelCode launch, const std::string& code) {
  std::string entry;
  copy_launch(launch, [&](const auto&... fields) { (append_bytes(entry, fields), ...); });
  return entry + code;
}

KernelCode from_entry(std::string_view entry) {
  KernelCode code;
  copy_launch(code, [&](auto&... fields) {
    (entry.remove_prefix(entry.copy(reinterpret_cast<char*>(&fields), sizeof fields)), ...);
  });
  code.image.code = entry;
  return code;
}

}  // namespace

std::string key_of(const NamedKernel& kernel) { return fmt::format("{:016x}", checksum(kernel.text)); }

KernelCode compile_kernel(const NamedKernel& kernel, const Target& target, std::string_view config,
                          const Cache& cache) {
  const std::string key = fmt::format("{} {} {}\n{}\n{}", target.name, target.vector_bytes,
                                      join(target.cpu.features, ","), config, kernel.text);
  std::optional<std::string> entry = cache.find(key);
  const bool was_cached = entry.has_value();
  if (!entry) {
    loop::Function function = schedule(*kernel.kernel, target, config);
    function.name = kPlaceholder;
    entry = to_entry(launch_of(function, *kernel.kernel), compile_function(function, target, CodeFormat::Image));
    cache.store(key, *entry);
  }
  KernelCode code = from_entry(*entry);
  code.image = {kernel.name, rename(std::move(code.image.code), kernel.name, target)};
  code.was_cached = was_cached;
  return code;
}

}  // namespace heddle
