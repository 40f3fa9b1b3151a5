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

  static constexpr size_t kCapacity = 1024;

 private:
  void AwaitAtMost(size_t count);
  void Run();

  std::mutex mutex_;
  std::condition_variable shorter_;
  std::deque<std::function<void()>> work_;  // The first is running.
};

}  // namespace gpuslice::sim::cuda
