#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "agent/card.h"
#include "agent/events.h"
#include "agent/hardware.h"
#include "agent/host.h"
#include "agent/ledger.h"
#include "agent/node_options.h"
#include "agent/slice.h"
#include "agent/slice_server.h"
#include "agent/watchdog.h"

namespace gpuslice {

// The node's GPUs and slices: what the API does, with the ledger kept in step. Thread-safe.
// Destroying it leaves the ledger, so that the next agent takes the slices over.
class Node {
 public:
  // Restores the ledger's slices, and takes the cards. The references must outlive it.
  static absl::StatusOr<std::unique_ptr<Node>> Open(NodeOptions options, const Hardware& hardware,
                                                    const Host& host, Events& events);
  ~Node();

  // These are documented in agent.proto.
  absl::StatusOr<v1::Slice> CreateSlice(const v1::SliceSpec& request);
  absl::StatusOr<v1::Slice> ResizeSlice(const v1::ResizeSliceRequest& request);
  absl::StatusOr<bool> ReleaseSlice(const std::string& id);
  v1::Status Status() const;

  // Call each of these several times a second, from a thread of its own.
  void Watch();  // One round of the watchdog.
  void Tidy();   // Ends the slices that are due, and takes their memory back.

  // If there is no slice, refuses any from now on and returns true.
  bool CloseIfEmpty();
  bool has_had_slices() const { return has_had_slices_; }

 private:
  struct Entry {
    v1::Ledger::Slice record;  // Its sizes are those at the start; `slice` has the present ones.
    std::vector<Card*> cards;
    std::shared_ptr<Group> group;
    std::atomic<bool> ending = false;
    std::unique_ptr<Slice> slice;
    std::unique_ptr<SliceServer> server;
  };
  using Entries = std::vector<std::shared_ptr<Entry>>;

  Node(NodeOptions options, const Hardware& hardware, const Host& host, Events& events,
       std::unique_ptr<Ledger> ledger);

  absl::Status Restore();
  Entries Snapshot() const;
  std::shared_ptr<Entry> Find(const std::string& id_or_name) const;
  fs::path DirectoryOf(const std::string& id) const;

  // node_create.cc
  absl::StatusOr<Entries> FindReplaced(const v1::SliceSpec& spec) const;
  // Does every step that can fail, of which writing the ledger is the last. `replaced` are closed.
  absl::StatusOr<std::shared_ptr<Entry>> Build(v1::Ledger::Slice record, const Entries& replaced)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);
  absl::StatusOr<std::vector<Card*>> Place(const v1::SliceSpec& spec, Estates estates) const;
  absl::Status ChooseChannel(const std::vector<Card*>& cards, v1::Ledger::Slice& record) const;
  std::shared_ptr<Entry> MakeEntry(const v1::Ledger::Slice& record,
                                   std::vector<std::unique_ptr<Share>> shares);
  void Add(const std::shared_ptr<Entry>& entry);

  absl::StatusOr<bool> Release(const std::shared_ptr<Entry>& entry)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);
  // Ends a closed slice, and leaves the ledger to the caller.
  void Remove(Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);
  static v1::Slice Describe(const Entry& entry, const SliceUsage& usage);

  const NodeOptions options_;
  const Hardware& hardware_;
  const Host& host_;
  Events& events_;
  const std::unique_ptr<Ledger> ledger_;
  std::vector<std::unique_ptr<Card>> cards_;  // In the order of the hardware's devices.
  Watchdog watchdog_;
  std::atomic<bool> has_had_slices_ = false;

  // Held while a slice is made or ended. Nothing that a program or a scrape does waits for it.
  absl::Mutex change_mutex_;
  bool closed_ ABSL_GUARDED_BY(change_mutex_) = false;

  mutable absl::Mutex mutex_ ABSL_ACQUIRED_AFTER(change_mutex_);
  std::map<std::string, std::shared_ptr<Entry>> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpuslice
