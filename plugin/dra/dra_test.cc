#include "plugin/dra/claim_reconciler.h"
#include "plugin/dra/claim_restorer.h"
#include "plugin/dra/publisher.h"
#include "plugin/testing/fake_cluster.h"
#include "tests/temp_dir.h"

namespace gpuslice::plugin {
namespace {

constexpr char kClaimUid[] = "01234567-89ab-4def-8123-456789abcdef";
constexpr char kClaimPath[] = "/apis/resource.k8s.io/v1/namespaces/team/resourceclaims/gpu";
constexpr char kSlicePath[] = "/apis/resource.k8s.io/v1/resourceslices/node-gpuslice.io";

class DraTest : public testing::Test {
 protected:
  DraTest() {
    MakeInstallation(dir_.path() / "lib");
    fs::create_directories(dir_.path() / "cdi");
    shims_ = ShimStore::Create(dir_.path() / "lib", dir_.path() / "shims").value();
    preparer_.emplace(node_, HostPaths{dir_.path()}, *shims_, [this](const std::string&) {
      EXPECT_TRUE(Sync().ok());
      EXPECT_TRUE(quotas_.Sync(absl::Now(), {}).ok());
    });
    cluster_.node()["metadata"]["uid"] = "node-uid";
    cluster_.Put("/version", R"({"gitVersion": "v1.36.1"})");
    pods_.pods["pod"] = {.uid = "pod",
                         .name_space = "team",
                         .name = "pod",
                         .containers = {"main"},
                         .claims = {{"gpu", {"main"}}}};
  }

  void Allocate(const std::vector<std::pair<std::string, std::string>>& devices) {
    Json& claim = cluster_.Put(kClaimPath, R"({"status": {"reservedFor": [{"uid": "pod"}]}})");
    claim["metadata"]["uid"] = kClaimUid;
    Json& results = claim["status"]["allocation"]["devices"]["results"];
    for (const auto& [device, size] : devices) {
      Json result = {{"driver", kDomain}, {"device", device}, {"request", "for-" + device}};
      if (!size.empty()) result["consumedCapacity"]["memory"] = size;
      results.push_back(result);
    }
  }

  absl::Status Prepare() {
    return preparer_->Prepare({"team", "gpu"}, kClaimUid, [] { return false; }).status();
  }
  absl::Status Sync(absl::Duration after = absl::Seconds(20)) {
    return reconciler_.Sync(now_ += after, preparer_->Pending(), {});
  }
  // Makes a slice of 10 GiB whose pod then asks for `target`.
  void AskToGrow(const std::string& target) {
    Allocate({{"gpu-0", "10Gi"}});
    ASSERT_EQ(Prepare(), absl::OkStatus());
    pods_.pods["pod"].annotations[kTarget] = target;
  }
  Bytes SizeAfter(int milliseconds) {
    EXPECT_TRUE(Sync(absl::Milliseconds(milliseconds)).ok());
    return agent_.status.slices(0).bytes();
  }
  Json Published() {
    return cluster_.objects[kSlicePath]["spec"]["devices"][0]["capacity"]["memory"]["value"];
  }
  Json Devices(bool spread = false) { return PlanDevices(agent_.status, {kDomain, spread}); }

