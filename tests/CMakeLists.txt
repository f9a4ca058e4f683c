find_package(doctest REQUIRED)
include(${PROJECT_SOURCE_DIR}/scripts/cmake/Python.cmake)

# Tests are not optimised: they spend their time in the layers, and compile three times as fast.
add_compile_options(-O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_link_libraries(test_support PUBLIC heddle_runtime doctest::doctest)
target_compile_definitions(test_support PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
set_source_files_properties(support/paths.cpp PROPERTIES COMPILE_DEFINITIONS
  "SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\";BUILD_DIR=\"${PROJECT_BINARY_DIR}\";PTXAS=\"${CUDA_PTXAS}\";\
PYTHON=\"${HEDDLE_PYTHON}\";C_COMPILER=\"${CMAKE_C_COMPILER}\"")

# Declares NAME_tests from the sources in the folder NAME, linked with one layer. Any other arguments are the run's.
function(heddle_tests name layer)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  if(sources)
    add_executable(${name}_tests ${sources})
    target_link_libraries(${name}_tests PRIVATE test_support heddle_${layer})
    heddle_batch(${name}_tests)
    heddle_precompile(${name}_tests doctest/doctest.h)
    add_test(NAME ${name} COMMAND ${name}_tests ${ARGN})
  endif()
endfunction()

# Declares a test from a Python script and its arguments. Label it `models` if it downloads one.
function(heddle_python_test name script)
  add_test(NAME ${name} COMMAND ${HEDDLE_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
endfunction()

heddle_python_test(layers layers_test.py)
heddle_tests(runtime runtime)
target_link_libraries(runtime_tests PRIVATE heddle_c_api)
# Only for a test of our table of its functions.
find_path(MPI_HEADER_DIR mpi.h PATH_SUFFIXES mpi openmpi)
if(MPI_HEADER_DIR)
  set_source_files_properties(runtime/collective_tables_test.cpp PROPERTIES COMPILE_OPTIONS -isystem${MPI_HEADER_DIR})
endif()
heddle_tests(emulator runtime)
target_link_libraries(emulator_tests PRIVATE ZLIB::ZLIB)
heddle_tests(compiler compiler)
heddle_tests(fuzz compiler)
# Passes are tested with what the real schedules advise.
heddle_tests(passes driver)
heddle_tests(codegen driver --source-file-exclude=*/fused/*)
# One run of all those would be the longest test by far.
add_test(NAME codegen_fused COMMAND codegen_tests --source-file=*/fused/*)
add_subdirectory(cli)
foreach(name oracle traps onnxruntime_attention onnxruntime_blocks onnxruntime_fused onnxruntime_integers)
  heddle_python_test(ops_${name} ops/${name}_test.py $<TARGET_FILE:heddle> ref,cpu,emu)
endforeach()
heddle_python_test(ops_lengths ops/lengths_test.py $<TARGET_FILE:heddle> cpu,emu)
heddle_python_test(ops_quantised ops/quantised_test.py $<TARGET_FILE:heddle> cpu,emu)
heddle_python_test(ops_benchmark ops/benchmark_test.py $<TARGET_FILE:heddle>)
# Compiling ONNX's 2,100 cases is too slow with the sanitizers.
heddle_python_test(ops_onnx_suite ops/onnx_suite_test.py $<TARGET_FILE:heddle>
                   $<IF:$<BOOL:${HEDDLE_SANITIZE}>,ref,ref$<COMMA>cpu$<COMMA>emu>)

heddle_python_test(ops_export_suite ops/export_suite_test.py $<TARGET_FILE:heddle> ref)

# A sanitized library would need the sanitizers' runtime in the programs that use it.
if(NOT HEDDLE_SANITIZE)
  heddle_python_test(package package_test.py ${PROJECT_BINARY_DIR} ${CMAKE_C_COMPILER})
endif()
# The example is built here too, so that it gets our warnings and clang-tidy.
add_executable(classify ${PROJECT_SOURCE_DIR}/examples/c-api/classify.c)
target_link_libraries(classify PRIVATE heddle_c_api)

add_executable(limits ${PROJECT_SOURCE_DIR}/bench/racing/limits.cpp)
target_compile_options(limits PRIVATE -O2)
target_link_libraries(limits PRIVATE Threads::Threads)

add_library(stand_in_driver MODULE stand_in_driver.cpp)
target_link_libraries(stand_in_driver PRIVATE heddle_runtime)
# What it doesn't export is then dropped, such as zlib, which is not position-independent.
target_link_options(stand_in_driver PRIVATE LINKER:--exclude-libs,libz.a)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY stand-in)
add_test(NAME stand_in_driver COMMAND runtime_tests --no-skip --test-case=session*,devices*,caller*)
set_tests_properties(stand_in_driver PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:stand_in_driver>)

# Plugins: the example, one that probes the interface, and one from a later version.
function(heddle_test_plugin name source)
  add_library(${name} MODULE ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/runtime/include)
  set_target_properties(${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(codegen_tests ${name})
endfunction()
heddle_test_plugin(example_plugin ${PROJECT_SOURCE_DIR}/examples/plugin/plugin.c)
heddle_test_plugin(probe_plugin codegen/custom/probe_plugin.c)
heddle_test_plugin(future_plugin codegen/custom/future_plugin.c)

# Every build compiles libFuzzer's entry, so that it gets our warnings and clang-tidy.
add_library(fuzzer_entry OBJECT fuzzer.cpp)
target_link_libraries(fuzzer_entry PRIVATE heddle_compiler)
if(HEDDLE_SANITIZE)
  add_executable(fuzzer fuzz/targets.cpp)
  target_link_libraries(fuzzer PRIVATE fuzzer_entry heddle_compiler -fsanitize=fuzzer)
endif()
