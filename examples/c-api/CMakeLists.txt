# Builds against an installed Heddle; docs/c-api.md has the commands.
cmake_minimum_required(VERSION 3.16)
project(Classify LANGUAGES C)

find_package(Heddle 0.1 REQUIRED)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE Heddle::runtime)
