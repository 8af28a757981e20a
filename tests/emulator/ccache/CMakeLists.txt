cmake_minimum_required(VERSION 3.16)
project(small CXX)
add_library(small SHARED device.cpp host.cpp)
