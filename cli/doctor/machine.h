#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/files.h"

namespace gpuslice::cli {

struct Process {
  // Returns the value of "`flag` VALUE" or "`flag`=VALUE".
  std::optional<std::string> Flag(const std::string& flag) const;

  fs::path dir;  // Its directory in /proc.
  std::vector<std::string> words;
};

// The node that the doctor examines, as this process sees it.
class Machine {
 public:
  // The chart's pod shares the node's processes, and sees only some of its files under `root`.
  Machine(fs::path root, bool in_pod) : root_(std::move(root)), in_pod_(in_pod) {}

  bool in_pod() const { return in_pod_; }

  // Returns where this process finds the node's `path`.
  fs::path File(const fs::path& path) const { return root_ / path.relative_path(); }

  // Returns where it finds a path that the chart mounts in its usual place.
  fs::path Mounted(const fs::path& path) const;

  // Whether the node's configuration and programs are in view.
  bool SeesNodeFiles() const;

  // Returns the running processes of `program`.
  std::vector<Process> Processes(const std::string& program) const;

 private:
  fs::path root_;
  bool in_pod_;
};

// Whether this is a pod that shares the node's processes, as the chart's does.
bool InNodesPod();

}  // namespace gpuslice::cli
