# The package `heddle`, which works from the build's folder `python`. One build serves Python 3.11 and every later one.

# The headers of any such Python will do. This one first came with 3.11.
file(GLOB folders /usr/include/python3.* /usr/local/include/python3.*)
set(asked "import sysconfig; print(sysconfig.get_path('include'), end='')")
execute_process(COMMAND python3 -c "${asked}" OUTPUT_VARIABLE own_folder ERROR_QUIET)
find_path(HEDDLE_PYTHON_HEADERS pybuffer.h PATHS ${folders} ${own_folder} NO_DEFAULT_PATH)
if(NOT HEDDLE_PYTHON_HEADERS OR HEDDLE_SANITIZE)
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/heddle)
add_library(heddle_python MODULE calls.cpp dlpack.cpp module.cpp)
target_include_directories(heddle_python PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(heddle_python SYSTEM PRIVATE ${HEDDLE_PYTHON_HEADERS})
target_compile_definitions(heddle_python PRIVATE Py_LIMITED_API=0x030B0000 PY_SSIZE_T_CLEAN)
# At exit Python ends a thread that asks for the GIL by unwinding its stack, which our copy of the C++ runtime must not see.
target_compile_options(heddle_python PRIVATE -fno-exceptions)
target_link_libraries(heddle_python PRIVATE heddle_c_api heddle_older_glibc ${CMAKE_DL_LIBS})
target_link_options(heddle_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(heddle_python PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${package} BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN/lib)

file(GLOB files CONFIGURE_DEPENDS heddle/*.py heddle/*.pyi heddle/py.typed)
file(MAKE_DIRECTORY ${package} ${PROJECT_BINARY_DIR}/python/bin)
foreach(file IN LISTS files)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ../../heddle ${PROJECT_BINARY_DIR}/python/bin/heddle SYMBOLIC)

install(TARGETS heddle_python DESTINATION heddle COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${files} DESTINATION heddle COMPONENT python EXCLUDE_FROM_ALL)
