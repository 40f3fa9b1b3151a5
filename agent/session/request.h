#pragma once

#include <optional>
#include <vector>

#include "agent/slice/state.h"
#include "protocol/wire.h"

namespace gpuslice {

struct Reply {
  wire::Message message;
  std::vector<Lease> chunks;  // Send the fds of these, as far as they fit.
  UniqueFd other_fd;
  int usage_page = -1;        // An fd to send after that one. It lasts as long as the slice.
  bool frees_memory = false;  // The process counts on memory that was just given to the driver.
  bool needs_mps = false;     // `other_fd` is to be the pipe directory of the slice's MPS server.
};

// A request from a known process, about one of its slice's GPUs. The slice is locked.
struct Request {
  Account& account() const { return share.loans()[pid]; }
  Time now() const { return slice.context.host.Now(); }
  Group& group() const { return *slice.context.group; }
  Group::Owner owner() const { return slice.processes.OwnerOf(process); }

  // Returns the leases that the message names, or nullopt if one isn't held.
  std::optional<std::vector<Lease>> NamedLeases() const {
    std::vector<Lease> leases;
    for (const wire::Entry& entry : message.entries) {
      const auto at = process.leases.find(entry.id);
      if (at == process.leases.end()) return std::nullopt;
      leases.push_back(at->second.chunk);
    }
    return leases;
  }

  SliceState& slice;
  wire::Message& message;
  const wire::Head& head;
  pid_t pid;
  Process& process;
  Share& share;
  Reply& reply;
};

}  // namespace gpuslice
