cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES 90)
project(app LANGUAGES CXX CUDA)

add_executable(app main.cpp product.cu)

find_program(SUBPTX subptx REQUIRED)
add_custom_command(TARGET app POST_BUILD
  COMMAND ${SUBPTX} optimize $<TARGET_FILE:app> -o $<TARGET_FILE:app>
  VERBATIM)
