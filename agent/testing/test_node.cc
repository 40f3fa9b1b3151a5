#include "agent/testing/test_node.h"

#include <spdlog/spdlog.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <fstream>
#include <mutex>
#include <set>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/layout.h"
#include "common/daemon.h"
#include "protocol/export_watch.h"

namespace gpuslice {
namespace {

using wire::Op;
using wire::Result;

// The driver tables hold plain functions, so their state is global.
struct Listing {
  std::mutex mutex;
  std::map<nvmlDevice_t, ProcessMemory> figures;
  decltype(Nvml::nvmlDeviceGetComputeRunningProcesses_v3) simulated = nullptr;
} listing;

nvmlReturn_t ListFakeProcesses(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_t* infos) {
  unsigned none = 0;
  // The simulator still decides whether the call fails.
  if (const nvmlReturn_t result = listing.simulated(device, &none, nullptr)) return result;
  const std::lock_guard lock(listing.mutex);
  const ProcessMemory& figures = listing.figures[device];
  if (std::exchange(*count, figures.size()) < figures.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
  for (const auto& [pid, bytes] : figures) {
    *infos++ = {.pid = static_cast<unsigned>(pid), .usedGpuMemory = static_cast<uint64_t>(bytes)};
  }
  return NVML_SUCCESS;
}

fs::path InstallSimulator(const fs::path& dir, const std::string& spec) {
  const std::string error = sim::Install(dir, spec, InstalledLibraryDir(layout::kInstalledSim));
  if (!error.empty()) throw std::runtime_error(error);
  return dir;
}

std::atomic<pid_t> last_pid = 1000;

}  // namespace

FakeHost::FakeHost(const fs::path& proc) : Host(proc), root_(proc) {
  Write("sys/kernel/random/boot_id", "first-boot\n");
}

bool FakeHost::Kill(const ProcessId& process) const {
  const bool there = Identify(process.pid).value_or(ProcessId{}) == process;
  if (there) killed.push_back(process.pid);
  return there;
}

absl::StatusOr<std::string> FakeHost::Read(pid_t pid, const char* file) const {
  return unreadable ? absl::ResourceExhaustedError("too many open files") : Host::Read(pid, file);
}

absl::StatusOr<Credentials> FakeHost::PeerOf(int socket) const {
  sockaddr_un address{};
  socklen_t size = sizeof(address);
  getpeername(socket, reinterpret_cast<sockaddr*>(&address), &size);
  return Credentials{address.sun_path[0] == '\0' ? std::stoi(address.sun_path + 1) : kKeeperPid,
                     peers_user};
}

void FakeHost::Write(const fs::path& file, const std::string& contents) const {
  fs::create_directories((root_ / file).parent_path());
  std::ofstream(root_ / file) << contents;
}

void FakeHost::Start(pid_t pid, pid_t parent) {
  Write(absl::StrCat(pid, "/comm"), "python\n");
  Write(absl::StrCat(pid, "/cgroup"), "0::/\n");
  Write(absl::StrCat(pid, "/mountinfo"), "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n");
  Write(absl::StrCat(pid, "/status"), "Uid:\t4000\t4000\t4000\t4000\n");
  Write(absl::StrCat(pid, "/stat"),
        absl::StrCat(pid, " (a) b) S ", parent, " 0 0 0 0 0 0 0 0 0 0 0 0 0 20 0 1 0 ", ++starts_));
}

void FakeHost::End(pid_t pid) { fs::remove_all(root_ / absl::StrCat(pid)); }

void FakeHost::PutInPod(pid_t pid) const {
  Write(absl::StrCat(pid, "/cgroup"), "0::/kubepods/burstable/pod0a1b2c3d-1111/abcdef\n");
}

void FakeHost::MountSlice(pid_t pid, const std::string& id) const {
  PutInPod(pid);
  Write(absl::StrCat(pid, "/mountinfo"),
        absl::StrCat("1 0 0:1 / / rw - overlay overlay rw\n2 1 8:1 /var/lib/gpuslice/slices/", id,
                     " /run/gpuslice/slice ro - ext4 /dev/sda1 rw\n"));
}

TestMachine::TestMachine(const std::string& spec)
    : control(InstallSimulator(dir.path() / layout::kSimDir, spec)),
      hardware(Hardware::Open({.simulator_dir = dir.path() / layout::kSimDir}).value()),
      host(dir.path() / "proc") {
  listing.simulated =
      std::exchange(hardware->nvml.nvmlDeviceGetComputeRunningProcesses_v3, ListFakeProcesses);
}

TestMachine::~TestMachine() { listing.figures.clear(); }

FakeProcess::FakeProcess(TestMachine& machine, const fs::path& directory,
                         std::vector<const Device*> devices)
    : loans(wire::kMaxGpus),
      machine_(machine),
      directory_(directory),
      devices_(std::move(devices)),
      allocations_(devices_.size()),
      pid_(++last_pid),
      gauges_(memfd_create("gauges", MFD_CLOEXEC)) {
  machine_.host.Start(pid_);
  Connect();
}

void FakeProcess::Connect() {
  socket_.Reset(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  const timeval patience{.tv_sec = 60};
  setsockopt(socket(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
  auto use = [&](auto call, const std::string& path) {
    sockaddr_un address{.sun_family = AF_UNIX};
    path.copy(address.sun_path, sizeof(address.sun_path) - 1);
    if (call(socket(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0)
      throw std::runtime_error("cannot connect to " + directory_.string());
  };
  use(bind, '\0' + absl::StrCat(pid_, " ", RandomId(16)));
  use(connect, directory_ / layout::kSliceSocket);
}

void FakeProcess::Reconnect() {
  Connect();
  ASSERT_EQ(Hello(token_), Result::kOk);
  if (watch_.valid()) SendWatch();
  for (size_t gpu = 0; gpu < devices_.size(); ++gpu)
    EXPECT_EQ(Ask({.op = Op::kSettle, .gpu = static_cast<uint8_t>(gpu)}), Result::kOk);
  for (const auto& [id, fd] : mapped) {
    const Known& chunk = known_.at(id);
    const uint32_t flags = chunk.taken ? 0 : uint32_t{wire::kImported};
    EXPECT_EQ(Ask({.op = Op::kClaim, .gpu = chunk.gpu, .flags = flags}, "", {{id, chunk.size}}),
              Result::kOk);
  }
  EXPECT_EQ(Ask({.op = Op::kClaimed}), Result::kOk);
}

Result FakeProcess::Hello(uint64_t token) {
  token_ = token;
  const int gauges = gauges_.get();
  wire::Buffer buffer;
  wire::Send(socket(), {.head = {.op = Op::kHello, .token = token}}, {&gauges, 1});
  // An agent that refuses the connection may have reset it, with its answer still to be read.
  std::optional<wire::Message> received = wire::Receive(socket(), buffer);
  answer = received ? *std::move(received) : wire::Receive(socket(), buffer).value();
  if (!answer.fds.empty()) recalls_ = std::move(answer.fds[0]);
  return answer.head.result;
}

Result FakeProcess::Ask(wire::Head head, const std::string& text,
                        std::vector<wire::Entry> entries) {
  wire::Buffer buffer;
  if (head.loans == wire::Loans{} && head.gpu < loans.size()) head.loans = loans[head.gpu];
  wire::Send(socket(), {head, std::move(entries), text});
  answer = wire::Receive(socket(), buffer).value();
  for (size_t i = 0; i < answer.fds.size(); ++i) {
    const wire::Entry& chunk = answer.entries[i];
    const bool taken = head.op == Op::kTake || head.op == Op::kCreateNamed;
    if (!mapped.contains(chunk.id))
      known_[chunk.id] = {taken ? head.gpu : answer.head.gpu, chunk.bytes, taken};
    mapped[chunk.id] = std::move(answer.fds[i]);
  }
  return answer.head.result;
}

Result FakeProcess::Take(Bytes bytes, uint8_t gpu, uint32_t flags) {
  return Ask({.op = Op::kTake, .gpu = gpu, .flags = flags, .bytes = bytes});
}

Result FakeProcess::Return(const std::vector<wire::Entry>& chunks, uint8_t gpu) {
  for (const wire::Entry& chunk : chunks) mapped.erase(chunk.id);
  if (gpu < devices_.size()) UpdateNvml(gpu);
  return Ask({.op = Op::kReturn, .gpu = gpu}, "", chunks);
}

Result FakeProcess::Publish(const std::string& name, Bytes bytes, uint8_t gpu) {
  const Result made = Ask({.op = Op::kCreateNamed, .gpu = gpu, .token = 7, .bytes = bytes}, name);
  if (made != Result::kOk) return made;
  std::vector<wire::Entry> chunks = answer.entries;
  const Result committed = Ask({.op = Op::kCommitNamed, .token = 7}, name);
  answer.entries = std::move(chunks);
  return committed;
}

Result FakeProcess::Borrow(Bytes bytes, uint8_t gpu, uint32_t flags) {
  const Result result = Ask({.op = Op::kBorrow, .gpu = gpu, .flags = flags, .bytes = bytes});
  if (result == Result::kOk) loans[gpu].open += answer.head.bytes;
  return result;
}

uint32_t FakeProcess::Settle(uint8_t gpu) {
  loans[gpu].open = 0;
  EXPECT_EQ(Ask({.op = Op::kSettle, .gpu = gpu}), Result::kOk);
  return answer.head.flags;
}

Result FakeProcess::MakeContext(uint8_t gpu) {
  if (const Result result = Borrow(kContext, gpu); result != Result::kOk) return result;
  EXPECT_TRUE(Allocate(kContext, gpu)) << "the loan was not free";
  ++loans[gpu].contexts;
  Settle(gpu);
  return Result::kOk;
}

Result FakeProcess::Lend(Bytes bytes, uint8_t gpu) {
  if (const Result result = Borrow(bytes, gpu); result != Result::kOk) return result;
  EXPECT_TRUE(Allocate(bytes, gpu)) << "the loan was not free";
  loans[gpu].lent += bytes;
  Settle(gpu);
  return Result::kOk;
}

void FakeProcess::Repay(uint8_t gpu) {
  loans[gpu].lent -= allocations_[gpu].back().size;
  allocations_[gpu].pop_back();
  UpdateNvml(gpu);
  Settle(gpu);
}

bool FakeProcess::Allocate(Bytes bytes, uint8_t gpu) {
  absl::StatusOr<Chunk> memory = CarveChunk(*devices_[gpu], bytes);
  if (!memory.ok()) return false;
  allocations_[gpu].push_back(*std::move(memory));
  UpdateNvml(gpu);
  return true;
}

void FakeProcess::UpdateNvml(uint8_t gpu) {
  const std::lock_guard lock(listing.mutex);
  ProcessMemory& figures = listing.figures[devices_[gpu]->handle()];
  figures[pid_] = -8_MiB;
  for (const Chunk& chunk : allocations_[gpu]) figures[pid_] += chunk.size;
  for (const auto& [id, chunk] : known_) {
    if (chunk.stranded && chunk.gpu == gpu && mapped.contains(id)) figures[pid_] += chunk.size;
  }
  if (allocations_[gpu].empty()) figures.erase(pid_);
}

void FakeProcess::SendWatch() {
  const int watch = watch_.get();
  wire::Buffer buffer;
  wire::Send(socket(), {.head = {.op = Op::kWatch}}, {&watch, 1});
  EXPECT_EQ(wire::Receive(socket(), buffer).value().head.result, Result::kOk);
}

Chunk FakeProcess::Hide(uint8_t gpu) {
  Chunk memory = std::move(allocations_[gpu].back());
  allocations_[gpu].pop_back();
  UpdateNvml(gpu);
  return memory;
}

std::shared_ptr<void> FakeProcess::HandOver(uint8_t gpu) {
  // A chunk's own fd can't be polled on the simulator, so another one stands for it.
  auto shared =
      std::make_shared<std::pair<UniqueFd, Chunk>>(UniqueFd(eventfd(0, EFD_CLOEXEC)), Hide(gpu));
  const Bytes size = shared->second.size;
  if (!watch_.valid()) watch_.Reset(epoll_create1(EPOLL_CLOEXEC));
  EXPECT_TRUE(export_watch::Set(watch_.get(), shared->first.get(), {++exports_, gpu, size}));
  SendWatch();
  loans[gpu].lent -= size;
  loans[gpu].unlisted += size;
  Settle(gpu);
  return shared;
}

void FakeProcess::NoticeCloses() {
  if (!watch_.valid()) return;
  const std::vector<export_watch::Export> open = export_watch::Read(watch_.get()).value();
  for (size_t gpu = 0; gpu < devices_.size(); ++gpu) {
    loans[gpu].unlisted = export_watch::SizeOn(gpu, open);
    Settle(gpu);
  }
}

void FakeProcess::Strand() {
  for (auto& [id, chunk] : known_) chunk.stranded = true;
  for (size_t gpu = 0; gpu < devices_.size(); ++gpu) UpdateNvml(gpu);
}

void FakeProcess::Show(const wire::Gauges& gauges) {
  EXPECT_EQ(pwrite(gauges_.get(), &gauges, sizeof(gauges), 0), sizeof(gauges));
}

bool FakeProcess::Recalled() const {
  char bytes[4096];
  return recv(recalls_.get(), bytes, sizeof(bytes), MSG_DONTWAIT) > 0;
}

void FakeProcess::DieUnnoticed() {
  mapped.clear();
  answer = {};
  for (size_t gpu = 0; gpu < devices_.size(); ++gpu) {
    allocations_[gpu].clear();
    UpdateNvml(gpu);
  }
  machine_.host.End(pid_);
}

void FakeProcess::DieLeavingChild() {
  machine_.host.End(pid_);
  socket_.Reset();
}

void FakeProcess::Die() {
  DieUnnoticed();
  socket_.Reset();
}

void NodeTest::Boot(const std::string& spec) {
  spdlog::set_level(spdlog::level::off);
  processes_.clear();
  node_.reset();
  keeper_.reset();
  machine_.reset();
  machine_ = std::make_unique<TestMachine>(spec);
  options_.state_dir = machine_->dir.path();
  Restart();
}

absl::StatusOr<std::unique_ptr<Node>> NodeTest::Open() {
  node_.reset();
  return Node::Open(options_, *machine_->hardware, host(), events_);
}

void NodeTest::Restart() { node_ = Open().value(); }

void NodeTest::StartKeeper() {
  keeper_.reset();
  keeper_ = keeper::Store::Start(options_.state_dir).value();
}

v1::SliceSpec NodeTest::Spec(const std::string& name, Bytes bytes, const std::string& group,
                             int gpus) {
  v1::SliceSpec spec;
  spec.set_id(IdOf(name));
  spec.set_name(name);
  spec.set_bytes(bytes);
  spec.set_group(group);
  spec.set_gpu_count(gpus);
  return spec;
}

v1::Slice NodeTest::Create(const v1::SliceSpec& spec) { return node_->CreateSlice(spec).value(); }

void NodeTest::Release(const std::string& name) {
  EXPECT_TRUE(node_->ReleaseSlice(IdOf(name)).value()) << name << " has not ended";
}

absl::StatusOr<v1::Slice> NodeTest::Resize(const std::string& name, Bytes bytes) {
  v1::ResizeSliceRequest request;
  request.set_slice(name);
  request.set_bytes(bytes);
  return node_->ResizeSlice(request);
}

v1::Slice NodeTest::Describe(const std::string& name) const {
  const v1::Status status = node_->Status();
  for (const v1::Slice& slice : status.slices()) {
    if (slice.spec().id() == IdOf(name)) return slice;
  }
  return {};
}

std::vector<int> NodeTest::GpusOf(const std::string& name) const {
  const v1::Slice slice = Describe(name);
  std::vector<int> gpus;
  for (const v1::Share& share : slice.shares()) {
    for (const Device& device : machine_->hardware->devices) {
      if (device.info().uuid == share.gpu_uuid()) gpus.push_back(device.ordinal());
    }
  }
  return gpus;
}

FakeProcess& NodeTest::Spawn(const std::string& name) {
  std::vector<const Device*> devices;
  for (int gpu : GpusOf(name)) devices.push_back(&machine_->hardware->devices[gpu]);
  return processes_.emplace_back(*machine_, options_.state_dir / layout::kSlicesDir / IdOf(name),
                                 std::move(devices));
}

FakeProcess& NodeTest::Join(const std::string& name) {
  FakeProcess& process = Spawn(name);
  EXPECT_EQ(process.Hello(process.pid()), Result::kOk);
  return process;
}

void NodeTest::End(FakeProcess& process, const std::string& name) {
  process.Die();
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  while (true) {
    const v1::Slice slice = Describe(name);
    if (std::count(slice.pids().begin(), slice.pids().end(), process.pid()) == 0) return;
    ASSERT_LT(std::chrono::steady_clock::now(), deadline) << "the process was never forgotten";
    std::this_thread::yield();
  }
}

void NodeTest::RunFor(std::chrono::milliseconds time) {
  for (; time > 0ms; time -= 100ms) {
    host().Advance(100ms);
    node_->Watch();
    node_->Maintain();
    node_->CheckHealth();
  }
}

std::vector<std::string> NodeTest::EventsWith(const std::string& reason) const {
  std::vector<std::string> messages;
  for (int64_t cursor = 0; const auto event = events_.Next(cursor, absl::ZeroDuration());) {
    if (event->reason == reason) messages.push_back(event->message);
  }
  return messages;
}

fs::path NodeTest::LedgerPath() const { return options_.state_dir / layout::kLedger; }

std::string NodeTest::Books() {
  v1::Status status = node_->Status();
  for (v1::Slice& slice : *status.mutable_slices()) slice.clear_last_resize_error();
  status.clear_ledger_error();
  std::string books = status.DebugString();
  for (int gpu = 0; gpu < status.gpus_size(); ++gpu) {
    absl::StrAppend(&books, "free: ", DriverFree(gpu), "\n");
  }
  std::set<std::string> directories;
  for (const auto& entry : fs::directory_iterator(options_.state_dir / layout::kSlicesDir)) {
    directories.insert(entry.path().filename());
  }
  return absl::StrCat(books, SavedLedger(), absl::StrJoin(directories, "\n"));
}

std::string NodeTest::SavedLedger() const {
  v1::Ledger ledger = DecodeLedger(ReadFile(LedgerPath()).value()).value();
  ledger.clear_edition();
  for (v1::Ledger::Slice& slice : *ledger.mutable_slices()) slice.clear_keys();
  return ledger.DebugString();
}

std::shared_ptr<void> NodeTest::BreakLedger() {
  // Not even root can replace a directory by a file.
  const fs::path aside = options_.state_dir / "aside";
  fs::rename(LedgerPath(), aside);
  fs::create_directory(LedgerPath());
  return {nullptr, [aside, path = LedgerPath()](void*) {
            fs::remove(path);
            fs::rename(aside, path);
          }};
}

}  // namespace gpuslice
