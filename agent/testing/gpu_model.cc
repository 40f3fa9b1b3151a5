#include "agent/testing/gpu_model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "agent/testing/test_page.h"

namespace gpuslice {
namespace {

using wire::Phase;

// These two follow from the bare figures under "Sharing compute" in docs/performance.md.
constexpr double kTimeSlice = 0.0021;
constexpr double kContextSwitch = 0.0002;
constexpr double kLookPeriod = 0.00021;
constexpr double kAnswerTime = 0.00005;
constexpr double kNoTime = 1e-9;

}  // namespace

// A queue is worked off in order. A mark holds it up until the kernel of that mark's own stream has
// ended, and a gate until it is open. Kernels that run together divide the time.
class GpuModel::Process {
 public:
  Process(const Program& program, Slice& slice) : queues_(program.queues), slice_(slice) {
    slice.gates.push_back(page_.MapGate());
    for (const Thread& thread : program.threads) {
      Launcher& launcher = launchers_.emplace_back(Launcher{thread});
      for (const Launch& launch : thread.round) launcher.streams.insert(launch.stream);
      streams_.resize(std::max(streams_.size(), *launcher.streams.rbegin() + 1));
    }
    page_->streams_used = streams_.size();
    QueueRounds();
  }

  Slice& slice() const { return slice_; }
  bool WantsGpu() const {
    return Kernels() > 0 || std::ranges::any_of(queues_, [&](const Queue& q) { return CanGo(q); });
  }

  void Answer() {
    if (page_->answered.exchange(page_->asked) == page_->asked) return;
    for (size_t i = 0; i < streams_.size(); ++i) {
      if (streams_[i].left <= kNoTime) page_->streams[i].ended = page_->streams[i].reached.load();
    }
  }

  // Runs until a kernel ends, or for `most`. Returns the time that has passed.
  double Run(double most) {
    WorkOffQueues();
    const auto kernels = static_cast<double>(Kernels());
    if (kernels == 0) return 0;
    for (const Stream& stream : streams_)
      most = stream.left > kNoTime ? std::min(most, stream.left * kernels) : most;
    for (Stream& stream : streams_) {
      if (stream.left <= kNoTime || stream.left == kUntilNextKernel) continue;
      stream.left -= most / kernels;
      slice_.done += most / kernels;
    }
    WorkOffQueues();
    return most;
  }

 private:
  struct Launcher {
    Thread thread;
    std::set<size_t> streams;
    size_t events = 0;  // That it still waits for.
  };
  struct Stream {
    uint32_t operations = 0;
    double left = 0;  // Of the kernel that runs.
  };
  // One with Phase::kRunning is behind a gate, and its kernel follows it.
  struct Mark {
    size_t stream;
    uint32_t value;
    double kernel;
    Launcher* launcher;
  };
  using Queue = std::deque<Mark>;

  size_t Kernels() const {
    return std::ranges::count_if(streams_, [](const Stream& each) { return each.left > kNoTime; });
  }

  bool CanGo(const Queue& queue) const {
    return !queue.empty() && streams_[queue.front().stream].left <= kNoTime &&
           (wire::PhaseOf(queue.front().value) != Phase::kRunning || page_->closed == 0);
  }

  void WorkOffQueues() {
    for (Queue& queue : queues_) {
      for (; CanGo(queue); queue.pop_front()) {
        const Mark& mark = queue.front();
        page_->streams[mark.stream].reached = mark.value;
        for (Stream& stream : streams_) {
          if (mark.kernel > 0 && stream.left == kUntilNextKernel) stream.left = 0;
        }
        streams_[mark.stream].left = mark.kernel;
        if (wire::PhaseOf(mark.value) == Phase::kIdle) --mark.launcher->events;
      }
    }
    QueueRounds();
  }

  void Push(Launcher& launcher, size_t stream, Phase phase, double kernel = 0) {
    const uint32_t value = wire::MarkOf(streams_[stream].operations, phase);
    queues_[stream % queues_.size()].push_back({stream, value, kernel, &launcher});
    page_->streams[stream].queued = value;
  }

  void QueueRounds() {
    for (Launcher& launcher : launchers_) {
      while (launcher.events <= (launcher.thread.rounds_queued - 1) * launcher.streams.size()) {
        for (const Launch& launch : launcher.thread.round) {
          Push(launcher, launch.stream, Phase::kAtGate);
          Push(launcher, launch.stream, Phase::kRunning, launch.length);
          ++streams_[launch.stream].operations;
        }
        for (const size_t stream : launcher.streams) Push(launcher, stream, Phase::kIdle);
        launcher.events += launcher.streams.size();
      }
    }
  }

  std::vector<Launcher> launchers_;
  std::vector<Queue> queues_;
  std::vector<Stream> streams_;
  Slice& slice_;
  const TestPage page_;
};

GpuModel::GpuModel(bool gated) : gated_(gated) {}
GpuModel::~GpuModel() = default;

GpuModel::Slice& GpuModel::Add(const turns::Settings& settings,
                               const std::vector<Program>& programs) {
  Slice& slice = slices_.emplace_back();
  slice.contender = {.settings = settings, .activity = {.gpus = 1}};
  for (const Program& program : programs)
    processes_.push_back(std::make_unique<Process>(program, slice));
  return slice;
}

void GpuModel::RunGpu(double seconds) {
  while (seconds > kNoTime) {
    if (switch_left_ > kNoTime) {
      const double time = std::min(switch_left_, seconds);
      switch_left_ -= time;
      processes_[current_]->slice().switching += time;
      seconds -= time;
    } else if (time_slice_left_ > kNoTime && processes_[current_]->WantsGpu()) {
      const double time = processes_[current_]->Run(std::min(time_slice_left_, seconds));
      time_slice_left_ -= time;
      seconds -= time;
    } else {
      if (std::ranges::none_of(processes_, &Process::WantsGpu)) return;
      const size_t last = current_;
      do {
        current_ = (current_ + 1) % processes_.size();
      } while (!processes_[current_]->WantsGpu());
      switch_left_ = current_ == last ? 0 : kContextSwitch;
      time_slice_left_ = kTimeSlice;
    }
  }
}

void GpuModel::Run(double seconds) {
  std::vector<turns::Contender*> contenders;
  contenders.reserve(slices_.size());
  for (Slice& slice : slices_) contenders.push_back(&slice.contender);
  for (auto looks = std::lround(seconds / kLookPeriod); looks > 0; --looks) {
    for (Slice& slice : slices_)
      ObserveSlice(slice.gates, kLookPeriod, std::array<size_t, 1>{}, slice.contender);
    turns::Decide(contenders);
    for (const Slice& slice : slices_) {
      for (const auto& gate : slice.gates) gate->Set(slice.contender.open || !gated_, /*gap=*/0);
    }
    RunGpu(kAnswerTime);
    for (const auto& process : processes_) process->Answer();
    RunGpu(kLookPeriod - kAnswerTime);
    turns::Account(contenders, kLookPeriod);
  }
}

}  // namespace gpuslice
