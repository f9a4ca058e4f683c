cmake_minimum_required(VERSION 3.25)
project(Heddle VERSION 0.1.0 LANGUAGES C CXX DESCRIPTION "A graph compiler and runner")

set(CMAKE_INSTALL_DOCDIR share/doc/heddle)
include(GNUInstallDirs)
include(scripts/cmake/Settings.cmake)
include(scripts/cmake/CudaToolkit.cmake)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
set(ZLIB_USE_STATIC_LIBS ON)
find_package(ZLIB REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# Each layer may use only those before it.
foreach(layer runtime compiler passes codegen cli)
  add_subdirectory(${layer})
endforeach()

include(scripts/cmake/Package.cmake)

include(CTest)
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
