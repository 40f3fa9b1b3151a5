#include "agent/compute/process_gate.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>

namespace gpuslice {
namespace {

using wire::ComputePage;
using wire::Phase;

// Work that no mark follows is taken to last this long.
constexpr double kUnmarkedWork = 0.001;
// A stream whose next mark doesn't come in this time is waiting for something else than the GPU.
constexpr double kLongestStart = 0.005;
constexpr double kTimeToMeasure = 0.01;
constexpr double kLongestStride = 16;

// Writing would take the word's cache line from the process, or from the GPU that polls it.
void Update(ComputePage::Word& word, uint32_t value) {
  if (word.load(std::memory_order_relaxed) != value) word = value;
}

}  // namespace

std::unique_ptr<ProcessGate> ProcessGate::Map(int fd) {
  // Touching any other file could block, or kill the agent.
  struct stat file {};
  struct statfs system {};
  const int seals = fcntl(fd, F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(fd, &file) != 0 ||
      file.st_size < off_t{sizeof(ComputePage)} || fstatfs(fd, &system) != 0 ||
      system.f_type != TMPFS_MAGIC) {
    return nullptr;
  }
  void* page = mmap(nullptr, sizeof(ComputePage), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (page == MAP_FAILED) return nullptr;
  return std::unique_ptr<ProcessGate>(new ProcessGate(static_cast<ComputePage*>(page)));
}

// What the process did under an earlier agent says nothing of how long its operations are.
ProcessGate::ProcessGate(ComputePage* page)
    : page_(page), streams_(std::min<size_t>(page->streams_used, ComputePage::kStreams)) {
  for (size_t i = 0; i < streams_.size(); ++i)
    streams_[i].queued = streams_[i].reached = page->streams[i].reached;
}

ProcessGate::~ProcessGate() {
  Remove();
  munmap(page_, sizeof(ComputePage));
}

turns::Gpus ProcessGate::GpusWithContexts(std::span<const size_t> gpus) const {
  turns::Gpus found;
  const turns::Gpus own = page_->gpus.load();
  for (size_t i = 0; i < gpus.size(); ++i) found[gpus[i]] = own[i];
  return found;
}

bool ProcessGate::Observe(double elapsed, std::span<const size_t> gpus, turns::Activity& activity) {
  if (running_) run_time_ += elapsed;
  // Before the streams are read, so that later work rings.
  Update(page_->listening, running_ ? 0 : 1);
  streams_.resize(std::min<size_t>(page_->streams_used, ComputePage::kStreams));
  turns::Gpus running;
  bool moved = false;
  for (size_t i = 0; i < streams_.size(); ++i) {
    Seen& seen = streams_[i];
    const uint32_t reached = page_->streams[i].reached;
    const uint32_t queued = page_->streams[i].queued;
    const bool started = seen.queued == seen.reached && queued != seen.queued;
    const bool changed = reached != seen.reached || started;
    operations_ += wire::OperationsBetween(seen.reached, reached);
    activity.finished |= seen.running && reached != seen.reached;
    seen = {queued, reached, changed ? 0 : seen.unchanged_for + elapsed};
    moved |= changed;

    const Phase phase = wire::PhaseOf(reached);
    const bool more = reached != queued;
    const size_t gpu = page_->streams[i].gpu;
    seen.running = phase == Phase::kRunning && (more || seen.unchanged_for < kUnmarkedWork) &&
                   gpu < gpus.size();
    if (seen.running) {
      running.set(gpus[gpu]);
      activity.longest_run = std::max(activity.longest_run, seen.unchanged_for);
    }
    if (more && phase == Phase::kIdle)
      activity.pending_for =
          std::min(activity.pending_for.value_or(seen.unchanged_for), seen.unchanged_for);
    activity.at_gate |= phase == Phase::kAtGate;
    activity.has_work |= phase == Phase::kAtGate || (more && seen.unchanged_for < kLongestStart);
  }
  for (const size_t gpu : gpus) activity.running[gpu] += running[gpu] ? 1 : 0;
  running_ = running.any();
  activity.has_work |= running_;
  if (run_time_ >= kTimeToMeasure)
    operation_time_ =
        std::exchange(run_time_, 0) / static_cast<double>(std::exchange(operations_, 0) + 1);
  return moved;
}

void ProcessGate::Set(bool open, double gap) {
  Update(page_->stride,
         static_cast<uint32_t>(std::clamp(gap / operation_time_, 1.0, kLongestStride)));
  Update(page_->closed, open ? 0 : 1);
}

void ProcessGate::Remove() {
  Update(page_->stride, 0);
  Update(page_->closed, 0);
  running_ = false;
}

}  // namespace gpuslice
