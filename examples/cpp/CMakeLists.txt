cmake_minimum_required(VERSION 3.22)
project(chat LANGUAGES CXX)

find_package(plimsoll 0.1 REQUIRED)
add_executable(chat chat.cc)
target_link_libraries(chat PRIVATE plimsoll::plimsoll)
