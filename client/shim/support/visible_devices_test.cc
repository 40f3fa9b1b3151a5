#include "client/shim/support/visible_devices.h"

#include <gtest/gtest.h>

#include "client/shim/support/scoped_variable.h"

namespace gpuslice::shim {
namespace {

const std::vector<std::string> kSliceGpus = {"GPU-ab12-01", "GPU-ab34-02"};

// Driver 580 reads each of these forms in this way.
TEST(ChooseDevices, ReadsTheSettingAsTheDriverDoes) {
  const std::pair<const char*, const char*> cases[] = {
      {nullptr, "GPU-ab12-01,GPU-ab34-02"},
      {"1,0", "GPU-ab34-02,GPU-ab12-01"},
      {" 0, 1 ", "GPU-ab12-01,GPU-ab34-02"},
      {"+01x,", "GPU-ab34-02"},
      {"0,0", "GPU-ab12-01,GPU-ab12-01"},  // The driver refuses it.
      {"0,2,1", "GPU-ab12-01"},
      {"0,GPU-ab34", "GPU-ab12-01"},
      {"GPU-AB3 ,GPU-ab12-01,1", "GPU-ab34-02,GPU-ab12-01"},
      {"GPU-ab", ""},
      {"GPU-ffff", ""},
      {"gpu-ab12", ""},
      {"-1", ""},
      {"all", ""},
      {"", ""}};
  for (const auto& [setting, expected] : cases)
    EXPECT_EQ(ChooseDevices(setting, kSliceGpus), expected) << (setting ? setting : "unset");
}

TEST(ScopedVariable, LeavesTheEnvironmentAsItWas) {
  unsetenv("CUDA_VISIBLE_DEVICES");
  {
    const ScopedVariable visible(kVisibleDevices,
                                 ChooseDevices(getenv(kVisibleDevices), kSliceGpus));
    EXPECT_STREQ(getenv("CUDA_VISIBLE_DEVICES"), "GPU-ab12-01,GPU-ab34-02");
    setenv("SET_MEANWHILE", "kept", 1);
  }
  EXPECT_STREQ(getenv("CUDA_VISIBLE_DEVICES"), nullptr);
  EXPECT_STREQ(getenv("SET_MEANWHILE"), "kept");

  setenv("CUDA_VISIBLE_DEVICES", "1", 1);
  {
    const ScopedVariable visible(kVisibleDevices,
                                 ChooseDevices(getenv(kVisibleDevices), kSliceGpus));
    EXPECT_STREQ(getenv("CUDA_VISIBLE_DEVICES"), "GPU-ab34-02");
  }
  EXPECT_STREQ(getenv("CUDA_VISIBLE_DEVICES"), "1");
}

}  // namespace
}  // namespace gpuslice::shim
