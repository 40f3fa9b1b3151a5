#pragma once

#include <sys/socket.h>

#include <memory>
#include <optional>
#include <thread>
#include <unordered_map>

#include "agent/memory/share.h"
#include "protocol/wire.h"

namespace gpuslice {

// One process of a slice. What it is charged is in the LoanBook of each share.
struct Process {
  struct HeldChunk {
    Lease chunk;
    Share* share = nullptr;  // This slice's on the chunk's GPU.
    bool declared = false;   // The process has shown on this connection that it knows of it.
    Kept kept;
  };

  bool has_shim() const { return token != 0; }
  bool connected() const { return session != 0; }

  // Returns nullopt if they can't be read. An older shim's are shorter, and the rest reads as
  // zeros.
  std::optional<wire::Gauges> ReadGauges() const {
    wire::Gauges values{};
    if (gauges.valid() && pread(gauges.get(), &values, sizeof(values), 0) < 0) return std::nullopt;
    return values;
  }

  void NoteRecallAnswered() {
    recalled_at.reset();
    waker = {};
  }

  bool Send(wire::Order order) const {
    return orders.valid() &&
           send(orders.get(), &order, sizeof(order), MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
  }

  ProcessId id;
  uint64_t token = 0;      // The shim's name for the process.
  uint64_t session = 0;    // The number of its present connection.
  Time since;              // When it last lost its connection, or was found without the shim.
  bool recovered = false;  // It was an earlier agent's, and has yet to connect to this one.
  bool reported = false;   // For having no shim.
  bool killed = false;
  std::optional<Time> unknown_since;  // It has ended, and NVML doesn't say if its memory has too.
  UniqueFd gauges;
  UniqueFd orders;
  std::shared_ptr<void> takes_turns;  // See ComputeScheduler::Seat::Join.
  std::shared_ptr<Exports> exports;
  std::optional<size_t> slot;       // In the slice's wire::UsagePage.
  std::optional<Time> recalled_at;  // Of the recall that it has yet to answer.
  int64_t recalls_answered = 0;     // As its gauges last showed it.
  std::jthread waker;               // See Host::RunThreadOfStopped.
  Time woken_at;
  Kept kept;
  std::unordered_map<uint64_t, HeldChunk> leases;
};

}  // namespace gpuslice
