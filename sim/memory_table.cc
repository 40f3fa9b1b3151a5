#include "sim/memory_table.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <span>

namespace gpuslice::sim {
namespace {

// A user has few inotify instances, so only a process that has swept this much takes one.
constexpr int64_t kProbesBeforeWatching = 4096;

// A file's length is its allocation's size plus its index, which lets an fd find its record.
static_assert(std::tuple_size_v<decltype(State::memory)> <= kPage);

// A byte of the file that some hold has locked, and 0 if possible.
std::optional<uint32_t> LockedByte(int dir, const std::string& name) {
  const UniqueFd fd(openat(dir, name.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid() && errno == ENOENT) return std::nullopt;
  for (const off_t length : {1, 0}) {  // 0 is the whole file.
    struct flock probe = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_len = length};
    if (!fd.valid() || fcntl(fd.get(), F_OFD_GETLK, &probe) != 0) ThrowErrno("probe memory");
    if (probe.l_type != F_UNLCK) return probe.l_start;
  }
  return std::nullopt;
}

}  // namespace

// Holds the lock, and makes up for a previous holder that died half way.
class MemoryTable::Transaction {
 public:
  explicit Transaction(MemoryTable& table) : lock_(table.machine_), state_(table.state_) {
    if (state_.memory_in_flux.exchange(true)) table.Repair();
  }
  ~Transaction() {
    if (std::uncaught_exceptions() == exceptions_) state_.memory_in_flux = false;
  }

