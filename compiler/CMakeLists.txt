heddle_layer(compiler)
target_link_libraries(heddle_compiler PUBLIC heddle_runtime)

file(GLOB library_files library/*.json library/*.txt)
set_source_files_properties(library/library.cpp PROPERTIES
  COMPILE_DEFINITIONS "LIBRARY_DIR=\"${CMAKE_CURRENT_SOURCE_DIR}/library\"" OBJECT_DEPENDS "${library_files}")
