cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES 90)
project(app LANGUAGES CXX CUDA)

# The compiler wrapper. With -DSUBPTX=OFF, this builds the program to compare with.
option(SUBPTX "Check and optimise each cubin" ON)
if(SUBPTX)
  find_program(SUBPTX_PROGRAM subptx REQUIRED)
  list(PREPEND CMAKE_CUDA_COMPILER_LAUNCHER ${SUBPTX_PROGRAM} wrap)
endif()

add_executable(app main.cpp product.cu)
