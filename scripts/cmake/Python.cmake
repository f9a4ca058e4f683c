# Sets HEDDLE_PYTHON, the interpreter for tests: the one that scripts/test installs, else one on PATH that has onnx.

function(heddle_has_onnx result python)
  execute_process(COMMAND ${python} -c "import onnx" RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  if(NOT status EQUAL 0)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

set(HEDDLE_PYTHON ${PROJECT_SOURCE_DIR}/.deps/venv/bin/python)
if(NOT EXISTS ${PROJECT_SOURCE_DIR}/.deps/venv/requirements.txt)
  find_program(PYTHON_WITH_ONNX python3 VALIDATOR heddle_has_onnx NO_DEFAULT_PATH PATHS ENV PATH)
  # With none the build still works, and the tests that need one fail with Python's own message.
  set(HEDDLE_PYTHON python3)
  if(PYTHON_WITH_ONNX)
    set(HEDDLE_PYTHON ${PYTHON_WITH_ONNX})
  endif()
endif()
