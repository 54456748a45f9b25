# Somebody else's project, in the languages of LANGUAGES. It holds Tenure if TENURE_SOURCE is set.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES ${LANGUAGES})

if(TENURE_SOURCE)
  add_subdirectory(${TENURE_SOURCE} tenure)
else()
  find_package(tenure 0.1 REQUIRED)
endif()

if(C IN_LIST LANGUAGES)
  add_executable(serve_c serve.c)
  target_link_libraries(serve_c PRIVATE tenure::tenure)
endif()
if(CXX IN_LIST LANGUAGES)
  add_executable(serve_cpp serve.cpp)
  target_link_libraries(serve_cpp PRIVATE tenure::tenure)
endif()
