#!/usr/bin/env bash
# Cross-compiles the kernels and their tests for 64-bit Arm, and runs them under qemu-user. The kernels need no library
# but fmt's headers and GoogleTest's sources, so no Arm packages are installed.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

out=build/neon
googletest=/usr/src/googletest/googletest
compile=(aarch64-linux-gnu-g++ -std=c++20 -Wall -Wextra -Wno-missing-field-initializers -Wno-psabi -ffp-contract=off
  -Wno-subobject-linkage -DFMT_HEADER_ONLY -DPLIMSOLL_SOURCE_DIR='"."'
  -Isrc -Iinclude -I"$googletest" -I"$googletest/include")
as_one_file() { printf '#include "%s"\n' "$@"; }

mkdir -p $out
as_one_file src/backends/cpu/kernels/*_test.cc src/gtest-all.cc src/gtest_main.cc >$out/tests.cc
as_one_file base/{fail,utf8}.cc os/system_info.cc formats/{block_layout,codebooks,dequantize,packed_matrix,tensor_type}.cc \
  program/cache_shape.cc backends/cpu/kernels/{cpu_support,kernel_set,isa/scalar}.cc >$out/baseline.cc

"${compile[@]}" -O2 -march=armv8.2-a+dotprod -c src/backends/cpu/kernels/isa/neon.cc -o $out/neon.o &
neon=$!
"${compile[@]}" -I. -c $out/tests.cc -o $out/tests.o
"${compile[@]}" -Og -c $out/baseline.cc -o $out/baseline.o
wait $neon
"${compile[@]}" -static -pthread $out/{tests,baseline,neon}.o -o $out/kernels_test 2> >(grep -v 'statically linked\|in function' >&2)

qemu-aarch64 -cpu neoverse-n1 $out/kernels_test --gtest_brief=1 --gtest_filter='*neon' | tee $out/log
grep -q 'PASSED  ] [1-9]' $out/log
# A CPU without the dot product must get the portable kernels, not an illegal instruction.
qemu-aarch64 -cpu cortex-a72 $out/kernels_test --gtest_brief=1 --gtest_filter='SelectKernels*:*Quantize*'
