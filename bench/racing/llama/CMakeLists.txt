# llama.cpp for this machine's CPU, behind decoder.cpp. bench/racing/llama_cpp.py configures it.
cmake_minimum_required(VERSION 3.25)
project(decoder C CXX)

set(CMAKE_BUILD_TYPE Release)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(BUILD_SHARED_LIBS ON)
set(GGML_NATIVE ON)
add_subdirectory(${LLAMA_SOURCE} llama.cpp EXCLUDE_FROM_ALL)

# All of ggml is optimised, as usual. Of the library above it, only these files run for each token. The rest load the
# model and describe other architectures, and optimising them would take most of the build's time.
set(per_token batch context graph kv-cache)
list(TRANSFORM per_token REPLACE .+ ${LLAMA_SOURCE}/src/llama-\\0.cpp)
target_compile_options(llama PRIVATE -O0)
set_source_files_properties(${per_token} TARGET_DIRECTORY llama PROPERTIES COMPILE_OPTIONS -O2)

add_library(decoder decoder.cpp)
target_link_libraries(decoder PRIVATE llama)
