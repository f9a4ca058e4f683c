# Finds the three things that Heddle takes from the CUDA Toolkit: cuda.h, libdevice and ptxas.

set(HEDDLE_CUDA_ROOT /usr/local/cuda CACHE PATH "A CUDA Toolkit, or the folder of NVIDIA's unpacked wheels")
find_path(CUDA_INCLUDE_DIR cuda.h PATHS ${HEDDLE_CUDA_ROOT}/include NO_DEFAULT_PATH REQUIRED)
find_file(CUDA_LIBDEVICE libdevice.10.bc PATHS ${HEDDLE_CUDA_ROOT}/nvvm/libdevice NO_DEFAULT_PATH REQUIRED)
find_program(CUDA_PTXAS ptxas PATHS ${HEDDLE_CUDA_ROOT}/bin NO_DEFAULT_PATH REQUIRED)
