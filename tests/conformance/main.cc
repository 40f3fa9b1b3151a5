// One suite for two drivers: the simulator by default, and the system's with --real. Where they
// differ, the simulator is wrong.

#include <iostream>

#include "sim/install.h"
#include "tests/conformance/fixture.h"
#include "tests/temp_dir.h"

namespace gpuslice::conformance {
namespace {

Driver* driver_under_test = nullptr;

int RunOn(const std::filesystem::path& dir) {
  Driver driver(dir);
  driver_under_test = &driver;
  return RUN_ALL_TESTS();
}

int Main(int argc, char** argv) {
  if (const std::optional<int> status = RunIfPeer(argc, argv)) return *status;
  testing::InitGoogleTest(&argc, argv);
  if (argc == 2 && argv[1] == std::string_view("--real")) return RunOn({});
  if (argc != 1) throw std::runtime_error("usage: conformance_test [--real] [GoogleTest flags]");
  const TempDir dir;
  const std::string error = sim::Install(dir.path(), "2x80Gi,imex=1", GPUSLICE_SIM_DIR);
  if (!error.empty()) throw std::runtime_error(error);
  return RunOn(dir.path());
}

}  // namespace

Driver& DriverUnderTest() { return *driver_under_test; }

}  // namespace gpuslice::conformance

int main(int argc, char** argv) {
  try {
    return gpuslice::conformance::Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
