// Bad arguments, callers built for other releases, and the error message.

#include <thread>

#include "client/lib/test_machine.h"

namespace gpuslice::lib {
namespace {

using testing::HasSubstr;
using ApiTest = MachineTest;

TEST_F(ApiTest, RefusesBadOptionsByName) {
  const std::pair<gpuslice_buffer_options, const char*> cases[] = {
      {{.reserve = SIZE_MAX}, "the reserve of"},
      {{.alignment = 3_MiB}, "power of two"},
      {{.alignment = size_t{1} << 63}, "the alignment of"},
      {{.address_hint = ToPointer(4096)}, "address hint"},
      {{.peer_count = 1}, "peers is null"},
      {{.location = 4}, "not a location"},
      {{.numa_node = 1}, "not host NUMA"},
      {{.location = GPUSLICE_LOCATION_HOST_NUMA, .numa_node = -1}, "no NUMA node -1"},
      {{.location = GPUSLICE_LOCATION_HOST_NUMA, .numa_node = 9}, "NUMA node 9"},
      {{.location = GPUSLICE_LOCATION_HOST, .flags = GPUSLICE_BUFFER_RDMA}, "RDMA"},
      {{.handle_type = 4}, "not a handle type"},
      {{.access = 4}, "not a kind of access"},
      {{.peer_access = -1}, "not a kind of access"},
      {{.flags = 4}, "flags"}};
  for (const auto& bad : cases) {
    EXPECT_FAILS(PublicBuffer::Create(0, 1, bad.first), GPUSLICE_INVALID_ARGUMENT, bad.second);
  }
}

TEST_F(ApiTest, RefusesBadArguments) {
  constexpr auto kInvalid = GPUSLICE_INVALID_ARGUMENT;
  EXPECT_FAILS(PublicBuffer::Create(0, 0), kInvalid, "size is 0");
  EXPECT_FAILS(PublicBuffer::Create(0, SIZE_MAX), kInvalid, "too large");
  EXPECT_FAILS(PublicBuffer::Create(4, 1), GPUSLICE_INVALID_DEVICE, "no GPU 4");
  EXPECT_FAILS(PublicBuffer::AllocDevice(-1, 1), GPUSLICE_INVALID_DEVICE, "no GPU -1");
  EXPECT_FAILS(PublicBuffer::AllocPinned(0, 0), kInvalid, "size is 0");
  EXPECT_FAILS(PublicBuffer::Import(0, 1, {}), kInvalid, "hold 0 bytes");
  EXPECT_FAILS(PublicBuffer::Import(0, 1, {{.size = 2_MiB}}), kInvalid, "handle type 0");
  EXPECT_FAILS(PublicBuffer::Import(0, 1, {{2_MiB, GPUSLICE_HANDLE_POSIX_FD, -1}}), kInvalid,
               "import chunk 0");

  PublicBuffer buffer = PublicBuffer::Create(0, 1);
  EXPECT_FAILS(buffer.Grow(SIZE_MAX, GPUSLICE_GROW_ALLOW_MOVE), kInvalid, "too large");
  EXPECT_FAILS(buffer.Grow(2, 2), kInvalid, "flags");
  EXPECT_FAILS(buffer.Export(0), GPUSLICE_NOT_SUPPORTED, "without a handle type");
  EXPECT_FAILS(buffer.Commit(), GPUSLICE_NOT_SUPPORTED, "named");
  EXPECT_EQ(gpuslice_buffer_update_peers(buffer.get(), 3, nullptr, 0, 0), kInvalid);
}

TEST_F(ApiTest, RefusesNullPointers) {
  constexpr auto kInvalid = GPUSLICE_INVALID_ARGUMENT;
  PublicBuffer buffer = PublicBuffer::Create(0, 1);
  PublicPool pool(0);
  gpuslice_buffer* made = buffer.get();
  EXPECT_EQ(gpuslice_buffer_create(0, 1, nullptr, nullptr), kInvalid);
  EXPECT_EQ(gpuslice_buffer_import(0, 1, nullptr, 1, 0, &made), kInvalid);
  EXPECT_EQ(made, nullptr);
  EXPECT_EQ(gpuslice_named_create(nullptr, 0, 1, &made), kInvalid);
  EXPECT_EQ(gpuslice_named_open(nullptr, 0, &made), kInvalid);
  EXPECT_EQ(gpuslice_named_remove(nullptr), kInvalid);
  EXPECT_EQ(gpuslice_buffer_grow(nullptr, 1, 0), kInvalid);
  EXPECT_EQ(gpuslice_buffer_get_info(buffer.get(), nullptr), kInvalid);
  EXPECT_EQ(gpuslice_buffer_export(buffer.get(), 0, nullptr), kInvalid);
  EXPECT_EQ(gpuslice_buffer_get_access(buffer.get(), 0, nullptr), kInvalid);
  EXPECT_EQ(gpuslice_buffer_update_peers(buffer.get(), 0, nullptr, 1, 0), kInvalid);
  EXPECT_EQ(gpuslice_pool_create(0, nullptr, nullptr), kInvalid);
  EXPECT_EQ(gpuslice_pool_trim(nullptr, 0), kInvalid);
  EXPECT_EQ(gpuslice_pool_alloc(pool.get(), 1, nullptr, nullptr), kInvalid);
  EXPECT_EQ(gpuslice_pool_free(pool.get(), nullptr, nullptr), GPUSLICE_OK);
  EXPECT_EQ(gpuslice_buffer_close(nullptr), GPUSLICE_OK);
  gpuslice_pool_close(nullptr);
}

TEST_F(ApiTest, ServesACallerFromALaterRelease) {
  struct {
    gpuslice_buffer_options known;
    uint64_t later;
  } options{};
  gpuslice_buffer* buffer = nullptr;
  EXPECT_EQ(gpuslice_buffer_create(0, 1, &options.known, &buffer), GPUSLICE_INVALID_ARGUMENT);
  EXPECT_THAT(gpuslice_last_error(), HasSubstr("struct_size is 0"));
  options.known.struct_size = sizeof(options);
  options.later = 1;
  EXPECT_EQ(gpuslice_buffer_create(0, 1, &options.known, &buffer), GPUSLICE_NOT_SUPPORTED);
  options.later = 0;
  ASSERT_EQ(gpuslice_buffer_create(0, 1, &options.known, &buffer), GPUSLICE_OK);

  struct {
    gpuslice_buffer_info known;
    uint64_t later;
  } info{{sizeof(info)}, 1};
  EXPECT_EQ(gpuslice_buffer_get_info(buffer, &info.known), GPUSLICE_OK);
  EXPECT_EQ(info.known.size, 1);
  EXPECT_EQ(info.later, 0);
  EXPECT_EQ(gpuslice_buffer_close(buffer), GPUSLICE_OK);
}

// A member added later must not land in padding that today's callers leave uninitialised.
static_assert(std::has_unique_object_representations_v<gpuslice_buffer_options> &&
              std::has_unique_object_representations_v<gpuslice_pool_options> &&
              std::has_unique_object_representations_v<gpuslice_buffer_info> &&
              std::has_unique_object_representations_v<gpuslice_chunk>);

TEST_F(ApiTest, EachThreadHasItsOwnMessage) {
  EXPECT_NE(gpuslice_buffer_grow(nullptr, 1, 0), GPUSLICE_OK);
  std::jthread([] {
    EXPECT_STREQ(gpuslice_last_error(), "");
    EXPECT_NE(gpuslice_pool_trim(nullptr, 0), GPUSLICE_OK);
    EXPECT_STREQ(gpuslice_last_error(), "the pool is null");
  }).join();
  PublicBuffer::Create(0, 1);
  EXPECT_STREQ(gpuslice_last_error(), "the buffer is null");
}

}  // namespace
}  // namespace gpuslice::lib
