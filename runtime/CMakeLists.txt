heddle_layer(runtime c_api linking python)
target_include_directories(heddle_runtime SYSTEM PUBLIC ${CUDA_INCLUDE_DIR} PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(heddle_runtime PUBLIC Threads::Threads ${CMAKE_DL_LIBS} PRIVATE ZLIB::ZLIB nlohmann_json::nlohmann_json)

# See support/fmt.cpp.
if(fmt_VERSION_MAJOR EQUAL 9)
  target_include_directories(heddle_runtime SYSTEM PUBLIC $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
else()
  target_link_libraries(heddle_runtime PUBLIC fmt::fmt)
endif()

# Each binary that is installed links this.
add_library(heddle_older_glibc INTERFACE)
if(NOT HEDDLE_SANITIZE)
  add_library(heddle_glibc_functions OBJECT linking/older_glibc.cpp)
  target_sources(heddle_older_glibc INTERFACE $<TARGET_OBJECTS:heddle_glibc_functions>)
endif()

# libheddle.so, which applications link as Heddle::runtime.
add_library(heddle_c_api SHARED c_api/c_api.cpp c_api/on_device.cpp)
target_include_directories(heddle_c_api INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_definitions(heddle_c_api PRIVATE HEDDLE_VERSION="${PROJECT_VERSION}")
target_link_libraries(heddle_c_api PRIVATE heddle_runtime heddle_older_glibc)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/c_api/exports.map)
target_link_options(heddle_c_api PRIVATE "LINKER:--version-script=${exports}")
set_target_properties(heddle_c_api PROPERTIES OUTPUT_NAME heddle EXPORT_NAME runtime LINK_DEPENDS ${exports}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

add_subdirectory(python)
