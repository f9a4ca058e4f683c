heddle_layer(runtime)
target_include_directories(heddle_runtime SYSTEM PUBLIC ${CUDA_INCLUDE_DIR})
target_link_libraries(heddle_runtime PUBLIC Threads::Threads ${CMAKE_DL_LIBS} PRIVATE ZLIB::ZLIB nlohmann_json::nlohmann_json)

# See support/fmt.cpp.
if(fmt_VERSION_MAJOR EQUAL 9)
  target_include_directories(heddle_runtime SYSTEM PUBLIC $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
else()
  target_link_libraries(heddle_runtime PUBLIC fmt::fmt)
endif()
