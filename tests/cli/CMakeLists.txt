# These tests use the binary as a user does.

foreach(name accidents commands compile cpu_levels cuda diff driver examples export formats golden gpu_quantised graph_ops inspect
             onnx onnxruntime placement random scopes sequences shell sizes small_types state training tune tutorial)
  heddle_python_test(cli_${name} ${name}_test.py $<TARGET_FILE:heddle>)
  set_tests_properties(cli_${name} PROPERTIES ENVIRONMENT CUDA_HOME=${HEDDLE_CUDA_ROOT})
endforeach()

# A sanitized library would need the sanitizers' runtime in the Python that loads it.
if(NOT HEDDLE_SANITIZE)
  heddle_python_test(gpu_bundle gpu_bundle_test.py $<TARGET_FILE:heddle>)
  if(TARGET heddle_python)
    foreach(name python python_device python_process)
      heddle_python_test(${name} ${name}_test.py $<TARGET_FILE:heddle>)
    endforeach()
    heddle_python_test(python_models python_models_test.py $<TARGET_FILE:heddle>)
    set_tests_properties(python_models PROPERTIES LABELS models)
    heddle_python_test(wheel wheel_test.py $<TARGET_FILE:heddle> Offline)
    heddle_python_test(wheel_online wheel_test.py $<TARGET_FILE:heddle> Online FromGit)
    set_tests_properties(wheel_online PROPERTIES LABELS models TIMEOUT 3600)
  endif()
endif()

foreach(name decoding fused gradient_corners half_llama minilm models shipped speech smollm gpu_families gpu_workloads
             training_models)
  heddle_python_test(${name} ${name}_test.py $<TARGET_FILE:heddle>)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT CUDA_HOME=${HEDDLE_CUDA_ROOT} LABELS models)
endforeach()

set(cases testdata/cases testdata/traps examples/transformer examples/make examples/fused)
foreach(device ref cpu emu:sm_75 emu:sm_80 emu cuda)
  string(REPLACE ":" "_" name cases_${device})
  add_test(NAME ${name} COMMAND heddle test ${cases} --device ${device} --check-spills
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "CUDA_HOME=${HEDDLE_CUDA_ROOT};HEDDLE_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache")
endforeach()
# Only for want of a GPU.
set_tests_properties(cases_cuda PROPERTIES SKIP_REGULAR_EXPRESSION "^heddle: error: [^\n]*--device emu")
