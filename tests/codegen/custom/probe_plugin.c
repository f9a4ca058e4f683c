/* Ops that use every part of the interface, and one that misuses it on request. */
#include <heddle/plugin.h>
#include <string.h>

static const char* shift_all(const heddle_call* call) {
  const heddle_operand *xs = &call->inputs[0], *bias = &call->inputs[1], *ys = &call->outputs[0];
  const float by = (float)call->attributes[0].floats[0] + (bias->count ? *(const float*)bias->tensors[0].data : 0);
  for (size_t n = 0; n < ys->count; ++n) {
    if (ys->tensors[n].data != xs->tensors[n].data) return "an in-place output has its own buffer";
    for (size_t i = 0; i < ys->tensors[n].size; ++i) ((float*)ys->tensors[n].data)[i] += by;
  }
  return NULL;
}

static const char* count(const heddle_call* call) {
  static int32_t calls;
  calls = call->attributes[0].ints[0] ? 1 : calls + 1;
  if (call->outputs[0].count) *(int32_t*)call->outputs[0].tensors[0].data = calls;
  return NULL;
}

static int has_fault(const heddle_call* call, const char* fault) {
  return strcmp(call->attributes[0].strings[0], fault) == 0;
}

static const char* faulty_shapes(const heddle_call* call, heddle_reply* reply) {
  const int64_t dim = has_fault(call, "negative") ? -1 : 1;
  if (!has_fault(call, "no shape")) reply->add_shape(reply, has_fault(call, "rank") ? 1000 : 1, &dim);
  if (has_fault(call, "two shapes")) reply->add_shape(reply, 0, NULL);
  return has_fault(call, "refuses") ? "not\nthese" : NULL;
}

static const char* faulty_dtypes(const heddle_call* call, heddle_reply* reply) {
  reply->add_dtype(reply, has_fault(call, "dtype") ? (heddle_dtype)(HEDDLE_F6E3M2 + 1) : HEDDLE_F32);
  return NULL;
}

static const char* faulty_run(const heddle_call* call) { return call->attributes[0].strings[0]; }

/* Its length is twice the operand's size plus 1, unless its rule singles out the size 37. */
static const char* zeros_shapes(const heddle_call* call, heddle_reply* reply) {
  const int64_t size = (int64_t)call->inputs[0].tensors[0].size;
  const int64_t length = size == 37 && has_fault(call, "one exception") ? 0 : 2 * size + 1;
  reply->add_shape(reply, 1, &length);
  return size == 37 && has_fault(call, "one refusal") ? "not 37" : NULL;
}

static const char* zeros_run(const heddle_call* call) {
  const heddle_tensor* y = &call->outputs[0].tensors[0];
  memset(y->data, 0, y->size * sizeof(float));
  return NULL;
}

#define JSON(...) #__VA_ARGS__

// clang-format off
static const heddle_op kOps[] = {
    {.name = "probe.ShiftAll",
     .definition = JSON({"inputs": ["xs*", "bias?"], "attrs": {"by": "f32"}, "outputs": ["ys*"], "inplace": {"ys": "xs"}}),
     .run = shift_all},
    {.name = "probe.Count",
     .definition = JSON({"inputs": ["after?"], "attrs": {"first": {"type": "bool", "default": false}}, "outputs": ["y?"],
                         "infer": {"y": {"shape": [], "dtype": "i32"}}, "side_effect": true}),
     .run = count},
    {.name = "probe.Faulty",
     .definition = JSON({"attrs": {"fault": "string"}, "outputs": ["y"]}),
     .shapes = faulty_shapes,
     .dtypes = faulty_dtypes,
     .run = faulty_run},
    {.name = "probe.Zeros",
     .definition = JSON({"inputs": ["x"], "attrs": {"rule": "string"}, "outputs": ["y"], "requires": ["dtype(x) == f32"]}),
     .shapes = zeros_shapes,
     .run = zeros_run},
};
// clang-format on

const heddle_plugin* heddle_get_plugin(void) {
  static const heddle_plugin plugin = {HEDDLE_PLUGIN_VERSION, sizeof kOps / sizeof kOps[0], kOps};
  return &plugin;
}
