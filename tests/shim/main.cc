// Tests the shim from inside a slice of at least 4 GiB per GPU, real or simulated:
//
//   gpuslice run --memory 4Gi [--allocator driver] [--simulate 1x80Gi] -- shim_test

#include <iostream>

#include "tests/shim/fixture.h"

int main(int argc, char** argv) {
  if (const std::optional<int> status = gpuslice::conformance::RunIfPeer(argc, argv)) {
    return *status;
  }
  testing::InitGoogleTest(&argc, argv);
  if (!GTEST_FLAG_GET(list_tests) && !gpuslice::shim_test::ShimIsLoadable()) {
    std::cerr << "shim_test: run this in a slice, with 'gpuslice run --memory 4Gi --'\n";
    return 2;
  }
  return RUN_ALL_TESTS();
}
