# A project that uses an installed gpuslice. test_install.py builds it.
cmake_minimum_required(VERSION 3.16)
project(consumer LANGUAGES CXX)
find_package(gpuslice 0.1 REQUIRED)
add_executable(consumer main.cc)
target_compile_features(consumer PRIVATE cxx_std_17)
target_link_libraries(consumer PRIVATE gpuslice::gpuslice)