  absl::Time now_ = absl::Now();
  const TempDir dir_;
  FakeAgent agent_{dir_.path(), 80_GiB};
  FakePods pods_;
  FakeEvents events_;
  FakeCluster cluster_{pods_};
  WaitingLine line_{absl::Now};
  const CdiSpecs specs_{dir_.path() / "cdi", kDomain};
  QuotaBook quotas_{cluster_, kDomain, "node"};
  const DraNode node_{{kDomain, agent_, &pods_, events_, line_}, cluster_, specs_, quotas_};
  const PromiseFile promises_{dir_.path(), "boot"};
  ClaimPromises claim_promises_{node_, promises_};
  GrowthNotices notices_{[this] { return now_; }};
  Publisher publisher_{cluster_, "node", {kDomain}, [this] {
                         return notices_.CountIn([this] { return agent_.status; });
                       }};
  ClaimReconciler reconciler_{
      node_, dir_.path() / "dra.json", claim_promises_, /*burst=*/true, notices_, publisher_};
  std::optional<ShimStore> shims_;
  std::optional<ClaimPreparer> preparer_;
};

TEST_F(DraTest, PrepareAndUnprepareCanBeRepeated) {
  Allocate({{"gpu-0", "10Gi"}});
  const std::string id = SliceIdOfClaim(kClaimUid);
  for (int round = 0; round < 2; ++round) {
    ASSERT_EQ(Prepare(), absl::OkStatus());
    EXPECT_THAT(specs_.List().value(), testing::ElementsAre(id));
    specs_.Remove(id);  // As a reboot does.
  }
  EXPECT_EQ(agent_.create_calls, 1);
  EXPECT_EQ(agent_.At(id).bytes(), 10_GiB);
  EXPECT_THAT(agent_.At(id).spec().gpu_uuids(), testing::ElementsAre("GPU-0"));
  for (int round = 0; round < 2; ++round) EXPECT_TRUE(preparer_->Unprepare(kClaimUid).ok());
  EXPECT_TRUE(agent_.status.slices().empty());
}

TEST_F(DraTest, AClaimThatIsAllocatedAnewGetsASliceOnItsNewGpu) {
  Allocate({{"gpu-0", "10Gi"}});
  ASSERT_EQ(Prepare(), absl::OkStatus());
  Allocate({{"gpu-1", "10Gi"}});
  EXPECT_THAT(Prepare(), FailsWith("earlier slice"));
  ASSERT_EQ(Prepare(), absl::OkStatus());
  EXPECT_THAT(agent_.status.slices(0).spec().gpu_uuids(), testing::ElementsAre("GPU-1"));
}

TEST_F(DraTest, AnAllocationThatIsNoSliceIsRefusedWithItsCause) {
  EXPECT_THAT(Prepare(), FailsWith("has been deleted"));
  Allocate({{"gpu-0", ""}});
  EXPECT_THAT(Prepare(), FailsWith("DRAConsumableCapacity"));
  Allocate({{"gpu-0", "2Gi"}, {"gpu-1", "4Gi"}});
  EXPECT_THAT(Prepare(), FailsWith("different amounts"));
  Allocate({{"gpu-0", "2Gi"}, {"gpu-1", "2Gi"}});
  pods_.pods["pod"].claims["gpu"].in_parts = true;
  EXPECT_THAT(Prepare(), FailsWith("a claim of its own"));
  Allocate({{"gpu-0", "81Gi"}});
  EXPECT_THAT(Prepare(), FailsWith("no room"));
  EXPECT_TRUE(agent_.status.slices().empty());
}

TEST_F(DraTest, AClaimIsChargedToTheQuota) {
  const std::string path = "/api/v1/namespaces/team/resourcequotas/gpu";
  cluster_.Put(path, R"({"metadata": {"namespace": "team", "name": "gpu"},
      "spec": {"hard": {"requests.gpuslice.io/memory-gib": "8"}},
      "status": {"used": {"requests.gpuslice.io/memory-gib": "0"}}})");
  Allocate({{"gpu-0", "9Gi"}});
  EXPECT_THAT(Prepare(), FailsWith("has 8 GiB left for this container's claim"));
  const Pods pods = std::exchange(pods_.pods, {});
  ASSERT_TRUE(Sync().ok());
  pods_.pods = pods;
  Allocate({{"gpu-0", "8Gi"}});
  ASSERT_EQ(Prepare(), absl::OkStatus());
  EXPECT_THAT(cluster_.objects[path].dump(), testing::HasSubstr("8 GiB for pod on node"));

