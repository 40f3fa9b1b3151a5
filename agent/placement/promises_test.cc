// Memory that is promised to slices which have yet to be made, or have shrunk.

#include "agent/testing/test_node.h"
#include "control/promise_file.h"

namespace gpuslice {
namespace {

using testing::HasSubstr;

// Each GPU has 7.6 GiB for slices.
class PromisesTest : public NodeTest {
 protected:
  PromiseFile File(const std::string& boot = "first-boot") { return {options_.state_dir, boot}; }
  void Promise(const Promises& promises) { ASSERT_THAT(File().Write(promises), IsOk()); }

  static v1::SliceSpec Heir(const std::string& name, Bytes bytes, const std::string& replaced) {
    v1::SliceSpec spec = Spec(name, bytes, "pod");
    spec.add_replaces(IdOf(replaced));
    return spec;
  }

  static auto IsPromised() { return FailsWith(Code::kResourceExhausted, "promised to a pod"); }
};

TEST_F(PromisesTest, GrowthOnDemandLeavesWhatIsPromisedEvenAfterARestart) {
  Boot();
  v1::SliceSpec growing = Spec("growing", 2_GiB);
  growing.set_max_bytes(7_GiB);
  Create(growing);
  Promise({Spec("admitted", 4_GiB)});
  Restart();
  FakeProcess& process = Join("growing");
  EXPECT_EQ(process.Take(4_GiB), Result::kOutOfMemory);
  EXPECT_THAT(Describe("growing").last_resize_error(), HasSubstr("promised"));
  EXPECT_EQ(process.Take(3_GiB), Result::kOk);
  EXPECT_THAT(node_->CreateSlice(Spec("admitted", 4_GiB)), IsOk());
}

TEST_F(PromisesTest, ARefusedResizeOrSliceChangesNothingUntilThePromiseEnds) {
  Boot();
  Create(Spec("a", 2_GiB));
  Promise({Spec("admitted", 5_GiB)});
  const std::string before = Books();
  EXPECT_THAT(Resize("a", 3_GiB), IsPromised());
  EXPECT_THAT(node_->CreateSlice(Spec("stranger", 1_GiB)), IsPromised());
  EXPECT_EQ(Books(), before);
  Promise({});
  EXPECT_THAT(Resize("a", 3_GiB), IsOk());
}

TEST_F(PromisesTest, AShrunkSliceCanGrowBackAndItsPromiseCountsOnce) {
  Boot();
  Promise({Spec("shrunk", 4_GiB)});
  Create(Spec("shrunk", 4_GiB));
  Create(Spec("a", 2_GiB));
  EXPECT_THAT(Resize("a", 3_GiB), IsOk());
  EXPECT_THAT(Resize("shrunk", 1_GiB), IsOk());
  EXPECT_THAT(Resize("a", 4_GiB), IsPromised());
  EXPECT_THAT(Resize("shrunk", 4_GiB), IsOk());
}

TEST_F(PromisesTest, APromiseNeedsRoomOnOneGpuAndAnyWillDo) {
  Boot("2x8Gi");
  Create(Spec("on-0", 4_GiB));
  Create(Spec("on-1", 4_GiB));
  Promise({Spec("admitted", 3_GiB)});
  EXPECT_THAT(Resize("on-0", 5_GiB), IsOk());
  EXPECT_THAT(Resize("on-1", 5_GiB), IsPromised());
  EXPECT_THAT(Resize("on-0", 7_GiB), IsOk());
  EXPECT_THAT(node_->CreateSlice(Spec("admitted", 3_GiB)), IsOk());
}

TEST_F(PromisesTest, ASliceThatNamesItsGpuIsPromisedThatOneAndGoesThere) {
  Boot("2x8Gi");
  Create(Spec("on-0", 4_GiB));
  Create(Spec("on-1", 4_GiB));
  v1::SliceSpec claimed = Spec("claimed", 3_GiB);
  claimed.add_gpu_uuids(Describe("on-1").shares(0).gpu_uuid());
  Promise({claimed});
  EXPECT_THAT(Resize("on-1", 5_GiB), IsPromised());
  EXPECT_THAT(Resize("on-0", 4_GiB + 512_MiB), IsOk());
  EXPECT_EQ(node_->CreateSlice(claimed).value().shares(0).gpu_uuid(), claimed.gpu_uuids(0));

  v1::SliceSpec lost = Spec("lost", 1_GiB);
  lost.add_gpu_uuids("GPU-gone");
  EXPECT_THAT(node_->CreateSlice(lost), FailsWith(Code::kOutOfRange, "has no GPU"));
}

TEST_F(PromisesTest, OneThatDoesNotFitOneGpuKeepsItsMemoryWhateverItsShape) {
  Boot("2x8Gi");
  Create(Spec("on-0", 4_GiB));
  Create(Spec("on-1", 4_GiB));
  for (const int gpus : {0, 1, 2, 3}) {
    Promise({Spec("admitted", 7_GiB, "", gpus)});
    EXPECT_THAT(Resize("on-0", 5_GiB), IsPromised()) << gpus;
    EXPECT_THAT(Resize("on-1", 5_GiB), IsPromised()) << gpus;
  }
  Promise({Spec("admitted", 6_GiB, "", 0)});
  EXPECT_THAT(Resize("on-0", 5_GiB), IsPromised());
}

TEST_F(PromisesTest, AnUnhealthyGpuKeepsNoPromise) {
  Boot("2x8Gi");
  Create(Spec("on-0", 4_GiB));
  Promise({Spec("admitted", 3_GiB)});
  machine_->control.RaiseXid(1, 48);
  RunFor(200ms);
  EXPECT_THAT(Resize("on-0", 5_GiB), IsPromised());
}

TEST_F(PromisesTest, SlicesThatReplaceAnotherCountItsMemoryOnce) {
  Boot();
  Create(Spec("a", 1_GiB));
  Promise({Spec("init", 3_GiB, "pod"), Heir("one", 2_GiB, "init"), Heir("two", 2_GiB, "init")});
  for (const auto& step :
       {Spec("init", 3_GiB, "pod"), Heir("one", 2_GiB, "init"), Heir("two", 2_GiB, "init")}) {
    EXPECT_THAT(Resize("a", 4_GiB), IsPromised()) << step.name();
    EXPECT_THAT(Resize("a", 1_GiB), IsOk());
    if (step.name() != "two") {
      EXPECT_THAT(Resize("a", 3_GiB), IsOk()) << step.name();
    }
    v1::SliceSpec spec = step;
    spec.set_wait(true);
    EXPECT_THAT(node_->CreateSlice(spec), IsOk());
  }
}

TEST_F(PromisesTest, AnHeirKeepsRoomBesideTheBuffersThatItMayInherit) {
  Boot("2x8Gi");
  Create(Spec("a", 2_GiB));
  Create(Spec("init", 1_GiB, "pod"));
  Promise({Spec("init", 1_GiB, "pod"), Heir("main", 5_GiB, "init")});
  EXPECT_THAT(Resize("a", 3_GiB), IsPromised());
}

TEST_F(PromisesTest, TheGrowthReserveIsNeverPromised) {
  options_.cards.growth_reserve = 2_GiB;
  Boot();
  Create(Spec("a", 2_GiB));
  Promise({Spec("admitted", 5_GiB)});
  EXPECT_THAT(Resize("a", 4_GiB), IsOk());
  EXPECT_THAT(Resize("a", 4_GiB + kPage), IsPromised());
}

TEST_F(PromisesTest, AFileThatCannotBeReadStopsGrowthAndOneOfAnotherBootDoesNot) {
  Boot();
  Create(Spec("a", 2_GiB));
  ASSERT_THAT(ReplaceFile(File().path(), "nonsense", 0600), IsOk());
  EXPECT_THAT(Resize("a", 3_GiB), FailsWith(Code::kDataLoss, "promises"));
  EXPECT_THAT(Resize("a", 1_GiB), IsOk());
  fs::remove(File().path());
  fs::create_directory(File().path());
  EXPECT_FALSE(Resize("a", 3_GiB).ok());
  fs::remove(File().path());
  ASSERT_THAT(File("earlier-boot").Write({Spec("admitted", 5_GiB)}), IsOk());
  EXPECT_THAT(Resize("a", 7_GiB), IsOk());
}

}  // namespace
}  // namespace gpuslice
