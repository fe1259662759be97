# Only these files are compiled for more than the baseline CPU; src/kernels/kernel_set.cc picks one at run time.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512vl -mavx512dq -mavx512vnni)
  set_source_files_properties(src/kernels/isa/avx2.cc PROPERTIES COMPILE_OPTIONS "${avx2_flags}")
  set_source_files_properties(src/kernels/isa/avx512.cc PROPERTIES COMPILE_OPTIONS "${avx512_flags}")
endif()
