# The PJRT client is built against the header in the package xla-cpu-pjrt, whose plugin the tests
# load. Without the package, the build can still write StableHLO, but not run it.
find_package(Python 3.10 COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import xla_plugins.xla_cpu_pjrt as p; print(p.__path__[0])"
  OUTPUT_VARIABLE pjrt_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)

set(pjrt_dir ${PROJECT_SOURCE_DIR}/src/bellows/backends/pjrt)
file(GLOB pjrt_device_sources CONFIGURE_DEPENDS ${pjrt_dir}/device/*.cpp)
file(GLOB pjrt_test_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/core/backends/pjrt/*.cpp)
if(pjrt_package)
  set_source_files_properties(${pjrt_device_sources} PROPERTIES
    COMPILE_OPTIONS "-isystem;${pjrt_package}/include")
  set_source_files_properties(${pjrt_test_sources} PROPERTIES
    COMPILE_DEFINITIONS BELLOWS_TEST_PLUGIN="${pjrt_package}/xla_cpu_pjrt.so")
  if(BELLOWS_TESTS)
    # Their tests build them. This target gives clang-tidy a compile command.
    file(GLOB pjrt_test_tools CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/pjrt/tools/*.cpp)
    add_library(pjrt_test_tools OBJECT EXCLUDE_FROM_ALL ${pjrt_test_tools})
    target_include_directories(pjrt_test_tools SYSTEM PRIVATE ${pjrt_package}/include)
  endif()
else()
  message(WARNING "xla-cpu-pjrt is not installed, so this build will not load PJRT plugins")
  set_source_files_properties(${pjrt_device_sources} ${pjrt_test_sources} PROPERTIES
    HEADER_FILE_ONLY ON)
  set_source_files_properties(${pjrt_dir}/backend.cpp PROPERTIES
    COMPILE_DEFINITIONS BELLOWS_WITHOUT_PJRT)
endif()
