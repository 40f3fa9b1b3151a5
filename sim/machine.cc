#include "sim/machine.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <system_error>

#include "base/futex.h"
#include "base/layout.h"
#include "sim/text.h"

namespace gpuslice::sim {

namespace fs = std::filesystem;

void ThrowErrno(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

UniqueFd OpenAt(int dir, const std::string& name, int flags) {
  UniqueFd fd(openat(dir, name.c_str(), flags | O_CLOEXEC, 0666));
  if (!fd.valid()) ThrowErrno("open " + name);
  return fd;
}

Machine::Lock::Lock(int machine_dir) : file_(OpenAt(machine_dir, kLockFile, O_RDWR)) {
  if (TEMP_FAILURE_RETRY(flock(file_.get(), LOCK_EX)) != 0) ThrowErrno("lock the machine");
}

// Closing isn't enough: a child that another thread forked may have a copy of the fd.
Machine::Lock::~Lock() { flock(file_.get(), LOCK_UN); }

std::unique_ptr<Machine> Machine::Open(const fs::path& dir) {
  UniqueFd machine(open((dir / layout::kSimMachineDir).c_str(), O_PATH | O_CLOEXEC));
  const UniqueFd file(openat(machine.get(), kStateFile, O_RDWR | O_CLOEXEC));
  struct stat status {};
  if (fstat(file.get(), &status) != 0 || status.st_size != sizeof(State)) return nullptr;
  void* state = mmap(nullptr, sizeof(State), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (state == MAP_FAILED) return nullptr;
  madvise(state, sizeof(State), MADV_RANDOM);  // Reading ahead would only fetch holes.
  std::unique_ptr<Machine> result(
      new Machine(dir / layout::kSimDevDir, std::move(machine), static_cast<State*>(state)));
  if (result->state().magic != kStateMagic) return nullptr;
  return result;
}

Machine::~Machine() { munmap(state_, sizeof(State)); }

std::string Machine::UuidText(int gpu) const {
  constexpr char kHex[] = "0123456789abcdef";
  const Uuid& uuid = state_->gpus[gpu].uuid;
  std::string text = "GPU";
  for (size_t i = 0; i < uuid.size(); ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += kHex[uuid[i] >> 4];
    text += kHex[uuid[i] & 15];
  }
  return text;
}

std::vector<int> Machine::VisibleGpus() const {
  std::vector<int> gpus;
  for (int gpu = 0; gpu < spec().gpus; ++gpu) {
    std::error_code error;
    if (fs::exists(dev_ / ("nvidia" + std::to_string(gpu)), error)) gpus.push_back(gpu);
  }
  return gpus;
}

std::optional<int> Machine::ImexChannel() const {
  std::optional<int> lowest;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(dev_ / layout::kImexDir, error)) {
    const std::string file = entry.path().filename();
    std::string_view name = file;
    if (!ConsumePrefix(name, "channel")) continue;
    const std::optional<int> channel = ParseNumber<int>(name);
    if (channel && (!lowest || *channel < *lowest)) lowest = channel;
  }
  return lowest;
}

std::atomic<uint64_t>& Machine::Calls(FunctionId function) {
  for (size_t i = function;; ++i) {
    CallCounter& counter = state_->counters[i % state_->counters.size()];
    FunctionId owner = counter.function.load(std::memory_order_relaxed);
    if (owner == 0 && counter.function.compare_exchange_strong(owner, function)) owner = function;
    if (owner == function) return counter.calls;
  }
}

int Machine::BeginCall(FunctionId function, bool wildcard) {
  Calls(function).fetch_add(1, std::memory_order_relaxed);
  if (!state_->faults_armed) return 0;

  const Lock lock(*this);
  int result = 0;
  bool armed = false;
  for (FaultRecord& fault : state_->faults) {
    const std::string_view program = fault.program.data();
    if (fault.times > 0 &&
        (fault.function == function || (fault.function == kAnyFunction && wildcard)) &&
        (fault.pid == 0 || fault.pid == getpid()) &&
        (program.empty() || program == program_invocation_short_name)) {
      if (fault.skip > 0) {
        --fault.skip;
      } else if (result == 0) {
        --fault.times;
        result = fault.result;
      }
    }
    armed |= fault.times > 0;
  }
  state_->faults_armed = armed;
  return result;
}

void Machine::RaiseXid(int gpu, int xid) {
  const Lock lock(*this);
  state_->xids[state_->xid_count % state_->xids.size()] = {gpu, xid};
  ++state_->xid_count;
  FutexWake(state_->xid_count);
}

void Machine::WaitForXid(uint32_t seen, std::chrono::nanoseconds timeout) const {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(timeout);
  const timespec relative{seconds.count(), (timeout - seconds).count()};
  FutexWait(state_->xid_count, seen, &relative);
}

fs::path LibraryDir() {
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(&LibraryDir), &info) == 0) return {};
  std::error_code error;
  return fs::absolute(info.dli_fname, error).parent_path();
}

}  // namespace gpuslice::sim
