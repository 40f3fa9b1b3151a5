#include <gtest/gtest.h>

#include "tests/conformance/peer.h"

int main(int argc, char** argv) {
  if (const auto status = gpuslice::conformance::RunIfPeer(argc, argv)) return *status;
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
