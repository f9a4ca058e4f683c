/* Heddle's C API: runs programs that `heddle compile` made. A session serves one thread at a time, and different
 * sessions may run at once. */
#ifndef HEDDLE_HEDDLE_H
#define HEDDLE_HEDDLE_H

#include <stddef.h>
#include <stdint.h>

#define HEDDLE_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* The numbers are the command line's exit codes. After a failure, heddle_last_error says more. */
typedef enum heddle_status {
  HEDDLE_OK = 0,
  HEDDLE_BAD_INPUT = 2,  /* A bad argument or a damaged file. */
  HEDDLE_RUN_FAILED = 3, /* No such device, out of memory, an index out of range, a fault in a kernel. */
  HEDDLE_BUG = 4
} heddle_status;

typedef enum heddle_dtype {
  HEDDLE_BOOL, /* One byte, 0 or 1. */
  HEDDLE_I8,
  HEDDLE_I16,
  HEDDLE_I32,
  HEDDLE_I64,
  HEDDLE_U8,
  HEDDLE_U16,
  HEDDLE_U32,
  HEDDLE_U64,
  HEDDLE_F16,
  HEDDLE_BF16,
  HEDDLE_F32,
  HEDDLE_F64,
  /* ONNX's small types. Elements of fewer than 8 bits follow each other with no gaps, from the lowest bit of a byte up,
   * and only the tensor's last byte is padded. */
  HEDDLE_I4,
  HEDDLE_U4,
  HEDDLE_I2,
  HEDDLE_U2,
  HEDDLE_F8E4M3,
  HEDDLE_F8E5M2,
  HEDDLE_F8E4M3FNUZ,
  HEDDLE_F8E5M2FNUZ,
  HEDDLE_F8E8M0,
  HEDDLE_F4E2M1,
  HEDDLE_F6E2M3,
  HEDDLE_F6E3M2
} heddle_dtype;

/* The lengths that an axis may have, both ends included. */
typedef struct heddle_dim {
  const char* name; /* "batch" or "past+tokens". NULL if the axis is fixed. */
  int64_t low, high;
} heddle_dim;

/* An input, an output or a variable: a dense, row-major tensor. It and what it points to live as long as the session.
 * Where a dim has a range, `shape` and `bytes` are the most that they can be. */
typedef struct heddle_port {
  const char* name;
  heddle_dtype dtype;
  size_t rank;
  const int64_t* shape;
  size_t bytes;
  const heddle_dim* dims; /* One for each axis. */
} heddle_port;

typedef struct heddle_session heddle_session;

/* "0.1.0". */
HEDDLE_API const char* heddle_version(void);

/* The message of this thread's last failure, or "". It is valid until the next one. */
HEDDLE_API const char* heddle_last_error(void);

/* Loads a plugin for the rest of the process, so that programs may call its host functions. */
HEDDLE_API heddle_status heddle_load_plugin(const char* path);

/* Loads a program and allocates all its memory. `device` is "cpu", "cuda[:N]" or "emu[:ARCH]"; NULL and "auto" mean the
 * one that the program was compiled for. Zero threads means as many as the process may use. On failure *session is
 * NULL. Sessions of one program on one CPU or GPU share its weights. */
HEDDLE_API heddle_status heddle_load(const char* path, const char* device, int threads, heddle_session** session);

/* Waits for any steps that are queued. It takes NULL too. */
HEDDLE_API void heddle_free(heddle_session* session);

/* The ports in the graph's order. An index past the last gives NULL. */
HEDDLE_API const heddle_port* heddle_input(const heddle_session* session, size_t index);
HEDDLE_API const heddle_port* heddle_output(const heddle_session* session, size_t index);

/* Gives an input its value for the steps that follow. `bytes` must be the port's. A device may read `data` now or
 * during those steps, so keep it alive, and bind it again after changing it. */
HEDDLE_API heddle_status heddle_bind_input(heddle_session* session, const char* name, const void* data, size_t bytes);

/* The same, for a value of this shape, which must be within the port's ranges. `bytes` must be its size. Whether the
 * inputs agree with each other is checked by the next step. */
HEDDLE_API heddle_status heddle_bind_shaped_input(heddle_session* session, const char* name, size_t rank,
                                                  const int64_t* shape, const void* data, size_t bytes);

typedef struct heddle_shape {
  const char* name;
  size_t rank;
  const int64_t* lengths;
} heddle_shape;

/* Says whether the next step would take these inputs in these shapes, with the others as they are. It changes nothing,
 * so it can guard a carried value, which binding its input would replace. */
HEDDLE_API heddle_status heddle_check_shapes(heddle_session* session, size_t count, const heddle_shape* shapes);

/* The input has no value again. One that is carried starts as zeros, as it did at first. */
HEDDLE_API heddle_status heddle_unbind_input(heddle_session* session, const char* name);

/* After each later step, the output becomes the input without leaving the device, unless the input is bound again
 * first. An input that was never bound starts as zeros, with each dim that no other input binds at its lowest. Carried
 * values are part of a state, so call this before heddle_load_state. */
HEDDLE_API heddle_status heddle_carry(heddle_session* session, const char* output, const char* input);

/* The input is no longer carried, and loses any value that was carried to it. */
HEDDLE_API heddle_status heddle_drop_carry(heddle_session* session, const char* input);

/* Runs one step, and returns when it has finished. */
HEDDLE_API heddle_status heddle_step(heddle_session* session);

/* The shape that an output had in the last step, and its size. `shape` has room for the port's rank. Either pointer may
 * be NULL. */
