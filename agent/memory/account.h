#pragma once

#include <map>
#include <optional>

#include "agent/hardware/host.h"
#include "protocol/wire.h"

namespace gpuslice {

// What one process is charged on one GPU, apart from its leases.
struct Account {
  Bytes Charge() const {
    return loans.lent + loans.unlisted + loans.open + stranded_bytes + overhead;
  }
  // What it has added to the slice's overdraft without asking.
  Bytes Excess() const { return std::max<Bytes>(Charge() - accepted, 0); }
  // The part of that which only NVML shows.
  Bytes Unannounced() const { return std::min(Excess(), overhead); }
  // What it holds that the program has freed, and that counts as free.
  Bytes Unused() const { return unused + unused_loans; }
  // The most that it could give back if asked.
  Bytes Returnable() const { return cached + arriving + cached_loans + trimmable + closed; }

  // Returns the overhead that explains NVML's figure for the process; nullopt is "not listed".
  Bytes OverheadFor(std::optional<Bytes> measured) const;
  // Takes a new result of that. Returns whether it differs.
  bool SetOverhead(Bytes measured, Time now);
  // Takes the totals in a message of the process's.
  void Restate(const wire::Loans& stated, Time now);

  wire::Loans loans;  // As the process last stated them.
  Time opened_at;     // When `loans.open` last grew.
  // Chunks that it took from an earlier agent, and that no keeper had. They count as lent.
  std::map<uint64_t, Bytes> stranded;
  Bytes stranded_bytes = 0;
  // What only NVML knows the size of: contexts, modules, arrays, local memory.
  Bytes overhead = 0;
  // How far that has lately fallen. It does when NVML shows a free that has yet to be stated.
  Bytes dip = 0;
  Time dipped_at;
  Bytes restored = 0;  // Of such falls, what has been put back and not yet measured.
  // Its charge when the slice was last within its size, and what calls have announced since.
  Bytes accepted = 0;
  bool listed = false;
  bool ever_listed = false;
  bool shimless = false;   // It has GPU memory, and has never connected.
  bool suspended = false;  // It is checkpointed, and keeps its overhead for the restore.
  Bytes leased = 0;        // The size of the chunks that it holds, whoever took them.
  // As its gauges last showed them.
  Bytes unused = 0;
  Bytes cached = 0;
  Bytes arriving = 0;
  Bytes unused_loans = 0;
  Bytes cached_loans = 0;
  Bytes trimmable = 0;
  Bytes exported = 0;
  Bytes closed = 0;  // Of `exported`, what the agent has seen closed since.
};

}  // namespace gpuslice
