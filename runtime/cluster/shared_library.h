#pragma once

#include <string>

namespace heddle {

// A library that is loaded only when it is needed. It stays loaded, as its own threads may outlive ours.
class SharedLibrary {
 public:
  // If it can't be loaded, or lacks a symbol, the RunError begins with `need`: "--mpi needs Open MPI".
  SharedLibrary(const char* file, std::string need);

  template <class Pointer>
  void find(Pointer& pointer, const char* symbol) const {
    pointer = reinterpret_cast<Pointer>(address_of(symbol));
  }

 private:
  void* address_of(const char* symbol) const;

  void* handle_;
  const char* file_;
  std::string need_;
};

}  // namespace heddle
