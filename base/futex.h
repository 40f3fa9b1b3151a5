#pragma once

// Waits on a word of shared memory. std::atomic's own wait works only within one process.

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>

namespace gpuslice {

// Returns at once unless the word is `seen`. It may also return for no reason.
inline void FutexWait(const std::atomic<uint32_t>& word, uint32_t seen,
                      const timespec* timeout = nullptr) {
  syscall(SYS_futex, &word, FUTEX_WAIT, seen, timeout, nullptr, 0);
}

inline void FutexWake(const std::atomic<uint32_t>& word, int waiters = INT_MAX) {
  syscall(SYS_futex, &word, FUTEX_WAKE, waiters, nullptr, nullptr, 0);
}

}  // namespace gpuslice
