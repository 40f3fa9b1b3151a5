#pragma once

#include <gtest/gtest.h>

#include "tests/conformance/helpers.h"
#include "tests/conformance/peer.h"

namespace gpuslice::conformance {

// The driver that main chose.
Driver& DriverUnderTest();

// Runs a test in device 0's primary context. All tests share it, as a real one takes 230 ms.
// Nothing else may use that GPU meanwhile.
class Conformance : public testing::Test {
 protected:
  void SetUp() override {
    static CUcontext primary = StartContext(d);
    context = primary;
    ASSERT_OK(d.cuCtxSetCurrent(context));
    ASSERT_OK(d.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    Mark();
  }
  void TearDown() override {
    if (stream != nullptr) {
      EXPECT_OK(d.cuStreamDestroy(stream));
    }
  }

  // Sets the point that Taken and Charged compare with.
  void Mark() {
    free_ = FreeMemory(d);
    own_ = ProcessMemory(d).value_or(0);
  }
  // Whether the device has `bytes` less free.
  testing::AssertionResult Taken(Bytes bytes) {
    return SettlesAt(bytes, [&] { return free_ - FreeMemory(d); });
  }
  // Whether NVML's figure for this process is `bytes` more.
  testing::AssertionResult Charged(Bytes bytes) {
    return SettlesAt(bytes, [&] { return ProcessMemory(d).value_or(0) - own_; });
  }

  int Attribute(CUdevice_attribute attribute) {
    int value = -1;
    EXPECT_OK(d.cuDeviceGetAttribute(&value, attribute, 0));
    return value;
  }

  uint64_t PointerAttribute(CUpointer_attribute attribute, CUdeviceptr pointer) {
    uint64_t value = 0;
    EXPECT_OK(d.cuPointerGetAttribute(&value, attribute, pointer)) << "attribute " << attribute;
    return value;
  }

  Driver& d = DriverUnderTest();
  CUcontext context = nullptr;
  CUstream stream = nullptr;

 private:
  Bytes free_ = 0;
  Bytes own_ = 0;
};

}  // namespace gpuslice::conformance
