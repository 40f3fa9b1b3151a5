// Move-only owners over the C API, for C++17 and later. gpuslice.h has the contracts; here a
// failure throws gpuslice::Error.
#ifndef GPUSLICE_GPUSLICE_HPP_
#define GPUSLICE_GPUSLICE_HPP_

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "gpuslice.h"

namespace gpuslice {

class Error : public std::runtime_error {
 public:
  Error(gpuslice_status status, const char* message)
      : std::runtime_error(message), status_(status) {}
  gpuslice_status status() const noexcept { return status_; }

 private:
  gpuslice_status status_;
};

namespace detail {

inline void Check(gpuslice_status status) {
  if (status != GPUSLICE_OK) throw Error(status, gpuslice_last_error());
}

struct Closer {
  void operator()(gpuslice_buffer* buffer) const noexcept { gpuslice_buffer_close(buffer); }
  void operator()(gpuslice_pool* pool) const noexcept { gpuslice_pool_close(pool); }
};

// What buffers and pools share: a handle, and a set of peers.
template <typename Handle, auto kUpdatePeers, auto kGetAccess>
class Owner {
 public:
  // Null once moved from.
  Handle* get() const noexcept { return handle_.get(); }

  void AddPeers(const std::vector<int>& devices, gpuslice_access access = GPUSLICE_ACCESS_DEFAULT) {
    Check(kUpdatePeers(get(), GPUSLICE_PEERS_ADD, devices.data(), devices.size(), access));
  }
  void RemovePeers(const std::vector<int>& devices) {
    Check(kUpdatePeers(get(), GPUSLICE_PEERS_REMOVE, devices.data(), devices.size(),
                       GPUSLICE_ACCESS_NONE));
  }
  void ReplacePeers(const std::vector<int>& devices,
                    gpuslice_access access = GPUSLICE_ACCESS_DEFAULT) {
    Check(kUpdatePeers(get(), GPUSLICE_PEERS_REPLACE, devices.data(), devices.size(), access));
  }
  gpuslice_access GetAccess(int device) const {
    gpuslice_access access = GPUSLICE_ACCESS_NONE;
    Check(kGetAccess(get(), device, &access));
    return access;
  }

 protected:
  template <typename Function, typename... Arguments>
  void Open(Function function, Arguments... arguments) {
    Handle* handle = nullptr;
    Check(function(arguments..., &handle));
    handle_.reset(handle);
  }
  Handle* Release() noexcept { return handle_.release(); }

 private:
  std::unique_ptr<Handle, Closer> handle_;
};

}  // namespace detail

class Buffer : public detail::Owner<gpuslice_buffer, gpuslice_buffer_update_peers,
                                    gpuslice_buffer_get_access> {
 public:
  Buffer() = default;

  // Fills in options.struct_size.
  static Buffer Create(int device, std::size_t size, gpuslice_buffer_options options = {}) {
    options.struct_size = sizeof(options);
    return Make(gpuslice_buffer_create, device, size, &options);
  }
  static Buffer Import(int device, std::size_t size, const std::vector<gpuslice_chunk>& chunks,
                       gpuslice_access access = GPUSLICE_ACCESS_READ_WRITE) {
    return Make(gpuslice_buffer_import, device, size, chunks.data(), chunks.size(), access);
  }
  static Buffer CreateNamed(const std::string& name, int device, std::size_t size) {
    return Make(gpuslice_named_create, name.c_str(), device, size);
  }
  static Buffer OpenNamed(const std::string& name, gpuslice_access access = GPUSLICE_ACCESS_READ) {
    return Make(gpuslice_named_open, name.c_str(), access);
  }
  static void RemoveNamed(const std::string& name) {
    detail::Check(gpuslice_named_remove(name.c_str()));
  }
  static Buffer AllocDevice(int device, std::size_t size) {
    return Make(gpuslice_alloc_device, device, size);
  }
  static Buffer AllocPinned(int device, std::size_t size) {
    return Make(gpuslice_alloc_pinned, device, size);
  }
  static Buffer AllocManaged(int device, std::size_t size,
                             gpuslice_location preferred = GPUSLICE_LOCATION_NONE,
                             int numa_node = 0) {
    return Make(gpuslice_alloc_managed, device, size, preferred, numa_node);
  }

  gpuslice_buffer_info info() const {
    gpuslice_buffer_info result = {};
    result.struct_size = sizeof(result);
    detail::Check(gpuslice_buffer_get_info(get(), &result));
    return result;
  }
  template <typename T = void>
  T* data() const {
    return static_cast<T*>(info().data);
  }
  std::size_t size() const { return info().size; }

  void Grow(std::size_t new_size, uint32_t flags = 0) {
    detail::Check(gpuslice_buffer_grow(get(), new_size, flags));
  }
  // The caller closes the chunk's fd.
  gpuslice_chunk Export(std::size_t index) const {
    gpuslice_chunk chunk = {};
    detail::Check(gpuslice_buffer_export(get(), index, &chunk));
    return chunk;
  }
  void Commit() { detail::Check(gpuslice_named_commit(get())); }
  // As the destructor, but reports a failed wait.
  void Close() { detail::Check(gpuslice_buffer_close(Release())); }

 private:
  template <typename Function, typename... Arguments>
  static Buffer Make(Function function, Arguments... arguments) {
    Buffer buffer;
    buffer.Open(function, arguments...);
    return buffer;
  }
};

class Pool
    : public detail::Owner<gpuslice_pool, gpuslice_pool_update_peers, gpuslice_pool_get_access> {
 public:
  struct Freer {
    void operator()(void* data) const noexcept { gpuslice_pool_free(pool, data, stream); }
    gpuslice_pool* pool;
    CUstream_st* stream;
  };
  // Freed on get_deleter().stream, at first the one that allocated it. The pool must outlive it.
  using Allocation = std::unique_ptr<void, Freer>;

  // Fills in options.struct_size.
  explicit Pool(int device, gpuslice_pool_options options = {}) {
    options.struct_size = sizeof(options);
    Open(gpuslice_pool_create, device, &options);
  }

  Allocation Alloc(std::size_t size, CUstream_st* stream = nullptr) {
    void* data = nullptr;
    detail::Check(gpuslice_pool_alloc(get(), size, stream, &data));
    return Allocation(data, Freer{get(), stream});
  }
  void Trim(std::size_t keep = 0) { detail::Check(gpuslice_pool_trim(get(), keep)); }
};

}  // namespace gpuslice

#endif  // GPUSLICE_GPUSLICE_HPP_
