#!/usr/bin/env bash
# Builds the CPU engine's and the simulator's tests for 64-bit Arm, and runs them under QEMU.
# Needs CMake, Ninja, and Debian's g++-aarch64-linux-gnu, qemu-user and doctest-dev.
set -euo pipefail
cd "$(dirname "$0")/../.."

cmake -S . -B build/arm -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DJAXPLUG_BUILD_TESTS=ON -DJAXPLUG_BUILD_MODULE=OFF -DJAXPLUG_BUILD_CUDA=OFF \
  -DCMAKE_REQUIRE_FIND_PACKAGE_doctest=ON
cmake --build build/arm --target native_tests
for test in build/arm/tests/native/*_test; do
  echo "$test"
  qemu-aarch64 -L /usr/aarch64-linux-gnu "$test"
done
