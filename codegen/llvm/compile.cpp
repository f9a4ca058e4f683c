#include "codegen/llvm/compile.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/IR/Module.h>

#include "codegen/llvm/emitter.h"
#include "runtime/support/error.h"

// Target machines and passes are driven through LLVM's C interface, whose headers compile in a fraction of the time.
namespace heddle {
namespace {

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, void (*)(Handle)>;

std::string take(char* message) { return Owned<char*>(message, LLVMDisposeMessage).get(); }

Owned<LLVMTargetMachineRef> create(const Machine& machine) {
  LLVMTargetRef target = nullptr;
  char* message = nullptr;
  if (LLVMGetTargetFromTriple(machine.triple.c_str(), &target, &message)) fail_internal("LLVM: {}", take(message));
  return {LLVMCreateTargetMachine(target, machine.triple.c_str(), machine.cpu.c_str(), machine.features.c_str(),
                                  LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall),
          LLVMDisposeTargetMachine};
}

void verify(LLVMModuleRef module) {
  char* message = nullptr;
  const bool is_broken = LLVMVerifyModule(module, LLVMReturnStatusAction, &message);
  const std::string faults = take(message);
  if (is_broken) fail_internal("LLVM refused a kernel: {}", faults);
}

void optimise(LLVMModuleRef module, const std::string& passes, LLVMTargetMachineRef machine) {
  const Owned<LLVMPassBuilderOptionsRef> options(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  if (LLVMErrorRef error = LLVMRunPasses(module, passes.c_str(), machine, options.get())) {
    fail_internal("LLVM: {}", Owned<char*>(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage).get());
  }
}

std::string generate(LLVMModuleRef module, LLVMTargetMachineRef machine, LLVMCodeGenFileType type) {
  char* message = nullptr;
  LLVMMemoryBufferRef buffer = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine, module, type, &message, &buffer)) {
    fail_internal("LLVM: {}", take(message));
  }
  const Owned<LLVMMemoryBufferRef> owner(buffer, LLVMDisposeMemoryBuffer);
  return {LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
}

}  // namespace

std::string compile_function(const loop::Function& function, const Target& target, CodeFormat format) {
  loop::verify(function);
  const Machine machine = target.is_gpu() ? nvptx_machine(function, target) : x86_machine(target);
  const Owned<LLVMTargetMachineRef> target_machine = create(machine);

  llvm::LLVMContext context;
  llvm::Module module(function.name, context);
  LLVMModuleRef handle = llvm::wrap(&module);
  const Owned<LLVMTargetDataRef> layout(LLVMCreateTargetDataLayout(target_machine.get()), LLVMDisposeTargetData);
  LLVMSetTarget(handle, machine.triple.c_str());
  LLVMSetModuleDataLayout(handle, layout.get());

  machine.emit(function, target, module);
  verify(handle);
  optimise(handle, machine.passes, target_machine.get());
  if (format == CodeFormat::Llvm) return take(LLVMPrintModuleToString(handle));
  const bool is_object = format == CodeFormat::Image && !target.is_gpu();
  return generate(handle, target_machine.get(), is_object ? LLVMObjectFile : LLVMAssemblyFile);
}

}  // namespace heddle