HEDDLE_API heddle_status heddle_output_shape(const heddle_session* session, const char* name, int64_t* shape,
                                             size_t* bytes);

/* Copies an output of the last step. `bytes` must be its size in that step, which is the port's if that is fixed. */
HEDDLE_API heddle_status heddle_read_output(const heddle_session* session, const char* name, void* data, size_t bytes);

/* Like heddle_bind_input, but `data` holds one or more values of the input, end to end. Step s, as heddle_step_count
 * counts, reads value s % their number. It lasts until the input is bound or streamed again. */
HEDDLE_API heddle_status heddle_stream_input(heddle_session* session, const char* name, const void* data, size_t bytes);

/* The same, for values that all have this shape. */
HEDDLE_API heddle_status heddle_stream_shaped_input(heddle_session* session, const char* name, size_t rank,
                                                    const int64_t* shape, const void* data, size_t bytes);

/* Has the next heddle_run or heddle_step write this output of each of its steps to `data`, end to end. That call is
 * refused unless `bytes` has room for all of its `steps`. An output with a ranged dim takes its size in each step, and
 * the run fails if the room runs out. */
HEDDLE_API heddle_status heddle_collect_output(heddle_session* session, const char* name, void* data, size_t bytes);

/* Runs up to `steps` steps, and returns when they have finished. `until` is NULL, or names an output, one bool, that
 * ends the run when it is true. */
HEDDLE_API heddle_status heddle_run(heddle_session* session, int64_t steps, const char* until);

/* How many steps have run, those before a loaded state included. */
HEDDLE_API int64_t heddle_step_count(const heddle_session* session);

/* The seed of random ops. It is 0 at first, and a state brings its own. */
HEDDLE_API heddle_status heddle_set_seed(heddle_session* session, uint64_t seed);

/* The variables in the graph's order. An index past the last gives NULL. */
HEDDLE_API const heddle_port* heddle_variable(const heddle_session* session, size_t index);

/* Copy a variable out and in. `bytes` must be the port's. */
HEDDLE_API heddle_status heddle_read_variable(heddle_session* session, const char* name, void* data, size_t bytes);
HEDDLE_API heddle_status heddle_write_variable(heddle_session* session, const char* name, const void* data,
                                               size_t bytes);

/* The files of --save-state and --load-state. Saving replaces only a state or an empty file, and loading one that
 * doesn't fit changes nothing. After a step has failed, a program that has variables or carried values can't step or
 * save until it has loaded a state. */
HEDDLE_API heddle_status heddle_save_state(heddle_session* session, const char* path);
HEDDLE_API heddle_status heddle_load_state(heddle_session* session, const char* path);

/* Has `function` called on the stepping thread about every 50 ms of a step, between kernels. If it returns anything but
 * 0, the step fails. NULL removes it. A program for several devices never calls it. */
HEDDLE_API heddle_status heddle_set_interrupt(heddle_session* session, int (*function)(void* data), void* data);

/* Converts `count` elements in host memory, as --cast does. That is what a Cast does, except into a small type: a
 * float saturates on its way to an integer, an 8-bit float overflows to infinity or NaN, and f8e8m0 takes the nearest
 * power. */
HEDDLE_API heddle_status heddle_convert(heddle_dtype from, const void* data, heddle_dtype to, void* result,
                                        size_t count);

/* The rest is for a caller whose tensors are on the session's device, which for "cpu" means host memory. A program for
 * several devices refuses all of it. */

/* The number of the session's GPU, or -1 if it has none, as on the emulator, or has several. */
HEDDLE_API int heddle_gpu(const heddle_session* session);

/* Each later step reads the input from device memory. `data` is the first element, and `bytes` may be read from there
 * on. `strides` are in elements, or NULL for a dense tensor. Memory that is too small, or is not on this device, is
 * refused. What kernels can't read where it lies is copied on the device. */
HEDDLE_API heddle_status heddle_bind_device_input(heddle_session* session, const char* name, size_t rank,
                                                  const int64_t* shape, const int64_t* strides, const void* data,
                                                  size_t bytes);

/* Each later step writes the output, dense, to the start of this device memory. NULL ends that. A step whose output
 * doesn't fit is refused, or fails if a length depends on data. It may overwrite more, up to the port's bytes. */
HEDDLE_API heddle_status heddle_bind_device_output(heddle_session* session, const char* name, void* data, size_t bytes);

/* Queues one step after the work that `stream` has, and makes that stream's later work wait for it. It is a CUstream or
 * a cudaStream_t, and NULL is the legacy default stream. The host waits only for what it must read, such as a condition
 * or a length. On the CPU, the step has run when this returns. */
HEDDLE_API heddle_status heddle_step_on_stream(heddle_session* session, void* stream);

/* Waits for the queued steps, and reports the first that failed. Reading an output or a variable does so too. */
HEDDLE_API heddle_status heddle_wait(heddle_session* session);

/* The session's own CUstream, which every step follows, or NULL if it has none. It lives as long as the session. */
HEDDLE_API void* heddle_stream(const heddle_session* session);

/* Device memory that is the caller's. It may outlive its session. */
typedef struct heddle_buffer heddle_buffer;

/* Copies an output of the last step into new memory on the device, and waits for that. On failure *buffer is NULL. */
HEDDLE_API heddle_status heddle_keep_output(heddle_session* session, const char* name, heddle_buffer** buffer);
HEDDLE_API void* heddle_buffer_data(const heddle_buffer* buffer);

/* Any thread may call it, even while queued work still uses the memory. It takes NULL too. */
HEDDLE_API void heddle_buffer_free(heddle_buffer* buffer);

#ifdef __cplusplus
}
#endif

#endif
