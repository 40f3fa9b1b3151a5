// The library's side of named buffers, over a fake shim. tests/library has them end to end.

#include "client/lib/named_buffer.h"

#include "client/lib/test_machine.h"

namespace gpuslice::lib {
namespace {

struct FakeShim {
  NamedResult result = NamedResult::kOk;
  int views = 0;
  int commits = 0;
} shim;

NamedResult AddView(NamedView* view) {
  *view = {.address = 2_MiB, .size = 1, .mapped_size = 2_MiB, .device = 0};
  shim.views += shim.result == NamedResult::kOk;
  return shim.result;
}

constexpr NamedBufferApi kFakeApi = {
    .size = sizeof(NamedBufferApi),
    .create = [](const char*, CUdevice, uint64_t, NamedView* view) { return AddView(view); },
    .open = [](const char*, bool, NamedView* view) { return AddView(view); },
    .commit =
        [](CUdeviceptr) {
          ++shim.commits;
          return shim.result;
        },
    .close =
        [](CUdeviceptr) {
          --shim.views;
          return NamedResult::kOk;
        },
    .remove = [](const char*) { return shim.result; }};

class NamedTest : public MachineTest {
 protected:
  void SetUp() override {
    shim = {};
    ASSERT_TRUE(slice_.Start().ok());
    slice_.named = &kFakeApi;
  }

  Runtime slice_;
  std::unique_ptr<Buffer> buffer_;
};

TEST_F(NamedTest, NeedASlice) {
  EXPECT_FAILS(PublicBuffer::CreateNamed("a", 0, 1), GPUSLICE_NO_SLICE, "gpuslice run");
  EXPECT_FAILS(PublicBuffer::OpenNamed("a"), GPUSLICE_NO_SLICE, "gpuslice run");
  EXPECT_FAILS(PublicBuffer::RemoveNamed("a"), GPUSLICE_NO_SLICE, "gpuslice run");
}

TEST_F(NamedTest, NamesHaveOneTo255Bytes) {
  EXPECT_EQ(RemoveNamed(slice_, "").code, GPUSLICE_INVALID_ARGUMENT);
  EXPECT_EQ(RemoveNamed(slice_, std::string(255, 'a')).code, GPUSLICE_OK);
  EXPECT_EQ(RemoveNamed(slice_, std::string(256, 'a')).code, GPUSLICE_INVALID_ARGUMENT);
}

TEST_F(NamedTest, IsNotCommittedIfItsWorkFailed) {
  ASSERT_TRUE(CreateNamed(slice_, "a", 0, 1, buffer_).ok());
  sim_.Fail({.function = "cuCtxSynchronize", .result = CUDA_ERROR_LAUNCH_FAILED});
  EXPECT_EQ(buffer_->Commit().code, GPUSLICE_FAILED);
  EXPECT_EQ(shim.commits, 0);
  EXPECT_TRUE(buffer_->Commit().ok());
  EXPECT_EQ(buffer_->Commit().code, GPUSLICE_INVALID_ARGUMENT);
  EXPECT_EQ(shim.commits, 1);
  buffer_.reset();
  EXPECT_EQ(shim.views, 0);
}

TEST_F(NamedTest, EachRefusalHasItsStatusAndTheName) {
  const std::pair<NamedResult, gpuslice_status> cases[] = {
      {NamedResult::kInvalid, GPUSLICE_INVALID_ARGUMENT},
      {NamedResult::kNotFound, GPUSLICE_NOT_FOUND},
      {NamedResult::kExists, GPUSLICE_ALREADY_EXISTS},
      {NamedResult::kNotCommitted, GPUSLICE_NOT_COMMITTED},
      {NamedResult::kOutOfMemory, GPUSLICE_OUT_OF_MEMORY},
      {NamedResult::kTooMany, GPUSLICE_TOO_MANY},
      {NamedResult::kWrongGpu, GPUSLICE_INVALID_DEVICE},
      {NamedResult::kFailed, GPUSLICE_FAILED},
      {static_cast<NamedResult>(99), GPUSLICE_FAILED}};  // From a later shim.
  for (const auto& [result, code] : cases) {
    shim.result = result;
    const Status status = OpenNamed(slice_, "weights", GPUSLICE_ACCESS_READ, buffer_);
    EXPECT_EQ(status.code, code);
    EXPECT_THAT(status.message, testing::HasSubstr("\"weights\""));
    EXPECT_EQ(buffer_, nullptr);
  }
}

}  // namespace
}  // namespace gpuslice::lib
