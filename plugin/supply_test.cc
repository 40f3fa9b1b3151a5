#include "plugin/supply.h"

#include "plugin/fakes.h"

namespace gpuslice::plugin {
namespace {

class SupplyTest : public testing::Test {
 protected:
  void AddGpus(int count, Bytes capacity, Bytes reserve = 0) {
    for (int i = 0; i < count; ++i) {
      v1::Gpu& gpu = *status_.add_gpus();
      gpu.set_uuid(std::to_string(i));
      gpu.set_capacity_bytes(capacity);
      gpu.set_growth_reserve_bytes(reserve);
    }
  }

  v1::Slice& AddSlice(Bytes request, Bytes size, int gpus = 1) {
    v1::Slice& slice = *status_.add_slices();
    slice.mutable_spec()->set_id(NewGrantId());
    slice.mutable_spec()->set_bytes(request);
    slice.set_bytes(size);
    for (int i = 0; i < gpus; ++i) slice.add_shares()->set_gpu_uuid(std::to_string(i));
    return slice;
  }

  v1::Status status_;
};

Tokens Withdrawn(const Offer& offer) {
  Tokens tokens;
  for (const auto& [token, healthy] : offer) {
    if (!healthy) tokens.insert(token);
  }
  return tokens;
}

TEST_F(SupplyTest, CountsTheWholeGibOfEachGpuWithoutItsReserve) {
  AddGpus(2, 79_GiB + 600_MiB, 4_GiB);
  EXPECT_EQ(CountSupply(status_), (Supply{150, 150}));
}

TEST_F(SupplyTest, GrowthTakesTheReserveOfItsOwnGpuFirst) {
  AddGpus(2, 20_GiB, 4_GiB);
  v1::Slice& slice = AddSlice(8_GiB, 12_GiB);
  EXPECT_EQ(CountSupply(status_), (Supply{32, 32}));
  slice.set_bytes(14_GiB + 2_MiB);
  EXPECT_EQ(CountSupply(status_), (Supply{32, 29}));
}

TEST_F(SupplyTest, GrowthIsSpreadOverASlicesGpus) {
  AddGpus(2, 20_GiB, 1_GiB);
  AddSlice(8_GiB, 14_GiB, 2);
  EXPECT_EQ(CountSupply(status_).sellable, 34);
}

TEST_F(SupplyTest, AShrinkBelowTheRequestOffersNothingMore) {
  AddGpus(1, 20_GiB);
  AddSlice(8_GiB, 2_GiB);
  EXPECT_EQ(CountSupply(status_), (Supply{20, 20}));
}

TEST_F(SupplyTest, ASliceThatIsNoPodsIsWithdrawnWhole) {
  AddGpus(1, 20_GiB);
  AddSlice(5_GiB, 6_GiB).mutable_spec()->set_id("from-the-cli");
  EXPECT_EQ(CountSupply(status_), (Supply{20, 14}));
}

TEST_F(SupplyTest, GrowthMayNotTakeWhatPodsHoldTokensFor) {
  AddGpus(1, 20_GiB, 2_GiB);
  const v1::Slice& slice = AddSlice(8_GiB, 8_GiB);
  std::vector<Grant> grants = {{"a", "a", "init", TokenRange(0, 8)},
                               {"b", "a", "main", TokenRange(0, 8)},
                               {"c", "starting", "main", TokenRange(8, 7)}};
  EXPECT_TRUE(CheckGrowth(status_, grants, slice, 13_GiB).ok());
  EXPECT_THAT(CheckGrowth(status_, grants, slice, 14_GiB), FailsWith("all but 3 GiB is promised"));
  grants.push_back({"d", "duplicate", "main", TokenRange(8, 7)});
  EXPECT_TRUE(CheckGrowth(status_, grants, slice, 10_GiB).ok());
  EXPECT_FALSE(CheckGrowth(status_, grants, slice, 11_GiB).ok());
}

TEST(PlanOffer, WithdrawsOnlyFreeTokens) {
  const std::vector<Grant> grants = {{.tokens = TokenRange(7, 3)}};
  EXPECT_EQ(Withdrawn(PlanOffer({10, 10}, grants)), Tokens());
  EXPECT_EQ(Withdrawn(PlanOffer({10, 8}, grants)), TokenRange(5, 2));
  EXPECT_EQ(Withdrawn(PlanOffer({10, 1}, grants)), TokenRange(0, 7));
}

TEST(PlanOffer, KeepsTokensInUseWhenTheSupplyFalls) {
  const Offer offer = PlanOffer({4, 4}, {{.tokens = TokenRange(8, 2)}});
  EXPECT_EQ(offer.size(), 6);
  EXPECT_EQ(Withdrawn(offer), TokenRange(2, 2));
}

TEST_F(SupplyTest, TheListForTheLargestNodeIsSmall) {
  AddGpus(8, 141_GiB);
  size_t bytes = 0;
  for (const auto& [token, healthy] : PlanOffer(CountSupply(status_), {})) {
    bytes += token.size() + 15;  // The most that an entry adds on the wire.
  }
  EXPECT_GT(bytes, 8 * 141);
  EXPECT_LT(bytes, 32_KiB);
}

}  // namespace
}  // namespace gpuslice::plugin
