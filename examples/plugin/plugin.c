/* A plugin with two ops. Build it and run the graph beside it:
 *
 *   cc -shared -fPIC $(pkg-config --cflags heddle) plugin.c -o plugin.so
 *   heddle run graph.json --plugin plugin.so -i x='[[1, 5, 3, 4], [8, 6, 7, 2]]'
 */
#include <heddle/plugin.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* example.Largest has only a host function, so on a GPU its tensors are copied to the host and back. */

static const char* largest_shapes(const heddle_call* call, heddle_reply* reply) {
  const heddle_tensor* x = &call->inputs[0].tensors[0];
  const int64_t shape[] = {x->shape[0], call->attributes[0].ints[0]};
  if (shape[1] < 1 || shape[1] > x->shape[1]) return "k must be from 1 to the length of a row";
  reply->add_shape(reply, 2, shape);
  return NULL;
}

static const char* largest_dtypes(const heddle_call* call, heddle_reply* reply) {
  if (call->inputs[0].tensors[0].dtype != HEDDLE_F32) return "x must be f32";
  reply->add_dtype(reply, HEDDLE_F32);
  return NULL;
}

static int descending(const void* first, const void* second) {
  const float a = *(const float*)first, b = *(const float*)second;
  return isnan(a) || isnan(b) ? !isnan(a) - !isnan(b) : (a < b) - (a > b);
}

static const char* largest_run(const heddle_call* call) {
  const heddle_tensor *x = &call->inputs[0].tensors[0], *y = &call->outputs[0].tensors[0];
  const size_t length = x->shape[1], k = y->shape[1];
  float* row = malloc(length * sizeof(float));
  if (!row) return "out of memory";
  for (int64_t i = 0; i < x->shape[0]; ++i) {
    memcpy(row, (const float*)x->data + i * length, length * sizeof(float));
    qsort(row, length, sizeof(float), descending);
    memcpy((float*)y->data + i * k, row, k * sizeof(float));
  }
  free(row);
  return NULL;
}

/* example.Shift works in place, so it needs no callbacks for its type. GPUs run its PTX. */

static const char* shift_run(const heddle_call* call) {
  const heddle_tensor* y = &call->outputs[0].tensors[0];
  for (size_t i = 0; i < y->size; ++i) ((float*)y->data)[i] += (float)call->attributes[0].floats[0];
  return NULL;
}

static const char kShiftPtx[] =
    ".version 7.0\n.target sm_75\n.address_size 64\n"
    ".visible .entry shift(.param .u64 y, .param .u32 n, .param .f32 by) {\n"
    "  .reg .pred %past; .reg .u32 %block, %lane, %i, %n; .reg .u64 %at; .reg .f32 %value, %by;\n"
    "  ld.param.u64 %at, [y]; ld.param.u32 %n, [n]; ld.param.f32 %by, [by];\n"
    "  mov.u32 %block, %ctaid.x; mov.u32 %lane, %tid.x; mad.lo.u32 %i, %block, 256, %lane;\n"
    "  setp.ge.u32 %past, %i, %n; @%past ret;\n"
    "  cvta.to.global.u64 %at, %at; mad.wide.u32 %at, %i, 4, %at;\n"
    "  ld.global.f32 %value, [%at]; add.f32 %value, %value, %by; st.global.f32 [%at], %value;\n"
    "  ret;\n"
    "}\n";

#define JSON(...) #__VA_ARGS__

// clang-format off
static const heddle_op kOps[] = {
    {.name = "example.Largest",
     .definition = JSON({"doc": "The k largest of each row, in order.",
                         "inputs": ["x"], "attrs": {"k": "i64"}, "outputs": ["y"], "requires": ["rank(x) == 2"]}),
     .shapes = largest_shapes,
     .dtypes = largest_dtypes,
     .run = largest_run},
    {.name = "example.Shift",
     .definition = JSON({"doc": "Adds a number to each element.",
                         "inputs": ["x"], "attrs": {"by": "f32"}, "outputs": ["y"], "inplace": {"y": "x"},
                         "requires": ["dtype(x) == f32"],
                         "kernel": {"entry": "shift", "grid": ["ceildiv(size(x), 256)"], "block": [256],
                                    "args": ["y", "u32(size(x))", "f32(by)"]}}),
     .run = shift_run,
     .ptx = kShiftPtx},
};
// clang-format on

const heddle_plugin* heddle_get_plugin(void) {
  static const heddle_plugin plugin = {HEDDLE_PLUGIN_VERSION, sizeof kOps / sizeof kOps[0], kOps};
  return &plugin;
}
