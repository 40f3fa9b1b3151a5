#include "cli/status_text.h"

#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

namespace gpuslice::cli {
namespace {

std::string TextOf(const std::string& fields) {
  v1::Status status;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
      R"(version: "1.2.3" driver_version: "580.1" )" + fields, &status));
  return StatusText(status);
}

TEST(StatusText, ShowsEverythingThatIsWrong) {
  EXPECT_EQ(TextOf(R"(
      keeper: true drain: DRAIN_WAITING ledger_error: "the disk is full"
      gpus { uuid: "GPU-a" name: "H100" minor: 3 total_bytes: 0x120000000 capacity_bytes: 0x100000000
             reserved_bytes: 0x80000000 used_bytes: 0x40000000 fault: "XID 79" }
      gpus { uuid: "GPU-b" capacity_bytes: 0x100000000 fault: "it is gone" }
      slices { spec { name: "trainer" compute { limit_percent: 30 } }
               gpu_seconds: 3725.9 wait_seconds: 2.5 bytes: 0x80000000 pids: 7 throttled: 5 kills: 1
               shares { gpu_uuid: "GPU-a" bytes: 0x80000000 used_bytes: 0x40000000
                        missing_bytes: 0x200000 } }
      waiting { spec { name: "first" bytes: 0xc0000000 gpu_count: 2 } seconds: 75.6 }
      waiting { spec { id: "unnamed-id" bytes: 0x40000000 } seconds: 2 })"),
            R"(gpuslice 1.2.3, driver 580.1, with a keeper
DRAINING: no slice is made, and the driver is unloaded when the last has ended.
LEDGER: the disk is full

GPU 3  H100  GPU-a
  [AAAAAAAAAAAAAAAAaaaaaaaaaaaaaaaa................................]
  2 GiB of 4 GiB reserved, 1 GiB in use, room for 0
  UNHEALTHY: XID 79

GPU-b
  UNHEALTHY: it is gone

   SLICE    GPU  SIZE   USED   PROCESSES  REFUSALS  RAN     WAITED  NOTES
A  trainer  3    2 GiB  1 GiB  1          0         1h2m5s  2s      compute limit 30%; throttled 5x; 1 killed for going over; 2 MiB missing

   WAITING     GPUS  SIZE   FOR
1  first       2     3 GiB  1m15s
2  unnamed-id  1     1 GiB  2s
)");
}

TEST(StatusText, AnIdleAgentIsBrief) {
  EXPECT_EQ(TextOf(""), "gpuslice 1.2.3, driver 580.1, no keeper\n\nNo slices.\n");
}

TEST(StatusText, ADrainedAgentNamesNoDriverOrKeeper) {
  v1::Status status;
  status.set_version("1.2.3");
  status.set_drain(v1::DRAIN_DONE);
  EXPECT_EQ(StatusText(status),
            "gpuslice 1.2.3\nDRAINED: the driver is unloaded until 'gpuslice undrain'.\n\n"
            "No slices.\n");
}

}  // namespace
}  // namespace gpuslice::cli
