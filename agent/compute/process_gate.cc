#include "agent/compute/process_gate.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>

#include "base/futex.h"

namespace gpuslice {
namespace {

using wire::ComputePage;

// About two of the driver's time slices. Work that ends sooner behind a closed gate is taken to
// have run for no more than a multiple of that time.
constexpr double kTimeToSettle = 0.004;
constexpr double kEarlyTrust = 4;
// A process that takes longer to answer may be stopped.
constexpr double kLongestAnswer = 0.005;
constexpr double kTimeToMeasure = 0.01;
constexpr double kLongestStride = 16;

// Writing would take the word's cache line from the process, or from the GPU that polls it.
void Update(ComputePage::Word& word, uint32_t value) {
  if (word.load(std::memory_order_relaxed) != value) word = value;
}

void KeepLeast(std::optional<double>& least, double value) {
  least = std::min(least.value_or(value), value);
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
  for (size_t i = 0; i < streams_.size(); ++i) streams_[i] = StreamWatch(page->streams[i].reached);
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

bool ProcessGate::IsAnswering(double elapsed) {
  const uint32_t before = std::exchange(answered_, page_->answered);
  silent_for_ = answered_ == before && answered_ != page_->asked ? silent_for_ + elapsed : 0;
  return silent_for_ < kLongestAnswer;
}

bool ProcessGate::Observe(double elapsed, std::span<const size_t> gpus, turns::Contender& slice) {
  turns::Activity& activity = slice.activity;
  if (running_) run_time_ += elapsed;
  // Before the streams are read, so that later work rings.
  Update(page_->listening, running_ ? 0 : 1);
  streams_.resize(std::min<size_t>(page_->streams_used, ComputePage::kStreams));
  const bool answering = IsAnswering(elapsed);
  turns::Gpus running;
  turns::Gpus as_usual;
  bool moved = false;
  for (size_t i = 0; i < streams_.size(); ++i) {
    StreamWatch& stream = streams_[i];
    const double lasted = stream.IsLasting() ? stream.unchanged_for() : 0;
    operations_ += stream.Observe(elapsed, slice.open, answering, page_->streams[i]);
    moved |= stream.moved();
    activity.at_gate |= stream.IsAtGate();
    activity.has_work |= stream.HasWork();
    if (stream.IsPending()) KeepLeast(activity.pending_for, stream.unchanged_for());
    if (const std::optional<double> age = stream.ended_after()) {
      KeepLeast(activity.ended_after, *age);
      activity.proved = std::max(activity.proved, lasted);
    }
    const size_t gpu = page_->streams[i].gpu;
    if (!stream.SeemsToRun() || gpu >= gpus.size()) continue;
    running.set(gpus[gpu]);
    if (stream.RunsAsUsual()) as_usual.set(gpus[gpu]);
    activity.oldest_run = std::max(activity.oldest_run, stream.unchanged_for());
  }
  for (const size_t gpu : gpus) {
    activity.running[gpu] += running[gpu] ? 1 : 0;
    activity.as_usual[gpu] += as_usual[gpu] ? 1 : 0;
  }
  running_ = running.any();
  if (run_time_ >= kTimeToMeasure)
    operation_time_ =
        std::exchange(run_time_, 0) / static_cast<double>(std::exchange(operations_, 0) + 1);
  return moved;
}

void ProcessGate::Learn(double length) {
  for (StreamWatch& stream : streams_) stream.Learn(length);
}

void ProcessGate::Set(bool open, double gap) {
  Update(page_->stride,
         static_cast<uint32_t>(std::clamp(gap / operation_time_, 1.0, kLongestStride)));
  Update(page_->closed, open ? 0 : 1);
  bool ask = false;
  for (StreamWatch& stream : streams_) ask |= stream.Ask(open);
  if (!ask) return;
  ++page_->asked;
  FutexWake(page_->asked, /*waiters=*/1);
}

void ProcessGate::Remove() {
  Update(page_->stride, 0);
  Update(page_->closed, 0);
  running_ = false;
}

void ObserveSlice(const ProcessGates& processes, double elapsed, std::span<const size_t> gpus,
                  turns::Contender& slice) {
  turns::Activity& activity = slice.activity;
  // Time behind a closed gate, with nothing running, is no sign of being stuck.
  const bool held = !slice.open && !activity.SeemsToRun();
  activity = {.gpus = activity.gpus, .unchanged_for = held ? 0 : activity.unchanged_for + elapsed};
  for (const auto& process : processes) {
    if (process->Observe(elapsed, gpus, slice)) activity.unchanged_for = 0;
  }
  // Behind a closed gate only a kernel's end moves a stream, but older work may have been waiting
  // for that kernel. Soon after the gate has closed, it may be one that had only just got through.
  const double age = activity.ended_after.value_or(0);
  const double length =
      slice.closed_for > kTimeToSettle ? age : std::min(age, kEarlyTrust * slice.closed_for);
  for (const auto& process : processes) process->Learn(length);
  activity.proved = std::max(activity.proved, length);
}

}  // namespace gpuslice
