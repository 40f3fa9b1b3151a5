// GPUs that fail and recover, and drains.

#include "agent/api/metrics.h"
#include "agent/testing/test_node.h"

namespace gpuslice {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

class HealthTest : public NodeTest {
 protected:
  HealthTest() {
    options_.health.recovery = 2s;
    Boot("2x4Gi");
  }
  v1::Gpu Gpu(int index) const { return node_->Status().gpus(index); }
};

TEST_F(HealthTest, AProgramsOwnErrorsAreCountedAndLeaveTheGpuHealthy) {
  options_.health.harmless_xids.insert(92);
  Restart();
  for (const int xid : {8, 11, 13, 31, 32, 43, 45, 68, 69, 94, 109, 92, 31})
    machine_->control.RaiseXid(0, xid);
  RunFor(100ms);
  EXPECT_THAT(Gpu(0).fault(), IsEmpty());
  EXPECT_THAT(RenderMetrics(node_->Status()), HasSubstr(Gpu(0).uuid() + "\",xid=\"31\"} 2\n"));
}

TEST_F(HealthTest, AFatalXidWithdrawsOnlyItsGpuUntilItHasBeenQuiet) {
  Create(Spec("a", 1_GiB));
  FakeProcess& process = Join("a");
  machine_->control.RaiseXid(0, 48);
  RunFor(1500ms);
  EXPECT_THAT(Gpu(0).fault(), HasSubstr("XID 48"));
  EXPECT_EQ(Gpu(0).largest_free_bytes(), 0);
  EXPECT_EQ(Gpu(1).largest_free_bytes(), Gpu(1).capacity_bytes());
  EXPECT_THAT(EventsWith("GpuUnhealthy"), SizeIs(2));  // For the node, and for the slice.
  EXPECT_EQ(process.Take(512_MiB), Result::kOk);
  Create(Spec("b", 2_GiB));
  EXPECT_THAT(GpusOf("b"), ElementsAre(1));
  EXPECT_THAT(node_->CreateSlice(Spec("c", 2_GiB)), FailsWith(Code::kResourceExhausted, "healthy"));

  machine_->control.RaiseXid(0, 63);
  RunFor(1500ms);
  EXPECT_THAT(Gpu(0).fault(), HasSubstr("XID 48"));
  RunFor(1s);
  EXPECT_THAT(EventsWith("GpuRecovered"), SizeIs(2));
  EXPECT_THAT(node_->CreateSlice(Spec("c", 2_GiB)), IsOk());
}

TEST_F(HealthTest, ALostGpuStaysUnhealthyUntilItIsBack) {
  machine_->control.LoseGpu(1);
  RunFor(5s);
  EXPECT_THAT(Gpu(0).fault(), IsEmpty());
  EXPECT_THAT(Gpu(1).fault(), HasSubstr("XID 79"));
  machine_->control.RestoreGpu(1);
  RunFor(2500ms);
  EXPECT_THAT(Gpu(1).fault(), IsEmpty());
  machine_->control.RaiseXid(1, 48);
  RunFor(100ms);
  EXPECT_THAT(Gpu(1).fault(), HasSubstr("XID 48"));
}

TEST_F(HealthTest, AGpuThatFallsSilentIsUnhealthyButOneFailedCallIsNot) {
  machine_->control.Fail({.function = "nvmlDeviceGetMemoryInfo"});
  node_->CheckHealth();
  RunFor(2s);
  EXPECT_THAT(EventsWith("GpuUnhealthy"), IsEmpty());
  machine_->control.Fail({.function = "nvmlDeviceGetMemoryInfo", .times = 1'000'000});
  RunFor(1200ms);
  EXPECT_THAT(Gpu(0).fault(), HasSubstr("doesn't answer"));
}

TEST_F(HealthTest, AGpuDoesNotRecoverWhileTheDriverFailsToSayIfItNeedsAReset) {
  static nvmlReturn_t answer;
  machine_->hardware->nvml.nvmlDeviceGetFieldValues = [](auto...) { return answer; };
  answer = NVML_ERROR_UNKNOWN;
  machine_->control.RaiseXid(0, 95);
  RunFor(3s);
  EXPECT_THAT(Gpu(0).fault(), HasSubstr("XID 95"));
  answer = NVML_ERROR_NOT_SUPPORTED;
  RunFor(3s);
  EXPECT_THAT(Gpu(0).fault(), IsEmpty());
}

TEST_F(HealthTest, WhileXidsCannotBeReadEachGpuStaysAsItIs) {
  machine_->control.RaiseXid(0, 95);
  RunFor(100ms);
  machine_->control.Fail({.function = "nvmlEventSetWait", .times = 1'000'000});
  RunFor(3s);
  EXPECT_THAT(Gpu(0).fault(), HasSubstr("XID 95"));
  EXPECT_THAT(Gpu(1).fault(), IsEmpty());
  machine_->control.ClearFaults();
  RunFor(3s);
  EXPECT_THAT(Gpu(0).fault(), IsEmpty());
}

TEST_F(HealthTest, XidsAreHeardThoughTheFirstTriesToListenFailed) {
  machine_->control.Fail({.function = "nvmlEventSetCreate", .times = 2});
  Restart();
  RunFor(1s);
  machine_->control.RaiseXid(0, 95);
  RunFor(100ms);
  EXPECT_THAT(Gpu(0).fault(), HasSubstr("XID 95"));
}

TEST_F(HealthTest, AGpuThatWantsAResetOrCannotBeCarvedDoesNotRecover) {
  auto& fields = machine_->hardware->nvml.nvmlDeviceGetFieldValues;
  fields = [](nvmlDevice_t, int, nvmlFieldValue_t* field) {
    field->value.uiVal = NVML_GPU_RECOVERY_ACTION_GPU_RESET;
    return field->nvmlReturn = NVML_SUCCESS;
  };
  machine_->control.RaiseXid(0, 95);
  RunFor(3s);
  EXPECT_THAT(Gpu(0).fault(), HasSubstr("XID 95"));
  fields = nullptr;
  machine_->control.Fail({.function = "cuMemCreate", .times = 1'000'000});
  RunFor(3s);
  EXPECT_THAT(Gpu(0).fault(), HasSubstr("XID 95"));
  machine_->control.ClearFaults();
  RunFor(3s);
  EXPECT_THAT(Gpu(0).fault(), IsEmpty());
}

TEST_F(HealthTest, AFaultOutlivesTheAgentButNotAReboot) {
  machine_->control.RaiseXid(1, 48);
  RunFor(100ms);
  Restart();
  EXPECT_THAT(Gpu(1).fault(), HasSubstr("XID 48"));
  host().Write("sys/kernel/random/boot_id", "second-boot\n");
  Restart();
  EXPECT_THAT(Gpu(1).fault(), IsEmpty());
}

TEST_F(HealthTest, AGpuThatIsGoneAtTheStartKeepsItsCapacityAndIsWatchedFor) {
  const v1::Gpu before = Gpu(1);
  node_.reset();
  machine_->control.LoseGpu(1);
  machine_->hardware->devices.pop_back();
  for (int restarts = 0; restarts < 2; ++restarts) {
    Restart();
    RunFor(100ms);
    EXPECT_EQ(Gpu(1).uuid(), before.uuid());
    EXPECT_EQ(Gpu(1).capacity_bytes(), before.capacity_bytes());
    EXPECT_THAT(Gpu(1).fault(), HasSubstr("no longer lists"));
    EXPECT_FALSE(node_->lost_gpu_is_back());
  }
  machine_->control.RestoreGpu(1);
  RunFor(100ms);
  EXPECT_TRUE(node_->lost_gpu_is_back());

  Restart();  // It answers and is not among the devices, as with --only-gpus.
  EXPECT_THAT(node_->Status().gpus(), SizeIs(1));
}

TEST_F(HealthTest, ADrainRefusesNewSlicesOutlivesTheAgentAndWaitsForTheLastSlice) {
  Create(Spec("a", 1_GiB));
  ASSERT_THAT(node_->SetDrain(true), IsOk());
  Restart();
  EXPECT_EQ(node_->Status().drain(), v1::DRAIN_WAITING);
  EXPECT_EQ(Gpu(1).largest_free_bytes(), 0);
  EXPECT_THAT(node_->CreateSlice(Spec("b", 1_GiB)), FailsWith(Code::kResourceExhausted, "undrain"));
  EXPECT_THAT(node_->CreateSlice(Spec("a", 1_GiB)), IsOk());  // As for a container that restarts.
  EXPECT_FALSE(node_->FinishDrain());
  Release("a");
  ASSERT_TRUE(node_->FinishDrain());
  const v1::Status saved = DrainFile(options_.state_dir).Read().value();
  EXPECT_EQ(saved.drain(), v1::DRAIN_DONE);
  EXPECT_EQ(saved.gpus(1).capacity_bytes(), Gpu(1).capacity_bytes());
}

TEST_F(HealthTest, AfterADrainTheGpusAreTakenAsTheyAreFound) {
  machine_->control.RaiseXid(0, 48);
  machine_->control.LoseGpu(1);
  RunFor(100ms);
  ASSERT_THAT(node_->SetDrain(true), IsOk());
  ASSERT_TRUE(node_->FinishDrain());
  node_.reset();
  machine_->hardware->devices.pop_back();
  Restart();
  ASSERT_THAT(node_->Status().gpus(), SizeIs(1));
  EXPECT_EQ(Gpu(0).fault(), "");
}

TEST_F(HealthTest, ADrainCanBeCalledOff) {
  ASSERT_THAT(node_->SetDrain(true), IsOk());
  ASSERT_THAT(node_->SetDrain(false), IsOk());
  EXPECT_FALSE(node_->FinishDrain());
  Restart();
  EXPECT_THAT(node_->CreateSlice(Spec("a", 1_GiB)), IsOk());
}

}  // namespace
}  // namespace gpuslice
