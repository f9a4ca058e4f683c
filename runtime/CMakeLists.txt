heddle_layer(runtime)
target_include_directories(heddle_runtime SYSTEM PUBLIC ${CUDA_INCLUDE_DIR})
target_link_libraries(heddle_runtime PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
