cmake_minimum_required(VERSION 3.25)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+[0-9]" version "${version}")
project(bellows VERSION ${version} LANGUAGES C CXX)

option(BELLOWS_TORCH "Build the PyTorch extension" ON)
option(BELLOWS_TESTS "Build the core's tests" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_FLAGS_SANITIZE
    "-O0 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

find_program(CCACHE ccache)
if(CCACHE)
  # Without this sloppiness, ccache keeps nothing that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
      CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()

include(cmake/linker.cmake)
include(cmake/llvm.cmake)
include(cmake/precompiled_headers.cmake)
include(cmake/unity.cmake)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
  src/bellows/support/*.cpp src/bellows/ir/*.cpp src/bellows/passes/*.cpp src/bellows/schedule/*.cpp
  src/bellows/runtime/*.cpp src/bellows/loops/*.cpp src/bellows/backends/*.cpp)
add_library(bellows_core STATIC ${core_sources})
target_include_directories(bellows_core PUBLIC src)
target_link_libraries(bellows_core PUBLIC bellows_llvm ${CMAKE_DL_LIBS})
file(GLOB core_parts CONFIGURE_DEPENDS cmake/core_*.cmake)
foreach(part ${core_parts})
  include(${part})
endforeach()
precompile_headers(bellows_core)
# Only here, since the size of a file sways what an optimizing compiler inlines.
if(CMAKE_BUILD_TYPE STREQUAL Sanitize)
  compile_folders_whole(bellows_core ir/graph ir/program passes schedule loops runtime
    runtime/execution runtime/recording backends/cpu/jit backends/cpu/native backends/cpu/plan
    backends/cpu/run backends/pjrt/emit backends/pjrt/loops backends/pjrt/padding)
endif()

if(BELLOWS_TORCH)
  include(cmake/extension.cmake)
endif()

if(BELLOWS_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/core/*.cpp)
  add_executable(core_tests ${test_sources})
  target_compile_options(core_tests PRIVATE $<$<CONFIG:Release>:-O1>)
  target_link_libraries(core_tests PRIVATE bellows_core GTest::gtest_main)
  precompile_headers(core_tests <random> <gtest/gtest.h>)
endif()
