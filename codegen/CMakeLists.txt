find_package(LLVM 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)

# LLVM asks for the shared zstd, which the machine that we are copied to may not have.
if(TARGET zstd::libzstd_shared AND zstd_STATIC_LIBRARY)
  set_target_properties(zstd::libzstd_shared PROPERTIES IMPORTED_LOCATION ${zstd_STATIC_LIBRARY})
endif()

heddle_layer(codegen)

# Static, so that the binary starts quickly and runs where there is no LLVM. LLVM names system libraries that none of
# these parts use.
target_link_libraries(heddle_codegen
  PUBLIC heddle_passes
  PRIVATE LLVMBitReader LLVMLinker LLVMPasses LLVMNVPTXCodeGen LLVMX86CodeGen)
target_link_options(heddle_codegen INTERFACE -Wl,--as-needed)

# Only this folder can see LLVM's headers.
file(GLOB llvm_sources CONFIGURE_DEPENDS llvm/*.cpp)
set_source_files_properties(${llvm_sources} PROPERTIES COMPILE_OPTIONS "-isystem${LLVM_INCLUDE_DIR}")
set_source_files_properties(llvm/libdevice.cpp PROPERTIES
  COMPILE_DEFINITIONS "LIBDEVICE_PATH=\"${CUDA_LIBDEVICE}\""
  OBJECT_DEPENDS ${CUDA_LIBDEVICE})
