// What the emulator's driver says about its device, its functions and its results.
#pragma once

#include "runtime/emulator/gpu.h"

namespace heddle::emulator {

struct ResultText {
  CUresult result;
  const char* name;
  const char* description;
};

// Each of these throws a Fault for a key that it doesn't know.
const ResultText& result_text(CUresult result);
int device_attribute(const Gpu& gpu, CUdevice_attribute attribute);
int function_attribute(const Function& function, CUfunction_attribute attribute);
void set_function_attribute(Function& function, const Architecture& architecture, CUfunction_attribute attribute,
                            int value);

}  // namespace heddle::emulator
