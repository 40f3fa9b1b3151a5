#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "base/layout.h"
#include "plugin/container/shim_store.h"
#include "plugin/deviceplugin/node.h"

// Stand-ins, for tests, for what the plugin talks to.
namespace gpuslice::plugin {

inline constexpr char kDomain[] = "gpuslice.io";
inline constexpr char kTarget[] = "gpuslice.io/target-memory";

MATCHER_P(FailsWith, text, "") {
  const absl::Status status = [&] {
    if constexpr (requires { arg.status(); }) {
      return arg.status();
    } else {
      return arg;
    }
  }();
  *result_listener << status.ToString();
  return status.ToString().find(text) != std::string::npos && !status.ok();
}

inline void MakeFile(const fs::path& path, const std::string& contents = "") {
  fs::create_directories(path.parent_path());
  std::ofstream(path) << contents;
}

inline void MakeInstallation(const fs::path& lib_dir, const std::string& version = "1") {
  MakeFile(lib_dir / "gpuslice/shim" / layout::kCuda, "shim " + version);
  MakeFile(lib_dir / "gpuslice/shim" / layout::kNvml, "twin " + version);
  MakeFile(lib_dir / "gpuslice" / kLdCacheHook, "hook " + version);
}

inline Tokens TokenRange(int first, int count) {
  Tokens tokens;
  for (int i = first; i < first + count; ++i) tokens.insert(absl::StrCat("gib-", i));
  return tokens;
}

// An agent with simulated GPUs, at first one. Nothing passes a slice that waits.
class FakeAgent : public Agent {
 public:
  FakeAgent(fs::path state_dir, Bytes capacity) : state_dir_(std::move(state_dir)) {
    status.set_simulated(true);
    AddGpu(capacity);
  }

  void AddGpu(Bytes capacity) {
    v1::Gpu& gpu = *status.add_gpus();
    gpu.set_uuid(absl::StrCat("GPU-", status.gpus_size() - 1));
    gpu.set_capacity_bytes(capacity);
    for (int i = 0; i + 1 < status.gpus_size(); ++i) {
      gpu.add_peers()->set_gpu_uuid(status.gpus(i).uuid());
      status.mutable_gpus(i)->add_peers()->set_gpu_uuid(gpu.uuid());
    }
  }

  absl::StatusOr<v1::Status> GetStatus() override {
    ++status_calls;
    if (down) return absl::UnavailableError("the agent is down");
    for (v1::Gpu& gpu : *status.mutable_gpus()) gpu.set_largest_free_bytes(Free(gpu.uuid()));
    return status;
  }

  absl::StatusOr<v1::Slice> CreateSlice(const v1::SliceSpec& spec) override {
    ++create_calls;
    if (!create_error.ok()) return create_error;
    for (const v1::Slice& other : status.slices()) {
      if (other.spec().id() == spec.id() && !other.ending()) return other;
      if (other.spec().id() == spec.id() || other.spec().name() == spec.name()) {
        return absl::AlreadyExistsError("taken");
      }
    }
    if (std::cmp_greater(spec.gpu_count(), status.gpus_size())) {
      return absl::OutOfRangeError(absl::StrCat("the node has ", status.gpus_size(), " GPU"));
    }
    std::vector<std::string> replaced;
    std::map<std::string, Bytes> inherited;
    for (const std::string& id : spec.replaces()) {
      if (FindSlice(status, id) == nullptr) continue;
      if (!At(id).pids().empty()) return absl::FailedPreconditionError("it has a process");
      replaced.push_back(id);
      inherited[At(id).shares(0).gpu_uuid()] += At(id).bytes();
    }
    std::vector<std::string> gpus;
    for (const v1::Gpu& gpu : status.gpus()) {
      const Bytes room = Free(gpu.uuid()) + inherited[gpu.uuid()];
      if (gpus.size() < spec.gpu_count() && room * spec.gpu_count() >= spec.bytes()) {
        gpus.push_back(gpu.uuid());
      }
    }
    if (spec.wait()) JoinLine(spec);
    if (gpus.size() < spec.gpu_count() || PlaceOf(spec.id()) > 0) {
      return absl::ResourceExhaustedError("no room");
    }
    LeaveLine(spec.id());
    for (const std::string& id : replaced) End(id);
    v1::Slice& slice = *status.add_slices();
    *slice.mutable_spec() = spec;
    slice.set_bytes(spec.bytes());
    for (const std::string& gpu : gpus) slice.add_shares()->set_gpu_uuid(gpu);
    MakeFile(state_dir_ / layout::kSlicesDir / spec.id() / layout::kSliceSocket);
    return slice;
  }

