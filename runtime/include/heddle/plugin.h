/* The interface of a Heddle plugin: a shared library that defines ops, and is loaded by --plugin. It exports
 * heddle_get_plugin and links nothing of Heddle's. */
#ifndef HEDDLE_PLUGIN_H
#define HEDDLE_PLUGIN_H

#include "heddle.h"

/* Heddle refuses a plugin that was built for another. */
#define HEDDLE_PLUGIN_VERSION 1

#ifdef __cplusplus
extern "C" {
#endif

/* Dense, row-major, in host memory, and aligned to its element size. */
typedef struct heddle_tensor {
  heddle_dtype dtype;
  size_t rank;
  const int64_t* shape;
  size_t size; /* In elements. */
  void* data;  /* NULL while types are inferred. An input must not be written, unless an output is in its place. */
} heddle_tensor;

/* An input or an output: one tensor, none if it is absent, or a list's. */
typedef struct heddle_operand {
  size_t count;
  const heddle_tensor* tensors;
} heddle_operand;

/* The array that suits the attribute's type holds `count` items, which is 1 unless it is a list. A bool is an int. */
typedef struct heddle_attribute {
  size_t count;
  const int64_t* ints;
  const double* floats;
  const char* const* strings;
} heddle_attribute;

/* One node. The arrays are in the order of the op's definition, and are valid during the callback. */
typedef struct heddle_call {
  const heddle_operand* inputs;
  const heddle_operand* outputs; /* NULL while types are inferred. */
  const heddle_attribute* attributes;
} heddle_call;

/* Takes a callback's answers: one for each output of the definition that is not in-place, in order. */
typedef struct heddle_reply {
  void (*add_shape)(struct heddle_reply* reply, size_t rank, const int64_t* shape);
  void (*add_dtype)(struct heddle_reply* reply, heddle_dtype dtype);
} heddle_reply;

/* A callback returns NULL, or a message that says why it failed and is still valid after it returns. It must not throw.
 * Without `side_effect`, `run` may be called any number of times, or not at all. */
typedef struct heddle_op {
  const char* name;
  /* A JSON object, as under "ops" in a graph file, but without `compute` or `body`. Its `kernel` has no `ptx`. */
  const char* definition;
  /* Each may be NULL, if the definition's `infer` or its default rules serve. */
  const char* (*shapes)(const heddle_call* call, heddle_reply* reply);
  const char* (*dtypes)(const heddle_call* call, heddle_reply* reply);
  /* One or both: a host function, which must fill every output, and the text of the definition's `kernel`. */
  const char* (*run)(const heddle_call* call);
  const char* ptx;
} heddle_op;

typedef struct heddle_plugin {
  uint32_t version; /* HEDDLE_PLUGIN_VERSION. It comes first in every version. */
  size_t op_count;
  const heddle_op* ops;
} heddle_plugin;

/* What it returns must stay valid and unchanged. */
HEDDLE_API const heddle_plugin* heddle_get_plugin(void);

#ifdef __cplusplus
}
#endif

#endif
