#include "client/lib/named_buffer.h"

#include "client/lib/arguments.h"
#include "client/lib/mapped_buffer.h"

namespace gpuslice::lib {
namespace {

Status Explain(NamedResult result, const std::string& action, const std::string& name) {
  const auto because = [&](gpuslice_status code, const char* cause) {
    return Failure(code, "can't ", action, " named buffer \"", name, "\": ", cause);
  };
  switch (result) {
    case NamedResult::kOk:
      return {};
    case NamedResult::kInvalid:
      return because(GPUSLICE_INVALID_ARGUMENT, "the agent refused the request as invalid");
    case NamedResult::kNotFound:
      return because(GPUSLICE_NOT_FOUND, "the pod has no buffer of that name");
    case NamedResult::kExists:
      return because(GPUSLICE_ALREADY_EXISTS, "the pod already has a buffer of that name");
    case NamedResult::kNotCommitted:
      return because(GPUSLICE_NOT_COMMITTED, "its writer has not committed it");
    case NamedResult::kOutOfMemory:
      return because(GPUSLICE_OUT_OF_MEMORY, "the slice doesn't have that much memory free");
    case NamedResult::kTooMany:
      return because(GPUSLICE_TOO_MANY, "the pod has as many named buffers as it may");
    case NamedResult::kWrongGpu:
      return because(GPUSLICE_INVALID_DEVICE,
                     "its GPU is outside this slice or hidden from this process");
    default:
      return because(GPUSLICE_FAILED, "the driver failed, or the slice has ended");
  }
}

Status CheckRequest(const Runtime& runtime, const std::string& name) {
  if (name.empty() || name.size() > kMaxBufferName) {
    return Invalid("a buffer's name has 1 to ", kMaxBufferName, " bytes, not ", name.size());
  }
  if (runtime.named != nullptr) return {};
  return Failure(GPUSLICE_NO_SLICE,
                 "named buffers need a slice: request one in the pod's resources, or start the "
                 "program with `gpuslice run`");
}

// Owns a view, which the shim has mapped.
class NamedBuffer final : public MappedBuffer {
 public:
  NamedBuffer(const Runtime& runtime, std::string name, const NamedView& view,
              CUmemAccess_flags access, bool committed)
      : MappedBuffer(runtime,
                     AccessSet(runtime, {view.device, OnDevice(view.device), access, access})),
        name_(std::move(name)),
        view_(view),
        committed_(committed) {}
  ~NamedBuffer() override { runtime_.named->close(view_.address); }

  gpuslice_buffer_info Info() const override {
    return Describe(view_.address, view_.size, view_.mapped_size);
  }

  Status Commit() override {
    if (committed_) return Invalid("named buffer \"", name_, "\" is already committed");
    GPUSLICE_TRY(Wait());
    GPUSLICE_TRY(Explain(runtime_.named->commit(view_.address), "commit", name_));
    committed_ = true;
    return {};
  }

 private:
  const std::string name_;
  const NamedView view_;
  bool committed_;
};

}  // namespace

Status CreateNamed(const Runtime& runtime, const std::string& name, CUdevice device, size_t size,
                   std::unique_ptr<Buffer>& buffer) {
  GPUSLICE_TRY(CheckRequest(runtime, name));
  GPUSLICE_TRY(runtime.CheckDevice(device));
  GPUSLICE_TRY(CheckSize(size, "the size"));
  NamedView view{};
  GPUSLICE_TRY(Explain(runtime.named->create(name.c_str(), device, size, &view),
                       Concat("create ", size, " bytes on GPU ", device, " as"), name));
  buffer = std::make_unique<NamedBuffer>(runtime, name, view, CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
                                         /*committed=*/false);
  return {};
}

Status OpenNamed(const Runtime& runtime, const std::string& name, gpuslice_access access,
                 std::unique_ptr<Buffer>& buffer) {
  GPUSLICE_TRY(CheckRequest(runtime, name));
  CUmemAccess_flags flags{};
  GPUSLICE_TRY(ToFlags(access, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, flags));
  if (access == GPUSLICE_ACCESS_NONE) return Invalid("opening needs read or read-write access");
  const bool writable = flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  NamedView view{};
  GPUSLICE_TRY(Explain(runtime.named->open(name.c_str(), writable, &view), "open", name));
  buffer = std::make_unique<NamedBuffer>(runtime, name, view, flags, /*committed=*/true);
  return {};
}

Status RemoveNamed(const Runtime& runtime, const std::string& name) {
  GPUSLICE_TRY(CheckRequest(runtime, name));
  return Explain(runtime.named->remove(name.c_str()), "remove", name);
}

}  // namespace gpuslice::lib