  pods_.pods["pod"].started = {"main"};
  agent_.status.clear_slices();  // As a reboot does.
  ASSERT_TRUE(Sync().ok());
  ASSERT_TRUE(quotas_.Sync(absl::Now() + absl::Hours(1), {}).ok());
  EXPECT_THAT(cluster_.objects[path].dump(), testing::HasSubstr("8 GiB for pod on node"));
}

TEST_F(DraTest, AContainerWithTwoClaimsIsRefused) {
  Allocate({{"gpu-0", "10Gi"}});
  for (const char* claim : {"gpu", "other"}) pods_.pods["pod"].claims[claim].containers = {"main"};
  ASSERT_EQ(Prepare(), absl::OkStatus());
  v1::SliceSpec& first = *agent_.status.mutable_slices(0)->mutable_spec();
  first.set_id("pod-0000000000000000");
  first.mutable_tenant()->set_claim("other");
  EXPECT_THAT(Prepare(), FailsWith("can have only one slice"));
}

TEST_F(DraTest, ANewClaimOfTheSameNameDoesNotKeepTheOldSlice) {
  Allocate({{"gpu-0", "10Gi"}});
  ASSERT_EQ(Prepare(), absl::OkStatus());
  Pod pod = pods_.pods.extract("pod").mapped();
  pod.uid = "heir";
  pods_.pods = {{"heir", pod}};
  for (int pass = 0; pass < 3; ++pass) EXPECT_TRUE(Sync().ok());
  EXPECT_EQ(agent_.status.slices_size(), 1) << "the heir has the same claim";

  pod.uid = "namesake";
  pods_.pods = {{"namesake", pod}};
  cluster_.objects[kClaimPath]["metadata"]["uid"] = "76543210-89ab-4def-8123-456789abcdef";
  for (int pass = 0; pass < 3; ++pass) EXPECT_TRUE(Sync().ok());
  EXPECT_TRUE(agent_.status.slices().empty());
}

TEST_F(DraTest, ASliceEndsOnlyOnceItsClaimIsKnownToHaveGone) {
  Allocate({{"gpu-0", "10Gi"}});
  ASSERT_EQ(Prepare(), absl::OkStatus());
  pods_.pods.clear();
  for (int pass = 0; pass < 3; ++pass) EXPECT_TRUE(Sync().ok());
  cluster_.objects.erase(kClaimPath);
  cluster_.error = absl::UnavailableError("away");
  EXPECT_FALSE(Sync().ok());
  EXPECT_EQ(agent_.status.slices_size(), 1);
  cluster_.error = absl::OkStatus();
  EXPECT_TRUE(Sync().ok());
  EXPECT_TRUE(agent_.status.slices().empty());
  EXPECT_TRUE(specs_.List().value().empty());
}

TEST_F(DraTest, AFinishedPodsSliceEndsEvenIfItIsNeverUnprepared) {
  Allocate({{"gpu-0", "10Gi"}});
  ASSERT_EQ(Prepare(), absl::OkStatus());
  pods_.pods["pod"].ending = pods_.pods["pod"].finished = true;
  cluster_.objects.erase(kClaimPath);
  for (int pass = 0; pass < 3; ++pass) EXPECT_TRUE(Sync().ok());
  EXPECT_TRUE(agent_.status.slices().empty());
}

TEST_F(DraTest, ASharedSliceFollowsTheOldestPodThatHasNotEnded) {
  Allocate({{"gpu-0", "10Gi"}});
  pods_.pods["heir"] = {.uid = "heir",
                        .name_space = "team",
                        .name = "heir",
                        .annotations = {{kTarget, "server=16Gi"}},
                        .containers = {"server"},
                        .claims = {{"gpu", {"server"}}}};
  ASSERT_EQ(Prepare(), absl::OkStatus());
  EXPECT_EQ(agent_.status.slices(0).bytes(), 10_GiB);
  pods_.pods["pod"].ending = true;
  for (int pass = 0; pass < 2; ++pass) ASSERT_TRUE(Sync().ok());
  EXPECT_EQ(agent_.status.slices(0).bytes(), 16_GiB);
}

TEST_F(DraTest, ASliceThatIsLostUnderItsPodIsMadeAgain) {
  ClaimRestorer restorer(node_, *preparer_);
  auto passes = [&] {
    for (int pass = 0; pass < 2; ++pass) {
      ASSERT_TRUE(Sync().ok());
      ASSERT_TRUE(restorer.Sync(now_, claim_promises_.Unmade(), {}).ok());
    }
  };
  Allocate({{"gpu-0", "10Gi"}});
  passes();
  EXPECT_TRUE(agent_.status.slices().empty()) << "the first one is for the kubelet to ask for";
  ASSERT_EQ(Prepare(), absl::OkStatus());
  agent_.status.clear_slices();
  passes();
  EXPECT_EQ(agent_.status.slices_size(), 1);
  EXPECT_THAT(specs_.List().value(), testing::ElementsAre(SliceIdOfClaim(kClaimUid)));

  ASSERT_TRUE(preparer_->Unprepare(kClaimUid).ok());
  passes();
  EXPECT_TRUE(agent_.status.slices().empty());
}

TEST_F(DraTest, AClaimIsPromisedItsMemoryOnceItsPodIsOnTheNode) {
  Allocate({{"gpu-0", "10Gi"}});
  ASSERT_TRUE(Sync().ok());
  const Promises promises = promises_.Read().value();
  ASSERT_EQ(promises.size(), 1);
  EXPECT_EQ(promises[0].bytes(), 10_GiB);
  EXPECT_THAT(promises[0].gpu_uuids(), testing::ElementsAre("GPU-0"));
  pods_.pods.clear();
  ASSERT_TRUE(Sync().ok());
  EXPECT_TRUE(promises_.Read().value().empty());
}

TEST_F(DraTest, TheSchedulerHearsOfGrowthBeforeItHappens) {
  AskToGrow("16Gi");
  EXPECT_EQ(SizeAfter(0), 10_GiB);
  EXPECT_EQ(Published(), "75776Mi");
  EXPECT_EQ(notices_.TimeLeft(), absl::Milliseconds(500));
  EXPECT_EQ(SizeAfter(499), 10_GiB);
  EXPECT_EQ(SizeAfter(1), 16_GiB);
  EXPECT_EQ(cluster_.patches, 1);
  EXPECT_EQ(notices_.TimeLeft(), absl::InfiniteDuration());
}

TEST_F(DraTest, PodsThatKeepArrivingPutOffGrowthForTwoSecondsAtMost) {
  AskToGrow("16Gi");
  for (const int pause : {0, 400, 400, 400, 400, 399}) {
    EXPECT_EQ(SizeAfter(pause), 10_GiB);
    notices_.NoteArrival();
  }
  EXPECT_EQ(SizeAfter(1), 16_GiB);
}

TEST_F(DraTest, ANoticeCoversOnlyItsOwnSizeAndEndsWithTheWish) {
  AskToGrow("16Gi");
  EXPECT_EQ(SizeAfter(0), 10_GiB);
  pods_.pods["pod"].annotations[kTarget] = "20Gi";
  EXPECT_EQ(SizeAfter(500), 10_GiB);
  EXPECT_EQ(Published(), "71680Mi");
  pods_.pods["pod"].annotations.clear();
  EXPECT_EQ(SizeAfter(500), 10_GiB);
  EXPECT_EQ(Published(), "81920Mi");
}

TEST_F(DraTest, ANoticeRunsOnlyOnceItIsPublished) {
  AskToGrow("16Gi");
  cluster_.error = absl::UnavailableError("away");
  EXPECT_FALSE(Sync().ok());
  cluster_.error = absl::OkStatus();
  EXPECT_EQ(SizeAfter(1000), 10_GiB);
  EXPECT_EQ(SizeAfter(500), 16_GiB);
}

TEST_F(DraTest, AStatusFromJustBeforeTheGrowthStillShowsIt) {
  AskToGrow("16Gi");
  EXPECT_EQ(SizeAfter(0), 10_GiB);
  const absl::StatusOr<v1::Status> shown = notices_.CountIn([&] {
    v1::Status stale = agent_.status;
    EXPECT_EQ(SizeAfter(500), 16_GiB);
    return stale;
  });
  EXPECT_EQ(shown.value().slices(0).bytes(), 16_GiB);
}

TEST_F(DraTest, APassThatFailsWithdrawsItsNotices) {
  AskToGrow("16Gi");
  EXPECT_EQ(SizeAfter(0), 10_GiB);
  fs::remove_all(dir_.path() / "cdi");
  EXPECT_FALSE(Sync().ok());
  EXPECT_EQ(Published(), "81920Mi");
}

TEST_F(DraTest, ARepeatedPrepareAlsoWaitsForTheAnnotatedSize) {
  Allocate({{"gpu-0", "10Gi"}});
  pods_.pods["pod"].annotations[kTarget] = "16Gi";
  ASSERT_EQ(Prepare(), absl::OkStatus());
  ASSERT_EQ(agent_.status.slices(0).bytes(), 10_GiB) << "one pass only gives the notice";
  ASSERT_EQ(Prepare(), absl::OkStatus());
  EXPECT_EQ(agent_.status.slices(0).bytes(), 16_GiB);
}

TEST_F(DraTest, GrowthWithNoRoomKeepsNoPodAway) {
  AskToGrow("16Gi");
  agent_.status.mutable_gpus(0)->set_reserved_bytes(78_GiB);
  EXPECT_EQ(SizeAfter(0), 10_GiB);
  EXPECT_EQ(cluster_.patches, 0);
}

TEST_F(DraTest, GrowthAndEndingSlicesLowerTheCapacity) {
  auto capacity = [&] { return Devices()[0]["capacity"]["memory"]["value"]; };
  Allocate({{"gpu-0", "10Gi"}});
  ASSERT_EQ(Prepare(), absl::OkStatus());
  EXPECT_EQ(capacity(), "81920Mi");
  v1::Slice& slice = agent_.At(SliceIdOfClaim(kClaimUid));
  slice.set_bytes(16_GiB);
  EXPECT_EQ(capacity(), "75776Mi");
  slice.set_ending(true);
  EXPECT_EQ(capacity(), "65536Mi");
  agent_.status.mutable_gpus(0)->set_fault("XID 79");
  EXPECT_EQ(capacity(), "0");
  EXPECT_EQ(Devices()[0]["taints"][0]["effect"], "NoSchedule");
}

TEST_F(DraTest, TheFullestGpuComesFirstUnlessSlicesAreSpread) {
  agent_.AddGpu(80_GiB);
  agent_.status.mutable_gpus(1)->set_reserved_bytes(10_GiB);
  EXPECT_EQ(Devices()[0]["name"], "gpu-1");
  EXPECT_EQ(Devices(/*spread=*/true)[0]["name"], "gpu-0");
}

TEST_F(DraTest, TheResourceSliceIsWrittenOnlyWhenItChanges) {
  for (int round = 0; round < 3; ++round) ASSERT_TRUE(publisher_.Publish({}).ok());
  EXPECT_EQ(cluster_.patches, 1);
  EXPECT_EQ(cluster_.objects[kSlicePath]["spec"]["devices"].size(), 1);
}

TEST_F(DraTest, NothingIsPublishedIfTheClusterDropsTheCapacity) {
  cluster_.on_apply = [](Json& slice) {
    slice["spec"]["devices"][0].erase("allowMultipleAllocations");
  };
  for (int round = 0; round < 2; ++round)
    EXPECT_THAT(publisher_.Publish({}), FailsWith("DRAConsumableCapacity is off"));
  EXPECT_FALSE(cluster_.objects.contains(kSlicePath));
}

}  // namespace
}  // namespace gpuslice::plugin
