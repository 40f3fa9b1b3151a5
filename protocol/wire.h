#pragma once

// The protocol between a process and the agent, over its slice's SOCK_SEQPACKET socket.
//
// A message is a Head, `entry_count` Entries and `text_size` bytes, in the machine's byte order,
// with any fds attached. The process asks and the agent answers, one message each, at once: where a
// request may succeed later the answer is kRetry. A process states totals, never differences, so
// after a lost connection it says kHello, declares what it holds, and repeats its request.
// A pod keeps its shim while the agent is upgraded, so no number or layout here ever changes.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/unique_fd.h"
#include "protocol/packet.h"

namespace gpuslice::wire {

inline constexpr uint8_t kVersion = 1;
inline constexpr size_t kMaxEntries = 4096;
inline constexpr size_t kMaxText = 1024;
inline constexpr size_t kMaxGpus = 16;
inline constexpr int64_t kMaxContexts = 1 << 16;

// Each comment gives the request's fields, then the answer's. "Chunks" are entries of id and size,
// with the fds of the first kMaxFds.
enum class Op : uint8_t {
  // token: random, the same for the life of the process; fd: a memfd with Gauges; flags:
  // kUsagePage.
  // -> text: the GPUs' UUIDs, each followed by a comma; flags: kArena; fd: a socket on which
  //    Orders arrive. With kUsagePage, perhaps a second fd: the UsagePage; used: the process's slot
  //    in it. `gpu` is an index into those UUIDs.
  kHello = 1,
  // Needs no kHello. gpu -> text: its UUID; bytes: its size; used; with kProcesses, entries of
  // pid, as the process itself knows it, and use, or with kHostPids the agent's pid for it.
  // kNotFound past the last GPU.
  kQuery = 2,
  // gpu, bytes; used: how many spare chunks of that size are welcome
  // -> chunks of at least that size, unless there are kMaxEntries; and then the spare ones.
  kTake = 3,
  kFetch = 4,   // entries: held chunks -> the same, as chunks.
  kReturn = 5,  // entries: chunks that the process no longer maps.
  // gpu, entries: chunks from an earlier connection; flags: kImported if they weren't taken.
  kClaim = 6,
  // gpu, loans, bytes; flags: kUpTo -> bytes: what was added to the open loans.
  kBorrow = 7,
  // gpu, loans; flags: kAnnounced, kSuspended -> flags: kOverLimit, kRecalling, kContended,
  // kUnsettled.
  kSettle = 8,
  kExport = 9,        // gpu, token, entries: held chunks, which the pod's processes may now import.
  kUnexport = 10,     // token
  kImport = 11,       // token -> gpu, chunks.
  kCreateNamed = 12,  // text: the name; gpu, bytes; token: random, for commit -> chunks.
  kOpenNamed = 13,    // text -> gpu, bytes, chunks.
  kCommitNamed = 14,  // text, token
  kRemoveNamed = 15,  // text; token: if not 0, only the uncommitted buffer with this token.
  kClaimed = 16,      // The process has claimed all its chunks, so any others are not its own.
  // fd: the process's export watch. With no fd, it shares memory in a way that can't be watched.
  kWatch = 17,
  // token: the pid of another of the slice's processes, as that one knows it; bytes: an Order for
  // it, or 0 for none -> used, bytes: its Gauges::orders and order_result from before.
  kOrder = 18,
  // fds: a sealed memfd with a ComputePage, and an eventfd; flags: kStarting
  // -> with kStarting, perhaps an fd: the pipe directory of the MPS server to use.
  kCompute = 19,
};

// One byte each. A shim takes any that it doesn't know for kRecall.
enum class Order : uint8_t {
  kRecall = 0,     // Give back what is cached, as far as UsagePage::Gpu::shortfall.
  kOverLimit = 1,  // Give back all of it, and take no more until the slice is within its size.
  kSuspend = 2,    // Get ready for a checkpoint.
  kResume = 3,
};

enum class Result : uint8_t {
  kOk = 0,
  kRetry = 1,  // Memory is on its way back.
  kOutOfMemory = 2,
  kInvalid = 3,
  kNotFound = 4,
  kExists = 5,
  kNotCommitted = 6,
  kTooMany = 7,
  kWrongGpu = 8,
  kUnsupported = 9,  // An op or version that this agent doesn't know.
  // The slice makes too many requests, or a query has met cached memory on its way back. Nothing
  // was done; repeat it shortly.
  kBusy = 10,
  kDenied = 11,  // The process is not the slice's. The connection ends.
};

enum Flags : uint32_t {
  kArena = 1,  // Serve cuMemAlloc from chunks.
  kProcesses = 2,
  kUpTo = 4,        // The cost is a guess: less will do.
  kOverLimit = 8,   // The slice is past its size, so the last call should be undone.
  kContended = 16,  // Something outside the slice took lent memory, so a larger loan won't help.
  kLastTry = 32,    // On any request: don't answer kRetry.
  kTrial = 64,      // On any request: the process can still free a cache, so don't count a refusal.
  kImported = 128,
  kAnnounced = 256,  // A call has taken memory that it can't give back.
  kSuspended = 512,  // The process is checkpointed, and will need what the driver has freed.
  // The agent has just started, and a call under an earlier one's loan may have taken lent memory.
  kUnsettled = 1024,
  kUsagePage = 2048,  // The process will keep a slot of the UsagePage up to date.
  kHostPids = 4096,
  kStarting = 8192,  // The process has yet to call cuInit.
  // The slice is past its size until cached memory is back, and the program could reuse that first.
  kRecalling = 16384,
};

// What the driver has allocated for a process on one GPU, as far as the process knows.
struct Loans {
  Bytes lent = 0;      // Allocations of known size, which NVML shows.
  Bytes unlisted = 0;  // Those that it doesn't: managed memory, and memory held only by an fd.
  Bytes open = 0;      // Freed by the agent for calls that are under way.
  int64_t contexts = 0;
  bool operator==(const Loans&) const = default;
};

struct Head {
  uint8_t version = kVersion;
  Op op{};
  Result result = Result::kOk;
  uint8_t gpu = 0;
  uint32_t flags = 0;
  uint32_t entry_count = 0;
  uint32_t text_size = 0;
  uint64_t token = 0;
  Bytes bytes = 0;
  Bytes used = 0;
  Loans loans;
};
static_assert(sizeof(Head) == 72);

struct Entry {
  uint64_t id = 0;
  Bytes bytes = 0;
  bool operator==(const Entry&) const = default;
};

// Written by the process as it allocates, and read by the agent when it likes, so that the figures
// are current without a message.
struct Gauges {
  struct {
    Bytes unused;  // In the process's chunks, and in no allocation.
    Bytes cached;  // The most of that which it could return if asked.
  } gpus[kMaxGpus];
  struct {
    Bytes trimmable;  // Lent to pools that aren't using it.
    Bytes exported;   // What the export watch showed when the process last read it.
  } loans[kMaxGpus];
  int64_t orders;        // How often it has carried out kSuspend or kResume.
  int64_t order_result;  // The last one's CUresult.
  struct {
    Bytes cached;  // Lent memory that the program has freed, and that it could return if asked.
    Bytes pooled;  // What its pools would have given back to the driver on a bare GPU.
  } freed[kMaxGpus];
  int64_t recalls;           // How often it has carried out kRecall or kOverLimit.
  Bytes arriving[kMaxGpus];  // Spare chunks that it has asked for, and `cached` doesn't show yet.
};

// One for each slice, shared by the agent and the slice's processes, so that these can tell the
// slice's size and use without a message. The agent only writes it.
struct UsagePage {
  static constexpr size_t kSlots = 1024;