 private:
  const Machine::Lock lock_;
  State& state_;
  const int exceptions_ = std::uncaught_exceptions();
};

MemoryTable::MemoryTable(Machine& machine)
    : machine_(machine), state_(machine.state()), dir_(OpenAt(machine.dir(), kMemoryDir, O_PATH)) {}

std::optional<Hold> MemoryTable::Create(const MemoryTraits& traits, Bytes size) {
  const Transaction transaction(*this);
  if (traits.gpu != kNoGpu && !HasRoom(traits.gpu, size)) return std::nullopt;
  if (state_.first_free == 0 && state_.memory_records == state_.memory.size()) {
    Sweep(std::nullopt);
    if (state_.first_free == 0) return std::nullopt;
  }
  const uint32_t index = state_.first_free != 0 ? state_.first_free - 1 : state_.memory_records;

  Unlink(index);  // After a power cut, the directory and the records may disagree.
  UniqueFd fd = OpenAt(dir_.get(), std::to_string(index), O_RDWR | O_CREAT | O_EXCL);
  if (fchmod(fd.get(), 0666) != 0 || ftruncate(fd.get(), size + index) != 0) {
    ThrowErrno("size a memory file");
  }

  MemoryRecord& record = state_.memory[index];
  record.size = size;
  record.traits = traits;
  record.heir = 0;
  std::atomic_signal_fence(std::memory_order_seq_cst);  // Repair trusts records with a serial.
  record.serial = ++state_.last_serial;
  if (state_.first_free != 0) {
    state_.first_free = record.next_free;
  } else {
    ++state_.memory_records;
  }
  if (traits.gpu != kNoGpu) state_.gpus[traits.gpu].used += size;
  return TakeHold(index, std::move(fd), std::nullopt);
}

bool MemoryTable::Resize(MemoryId id, Bytes size) {
  const Transaction transaction(*this);
  MemoryRecord& record = state_.memory[id.index];
  if (!Exists(id) || !HasRoom(record.traits.gpu, size - record.size)) return false;
  state_.gpus[record.traits.gpu].used += size - record.size;
  record.size = size;
  return true;
}

std::optional<Hold> MemoryTable::Reopen(MemoryId id, std::optional<uint32_t> importer) {
  const Transaction transaction(*this);
  if (!Exists(id) || RemoveIfEnded(id.index)) return std::nullopt;
  return TakeHold(id.index, OpenContents(id, O_RDWR), importer);
}

std::optional<MemoryId> MemoryTable::Identify(int fd) {
  struct stat given {};
  struct stat named {};
  if (fstat(fd, &given) != 0) return std::nullopt;
  const auto index = static_cast<uint32_t>(given.st_size % kPage);
  const Transaction transaction(*this);
  if (index >= state_.memory_records ||
      fstatat(dir_.get(), std::to_string(index).c_str(), &named, 0) != 0 ||
      named.st_dev != given.st_dev || named.st_ino != given.st_ino) {
    return std::nullopt;
  }
  return MemoryId{index, state_.memory[index].serial};
}

UniqueFd MemoryTable::OpenContents(MemoryId id, int flags) const {
  return OpenAt(dir_.get(), std::to_string(id.index), flags);
}

void MemoryTable::Collect(MemoryId id) {
  const Transaction transaction(*this);
  if (Exists(id)) RemoveIfEnded(id.index);
}

Bytes MemoryTable::FreeBytes(int gpu) {
  const Transaction transaction(*this);
  Reconcile(gpu);
  return state_.spec.memory - state_.gpus[gpu].used;
}

std::map<uint32_t, Bytes> MemoryTable::Inherited(int gpu) {
  const Transaction transaction(*this);
  Reconcile(gpu);
  std::map<uint32_t, Bytes> inherited;
  for (const MemoryRecord& record : std::span(state_.memory).first(state_.memory_records)) {
    if (record.serial != 0 && record.heir != 0 && record.traits.gpu == gpu) {
      inherited[record.heir - 1] += record.size;
    }
  }
  return inherited;
}

bool MemoryTable::IsHeld(int memory_dir, const std::string& name) {
  return LockedByte(memory_dir, name).has_value();
}

bool MemoryTable::HasRoom(int gpu, Bytes size) {
  const auto fits = [&] { return size <= state_.spec.memory - state_.gpus[gpu].used; };
  if (!fits()) Reconcile(gpu);
  return fits();
}

bool MemoryTable::Exists(MemoryId id) const {
  return id.index < state_.memory_records && id.serial != 0 &&
         state_.memory[id.index].serial == id.serial;
}

bool MemoryTable::RemoveIfEnded(uint32_t index) {
  if (index >= state_.memory_records || state_.memory[index].serial == 0) return true;
  MemoryRecord& record = state_.memory[index];
  if (const std::optional<uint32_t> byte = LockedByte(dir_.get(), std::to_string(index))) {
    record.heir = *byte;
    return false;
  }
  Unlink(index);
  record.serial = 0;
  record.next_free = std::exchange(state_.first_free, index + 1);
  if (record.traits.gpu != kNoGpu) state_.gpus[record.traits.gpu].used -= record.size;
  return true;
}

void MemoryTable::Unlink(uint32_t index) const {
  unlinkat(dir_.get(), std::to_string(index).c_str(), 0);
}

void MemoryTable::Sweep(std::optional<int> gpu) {
  for (uint32_t index = 0; index < state_.memory_records; ++index) {
    const MemoryRecord& record = state_.memory[index];
    if (record.serial == 0) continue;
    if (gpu && record.traits.gpu != *gpu && record.traits.gpu != kNoGpu) continue;
    RemoveIfEnded(index);
    ++probes_;
  }
}

void MemoryTable::Reconcile(int gpu) {
  // The watcher is put back only after success, since a failure would lose its events.
  std::optional<CloseWatcher> watcher = std::exchange(watcher_, std::nullopt);
  if (!watcher) {
    if (probes_ >= kProbesBeforeWatching) {
      probes_ = 0;
      watcher = CloseWatcher::Start(dir_.get());
    }
    Sweep(watcher ? std::nullopt : std::optional(gpu));
  } else if (const auto suspects = watcher->Suspects()) {
    for (const uint32_t index : *suspects) {
      if (RemoveIfEnded(index)) watcher->Forget(index);
    }
  } else {
    Sweep(std::nullopt);
  }
  watcher_ = std::move(watcher);
}

void MemoryTable::Repair() {
  for (GpuRecord& gpu : state_.gpus) gpu.used = 0;
  state_.first_free = 0;
  Unlink(state_.memory_records);  // Create makes the file before the record.
  for (uint32_t index = 0; index < state_.memory_records; ++index) {
    MemoryRecord& record = state_.memory[index];
    if (record.serial == 0) {
      Unlink(index);
      record.next_free = std::exchange(state_.first_free, index + 1);
    } else if (record.traits.gpu != kNoGpu) {
      state_.gpus[record.traits.gpu].used += record.size;
    }
  }
  Sweep(std::nullopt);
}

Hold MemoryTable::TakeHold(uint32_t index, UniqueFd fd, std::optional<uint32_t> importer) const {
  const off_t byte = importer ? *importer + 1 : 0;
  struct flock shared = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  if (fcntl(fd.get(), F_OFD_SETLK, &shared) != 0) ThrowErrno("lock a memory file");
  const MemoryRecord& record = state_.memory[index];
  return {{index, record.serial}, record.size, record.traits, std::move(fd)};
}

}  // namespace gpuslice::sim
