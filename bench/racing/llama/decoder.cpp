// One llama.cpp model with its default settings, behind functions that Python's ctypes can call.
#include <cstdint>

#include <ggml-cpu.h>
#include <llama.h>

namespace {

llama_context* context = nullptr;
llama_batch_ext* batch = nullptr;

}  // namespace

extern "C" bool decoder_open(const char* path, int threads, int most_tokens) {
  llama_backend_init();
  llama_model* model = llama_model_load_from_file(path, llama_model_default_params());
  if (model == nullptr) return false;
  llama_context_params settings = llama_context_default_params();
  settings.n_ctx = most_tokens;
  settings.n_threads = settings.n_threads_batch = threads;
  context = llama_init_from_model(model, settings);
  if (context == nullptr) return false;
  // Without a pool, each step would start threads of its own.
  ggml_threadpool_params pool = ggml_threadpool_params_default(threads);
  llama_attach_threadpool(context, ggml_threadpool_new(&pool), nullptr);
  batch = llama_batch_ext_init(context);
  return true;
}

// Runs tokens that follow `past` others, and gives the last one's logits, or null if it fails.
extern "C" const float* decoder_step(const int64_t* tokens, int count, int past) {
  if (past == 0) llama_memory_clear(llama_get_memory(context), false);
  llama_batch_ext_clear(batch);
  for (int i = 0; i < count; ++i) {
    const llama_pos position = past + i;
    llama_batch_ext_add_token(batch, 0, static_cast<llama_token>(tokens[i]));
    llama_batch_ext_set_pos(batch, i, &position);
  }
  llama_batch_ext_set_output_logits(batch, count - 1, true);
  return llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0 ? llama_get_logits_ith(context, -1) : nullptr;
}
