// What the emulator's driver says about its device and its results, and what it lets a function set.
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
void set_function_attribute(Function& function, const Architecture& architecture, CUfunction_attribute attribute,
                            int value);

}  // namespace heddle::emulator
