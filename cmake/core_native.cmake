# The native routines' kernels are built once for each instruction set, and chosen at run time.
set(native_dir ${PROJECT_SOURCE_DIR}/src/bellows/backends/cpu/native)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(${native_dir}/simd/avx2.cpp PROPERTIES
    COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  set_source_files_properties(${native_dir}/simd/avx512.cpp PROPERTIES
    COMPILE_OPTIONS "-mavx512f;-mavx512vl;-mavx512bw;-mavx512dq;-mfma")
endif()

# GCC vectorizes loops of unknown length only at -O3.
set_source_files_properties(${native_dir}/nonzero.cpp ${native_dir}/sort.cpp
  ${native_dir}/tile_product.cpp ${native_dir}/zero_rows.cpp ${native_dir}/portable/regions.cpp
  PROPERTIES COMPILE_OPTIONS -O3)

# Whether a box survives can turn on one rounding, so no product may be fused into a sum.
set_source_files_properties(${native_dir}/portable/suppression.cpp
  PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math;-ffp-contract=off")
