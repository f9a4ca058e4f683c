// The plugins of this process. Like the libraries that hold them, they are shared by all of it and never unloaded.
#pragma once

#include <span>
#include <string>

#include "runtime/include/heddle/plugin.h"
#include "runtime/program/program.h"

namespace heddle {

// Returns the plugin's ops. Loading one again does nothing more. Any fault is an InputError that names the file.
std::span<const heddle_op> load_plugin(const std::string& path);

// What a program records of an op's definition, so that it never calls a function that expects other operands.
uint64_t definition_checksum(const heddle_op& op);
// The loaded op that has the call's host function. Else an InputError says which plugin is wanted.
const heddle_op& find_host_function(const HostCall& call);

}  // namespace heddle
