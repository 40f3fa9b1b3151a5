#pragma once

// Reads and writes one word of memory that another process shares.

#include <atomic>
#include <cstdint>

namespace gpuslice::wire {

inline void StoreWord(int64_t& word, int64_t value) {
  std::atomic_ref(word).store(value, std::memory_order_release);
}

inline int64_t LoadWord(int64_t& word) {
  return std::atomic_ref(word).load(std::memory_order_acquire);
}

}  // namespace gpuslice::wire
