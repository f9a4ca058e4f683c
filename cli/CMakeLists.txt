add_subdirectory(driver)

heddle_layer(cli driver)
find_package(CLI11 REQUIRED)
target_link_libraries(heddle_cli PUBLIC heddle_driver PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
set_source_files_properties(commands/help.cpp PROPERTIES COMPILE_DEFINITIONS "HEDDLE_VERSION=\"${PROJECT_VERSION}\"")
# CLI11 parses a few words once, and optimising it would triple the time that this file takes to compile.
set_source_files_properties(flags/flags.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

add_executable(heddle main.cpp)
target_link_libraries(heddle PRIVATE heddle_cli heddle_older_glibc)

# The manual and the completion script come from the same tables as --help.
add_custom_command(TARGET heddle POST_BUILD
  COMMAND heddle help --man -o ${PROJECT_BINARY_DIR}/heddle.1
  COMMAND heddle help --bash -o ${PROJECT_BINARY_DIR}/heddle.bash
  BYPRODUCTS ${PROJECT_BINARY_DIR}/heddle.1 ${PROJECT_BINARY_DIR}/heddle.bash)

include(GNUInstallDirs)
install(TARGETS heddle)
install(FILES ${PROJECT_BINARY_DIR}/heddle.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${PROJECT_BINARY_DIR}/heddle.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME heddle)