  absl::StatusOr<v1::Slice> ResizeSlice(const v1::ResizeSliceRequest& request) override {
    ++resize_calls;
    v1::Slice& slice = At(request.slice());
    if (request.has_bytes()) {
      if (request.bytes() - slice.bytes() > Free(slice.shares(0).gpu_uuid()))
        return absl::ResourceExhaustedError("no room");
      if (request.bytes() < slice.shares(0).used_bytes()) {
        return absl::FailedPreconditionError("in use");
      }
      slice.set_bytes(request.bytes());
      slice.set_resizes(slice.resizes() + 1);
    }
    if (request.has_max_bytes()) slice.mutable_spec()->set_max_bytes(request.max_bytes());
    if (request.has_compute()) *slice.mutable_spec()->mutable_compute() = request.compute();
    return slice;
  }

  absl::Status ReleaseSlice(const std::string& id) override {
    LeaveLine(id);
    if (FindSlice(status, id) == nullptr) return absl::OkStatus();
    At(id).set_ending(true);
    if (At(id).pids().empty()) End(id);
    return absl::OkStatus();
  }

  void WatchEvents(const std::stop_token&, const std::function<void(const v1::Event&)>&) override {
    ADD_FAILURE() << "only main watches events";
  }

  v1::Slice& At(const std::string& id) { return status.mutable_slices()->at(IndexOf(id)); }
  void End(const std::string& id) { status.mutable_slices()->DeleteSubrange(IndexOf(id), 1); }

  v1::Status status;
  bool down = false;
  absl::Status create_error;
  int status_calls = 0;
  int create_calls = 0;
  int resize_calls = 0;

 private:
  int IndexOf(const std::string& id) const {
    const auto found = std::ranges::find_if(
        status.slices(), [&](const v1::Slice& slice) { return slice.spec().id() == id; });
    return static_cast<int>(found - status.slices().begin());
  }

  int PlaceOf(const std::string& id) const {
    const auto found = std::ranges::find_if(
        status.waiting(), [&](const v1::WaitingSlice& slice) { return slice.spec().id() == id; });
    return static_cast<int>(found - status.waiting().begin());
  }

  void JoinLine(const v1::SliceSpec& spec) {
    if (PlaceOf(spec.id()) == status.waiting_size()) status.add_waiting();
    *status.mutable_waiting(std::min(PlaceOf(spec.id()), status.waiting_size() - 1))
         ->mutable_spec() = spec;
    std::stable_sort(status.mutable_waiting()->pointer_begin(),
                     status.mutable_waiting()->pointer_end(),
                     [](auto* a, auto* b) { return Outranks(a->spec(), b->spec()); });
  }

  void LeaveLine(const std::string& id) {
    const int place = PlaceOf(id);
    if (place < status.waiting_size()) status.mutable_waiting()->DeleteSubrange(place, 1);
  }

  Bytes Free(const std::string& uuid) const {
    Bytes free = std::ranges::find(status.gpus(), uuid, &v1::Gpu::uuid)->capacity_bytes();
    for (const v1::Slice& slice : status.slices()) {
      free -= std::ranges::count(slice.shares(), uuid, &v1::Share::gpu_uuid) * slice.bytes() /
              slice.shares_size();
    }
    return free;
  }

  fs::path state_dir_;
};

struct FakeKubelet : Kubelet {
  absl::StatusOr<std::vector<Grant>> Grants() override {
    if (!checkpoint_error.ok()) return checkpoint_error;
    return grants;
  }
  absl::StatusOr<std::vector<ListedPod>> ListPods() override { return listed; }

  std::vector<Grant> grants;
  std::vector<ListedPod> listed;
  absl::Status checkpoint_error;
};

struct FakePods : PodSource {
  std::optional<Pod> Find(const std::string& uid, absl::Duration /*patience*/) override {
    return pods.contains(uid) ? std::optional(pods[uid]) : std::nullopt;
  }
  std::optional<Pods> All() override { return pods; }

  Pods pods;
};

struct FakeEvents : EventSink {
  void Record(const Event& event) override {
    lines.insert(absl::StrCat(event.pod, " ", event.reason, ": ", event.message));
  }

  std::set<std::string> lines;
};

}  // namespace gpuslice::plugin
