// The same peer rules, on a buffer and on a pool.

#include <random>

#include "client/lib/test_machine.h"

namespace gpuslice::lib {
namespace {

struct OnBuffer {
  static constexpr char kSetAccess[] = "cuMemSetAccess";
  void* data() const { return owner.data(); }
  PublicBuffer owner = PublicBuffer::Create(0, 2_MiB);
};

struct OnPool {
  static constexpr char kSetAccess[] = "cuMemPoolSetAccess";
  void* data() const { return allocation.get(); }
  PublicPool owner{0};
  PublicPool::Allocation allocation = owner.Alloc(2_MiB);
};

template <typename Subject>
class PeersTest : public MachineTest {};
using Subjects = testing::Types<OnBuffer, OnPool>;
TYPED_TEST_SUITE(PeersTest, Subjects, );

TYPED_TEST(PeersTest, AccessFollowsGrantAndRevocation) {
  TypeParam subject;
  EXPECT_EQ(this->Read(subject.data(), 0, 1), std::nullopt);
  subject.owner.AddPeers({1});
  EXPECT_TRUE(this->Write(subject.data(), 0, 3, 1));
  subject.owner.AddPeers({1}, GPUSLICE_ACCESS_READ);
  EXPECT_EQ(this->Read(subject.data(), 0, 1), 3);
  EXPECT_FALSE(this->Write(subject.data(), 0, 4, 1));
  subject.owner.RemovePeers({0, 1});
  EXPECT_EQ(this->Read(subject.data(), 0, 1), std::nullopt);
  EXPECT_EQ(this->Read(subject.data(), 0, 0), 3);
}

TYPED_TEST(PeersTest, RandomUpdatesMakeOneCallOrNone) {
  TypeParam subject;
  std::mt19937 random(1);
  std::vector<gpuslice_access> expected(this->kGpus, GPUSLICE_ACCESS_NONE);
  expected[0] = GPUSLICE_ACCESS_READ_WRITE;
  for (int step = 0; step < 500; ++step) {
    std::vector<int> devices(random() % 4);
    for (int& device : devices) device = random() % this->kGpus;
    const auto access = static_cast<gpuslice_access>(GPUSLICE_ACCESS_NONE + random() % 3);
    const auto change = static_cast<gpuslice_peer_change>(random() % 3);

    const std::vector<gpuslice_access> before = expected;
    if (change == GPUSLICE_PEERS_REPLACE) {
      std::fill(expected.begin() + 1, expected.end(), GPUSLICE_ACCESS_NONE);
    }
    for (const int device : devices) {
      if (device == 0) continue;
      expected[device] = change == GPUSLICE_PEERS_REMOVE ? +GPUSLICE_ACCESS_NONE : access;
    }
    const bool changes = expected != before;
    const uint64_t calls = this->CallsDuring(changes ? TypeParam::kSetAccess : "", [&] {
      if (change == GPUSLICE_PEERS_ADD) subject.owner.AddPeers(devices, access);
      if (change == GPUSLICE_PEERS_REMOVE) subject.owner.RemovePeers(devices);
      if (change == GPUSLICE_PEERS_REPLACE) subject.owner.ReplacePeers(devices, access);
    });
    ASSERT_EQ(calls, changes ? 1 : 0) << "step " << step;
    for (int gpu = 0; gpu < this->kGpus; ++gpu) {
      ASSERT_EQ(subject.owner.GetAccess(gpu), expected[gpu]) << "step " << step << ", GPU " << gpu;
    }
  }
}

TYPED_TEST(PeersTest, OneBadPeerSpoilsTheBatch) {
  TypeParam subject;
  EXPECT_FAILS(subject.owner.AddPeers({1, 9}), GPUSLICE_INVALID_DEVICE, "no GPU 9");
  EXPECT_EQ(subject.owner.GetAccess(1), GPUSLICE_ACCESS_NONE);
}

TYPED_TEST(PeersTest, RevokingIsAlwaysAllowed) {
  TypeParam subject;
  subject.owner.AddPeers({1});
  this->sim_.Fail({.function = "cuDeviceCanAccessPeer", .times = 100});
  this->sim_.Fail({.function = "cuCtxSynchronize", .times = 100});
  EXPECT_GT(this->CallsDuring("cuCtxSynchronize",
                              [&] {
                                subject.owner.RemovePeers({1, 9, -1});
                              }),
            0);
  EXPECT_EQ(subject.owner.GetAccess(1), GPUSLICE_ACCESS_NONE);
}

using BufferPeersTest = MachineTest;

TEST_F(BufferPeersTest, QueryAsksTheDriver) {
  const PublicBuffer buffer = PublicBuffer::Create(0, 2_MiB);
  const CUmemAccessDesc grant{{CU_MEM_LOCATION_TYPE_DEVICE, 2}, CU_MEM_ACCESS_FLAGS_PROT_READ};
  ASSERT_EQ(cuda_.cuMemSetAccess(ToAddress(buffer.data()), 2_MiB, &grant, 1), CUDA_SUCCESS);
  EXPECT_EQ(buffer.GetAccess(2), GPUSLICE_ACCESS_READ);
}

TEST_F(BufferPeersTest, PeersCoverGrowthAndMoves) {
  const int peers[] = {0, 1};
  PublicBuffer buffer = PublicBuffer::Create(
      0, 2_MiB,
      {.reserve = 4_MiB, .peers = peers, .peer_count = 2, .peer_access = GPUSLICE_ACCESS_READ});
  for (const size_t size : {4_MiB, 6_MiB}) {
    buffer.Grow(size, GPUSLICE_GROW_ALLOW_MOVE);
    EXPECT_TRUE(Write(buffer.data(), size - 8, size, 0));
    EXPECT_EQ(Read(buffer.data(), size - 8, 1), size);
    EXPECT_FALSE(Write(buffer.data(), size - 8, 0, 1));
  }
  EXPECT_EQ(CallsDuring("cuMemSetAccess", [&] { buffer.ReplacePeers({2, 3}); }), 1);
  buffer.Grow(8_MiB);
  for (size_t at = 0; at < 8_MiB; at += 2_MiB) EXPECT_EQ(Read(buffer.data(), at, 1), std::nullopt);
}

}  // namespace
}  // namespace gpuslice::lib
