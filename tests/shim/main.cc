// Tests the shim from inside a slice of at least 4 GiB per GPU, real or simulated:
//
//   gpuslice run --memory 4Gi [--allocator driver] [--simulate 1x80Gi] -- shim_test

#include <execinfo.h>

#include <csignal>
#include <iostream>

#include "tests/shim/fixture.h"

namespace {

// Shows whether a crash is in the driver or the shim, on machines that keep no core file.
void PrintStackAndDie(int signal) {
  void* frames[64];
  backtrace_symbols_fd(frames, backtrace(frames, std::size(frames)), STDERR_FILENO);
  raise(signal);
}

void ReportCrashes() {
  struct sigaction action {};
  sigaction(SIGSEGV, nullptr, &action);
  if (action.sa_handler != SIG_DFL) return;  // A sanitizer does it better.
  action.sa_handler = PrintStackAndDie;
  action.sa_flags = SA_RESETHAND;
  sigaction(SIGSEGV, &action, nullptr);
}

}  // namespace

int main(int argc, char** argv) {
  ReportCrashes();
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
