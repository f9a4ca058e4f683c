# Finds the three things that Heddle takes from the CUDA Toolkit: cuda.h, libdevice and ptxas.

set(HEDDLE_CUDA_ROOT /usr/local/cuda CACHE PATH "A CUDA Toolkit, or the folder of NVIDIA's unpacked wheels")
set(CUDA_INCLUDE_DIR ${HEDDLE_CUDA_ROOT}/include)
set(CUDA_LIBDEVICE ${HEDDLE_CUDA_ROOT}/nvvm/libdevice/libdevice.10.bc)
set(CUDA_PTXAS ${HEDDLE_CUDA_ROOT}/bin/ptxas)

foreach(file ${CUDA_INCLUDE_DIR}/cuda.h ${CUDA_LIBDEVICE} ${CUDA_PTXAS})
  if(NOT EXISTS ${file})
    message(FATAL_ERROR "${file} is missing. Set HEDDLE_CUDA_ROOT, or run scripts/build, which fetches what it needs.")
  endif()
endforeach()