  struct Gpu {
    Bytes size;
    Bytes used;       // Including what the slots show as unused.
    Bytes room;       // What a request could have without a recall or growth.
    Bytes shortfall;  // What the last request that was put off still lacks.
  };
  // Written by one process: its Gauges' `unused`, `freed.cached` and `freed.pooled`.
  struct Slot {
    Bytes unused[kMaxGpus][3];
    // How often it has begun and ended giving memory back. In between, that memory may have left
    // `used` and still be in `unused`.
    int64_t returns_begun;
    int64_t returns_ended;
  };

  Gpu gpus[kMaxGpus];
  int64_t complete;    // If 0, some process has no slot or is ending, and only kQuery knows.
  int64_t slots_used;  // Those after this many are all zeros.
  Slot slots[kSlots];
};

inline constexpr size_t kMaxMessage = sizeof(Head) + kMaxEntries * sizeof(Entry) + kMaxText;

struct Message {
  Head head;
  std::vector<Entry> entries;
  std::string text;
  std::vector<UniqueFd> fds;  // Those received.
};

// Returns the message's bytes, with the head's counts filled in.
std::string Encode(const Message& message);

// Returns nullopt unless `bytes` is one whole message with every size from 0 to kMaxBytes. Of
// another version's message only that version is decoded.
std::optional<Message> Decode(std::span<const char> bytes);

// Returns false if the message wasn't sent. Never raises SIGPIPE.
bool Send(int socket, const Message& message, std::span<const int> fds = {});

// Scratch space for Receive. It isn't cleared, so only what messages reach becomes resident.
class Buffer {
 public:
  std::span<char> span() { return {bytes_.get(), kSize}; }

 private:
  static constexpr size_t kSize = kMaxMessage + 1;  // Decode refuses a message that is cut to this.
  std::unique_ptr<char[]> bytes_{new char[kSize]};
};

// Returns nullopt at the end of the connection or for a malformed message. Fds are missing from
// the message if the process had no room for them.
std::optional<Message> Receive(int socket, Buffer& buffer, size_t most_fds = kMaxFds);

// These take paths of any length. They return an invalid fd and set errno on failure.
UniqueFd Connect(const std::string& directory);
UniqueFd Listen(const std::string& directory);

}  // namespace gpuslice::wire
