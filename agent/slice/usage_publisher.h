#pragma once

#include <bitset>

#include "agent/slice/process_table.h"

namespace gpuslice {

// Keeps a slice's wire::UsagePage up to date. Not thread-safe.
class UsagePublisher {
 public:
  UsagePublisher(const Budget& budget, ProcessTable& processes)
      : budget_(budget), processes_(processes) {}
  UsagePublisher(const UsagePublisher&) = delete;
  ~UsagePublisher();

  // Gives `process` a slot if it has none, and returns the page's fd. Returns -1 if it can't.
  int Join(Process& process);

  // Call it after the books have changed, and before a process learns of that.
  void Publish();

  // Whether a process is giving cached memory back. Its gauges and the books then disagree. That
  // takes milliseconds unless it has been stopped, so after 100 ms the answer is no.
  bool IsMidReturn(Time now);

 private:
  bool MakePage();

  const Budget& budget_;
  ProcessTable& processes_;
  UniqueFd file_;
  wire::UsagePage* page_ = nullptr;  // Tenants can write it, so nothing is read from it.
  std::bitset<wire::UsagePage::kSlots> taken_;
  std::optional<Time> returning_since_;
  bool return_is_stuck_ = false;  // Readers of the page would wait for it at every query.
};

}  // namespace gpuslice
