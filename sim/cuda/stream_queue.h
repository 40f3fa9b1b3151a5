#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace gpuslice::sim::cuda {

// Runs one stream's timed work in order, on a thread that lives while there is any. Thread-safe.
class StreamQueue : public std::enable_shared_from_this<StreamQueue> {
 public:
  // Blocks while the queue is full, as the driver does.
  void AwaitRoom() { AwaitAtMost(kCapacity); }
  void AwaitIdle() { AwaitAtMost(0); }
  void Push(std::function<void()> work);
  size_t size();
  // How much work there has ever been, and how much of it has ended.
  uint64_t pushed();
  uint64_t done();

  static constexpr size_t kCapacity = 1024;

 private:
  void AwaitAtMost(size_t count);
  void Run();

  std::mutex mutex_;
  std::condition_variable shorter_;
  std::deque<std::function<void()>> work_;  // The first is running.
  uint64_t done_ = 0;
};

}  // namespace gpuslice::sim::cuda
