#pragma once

#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/slice.h"
#include "common/files.h"

namespace gpuslice {

// Serves one slice's socket on a thread of its own, so a busy tenant slows only itself.
class SliceServer {
 public:
  static constexpr size_t kMaxConnections = 1024;

  // Listens in `directory`, which it makes. `slice` must outlive it.
  static absl::StatusOr<std::unique_ptr<SliceServer>> Start(Slice& slice,
                                                            const fs::path& directory);
  ~SliceServer();

 private:
  struct Connection {
    UniqueFd socket;
    Slice::Peer peer;
  };

  explicit SliceServer(Slice& slice) : slice_(slice) {}
  bool Watch(int fd);
  void Run();
  void Accept();
  // Returns false if the connection should be closed.
  bool Serve(Connection& connection);

  Slice& slice_;
  UniqueFd listener_;
  UniqueFd stop_;
  UniqueFd poller_;
  std::map<int, Connection> connections_;
  std::vector<char> buffer_;
  std::thread thread_;
};

}  // namespace gpuslice
