// Turns exceptions into statuses.
#pragma once

#include <new>
#include <string>

#include "runtime/include/heddle/heddle.h"
#include "runtime/support/error.h"

namespace heddle {

inline thread_local std::string last_error;

inline heddle_status record(heddle_status status, const Error& error) {
  last_error = (error.location ? to_string(error.location) + ": " : "") + error.message;
  for (const Note& note : error.notes) last_error += "\nnote: " + note.message;
  return status;
}

// No exception may cross into C.
template <class Work>
heddle_status guard(Work work) noexcept {
  try {
    work();
    return HEDDLE_OK;
  } catch (const InputError& error) {
    return record(HEDDLE_BAD_INPUT, error);
  } catch (const RunError& error) {
    return record(HEDDLE_RUN_FAILED, error);
  } catch (const std::bad_alloc&) {
    return record(HEDDLE_RUN_FAILED, Error("out of memory"));
  } catch (const std::exception& error) {
    return record(HEDDLE_BUG, Error(error.what()));
  }
}

template <class T>
T* given(T* pointer, const char* parameter) {
  if (!pointer) fail_input("'{}' is null", parameter);
  return pointer;
}

}  // namespace heddle
