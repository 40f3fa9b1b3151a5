// gpuslice-ldcache DRIVER_VERSION LIBRARY...: an OCI createContainer hook that enters libraries in
// a container's /etc/ld.so.cache, so that `ldconfig -p` lists them, and makes them win over the
// image's copies. If the image has a newer, forward-compatible libcuda, that goes behind the shim.
//
// It runs as root on an untrusted image. So it is linked statically, runs nothing, and writes only
// to directories on the image's own mount, never to a volume. The libraries are in the loader's
// default directories anyway, so no failure here keeps a container from starting.
#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <system_error>

#include "base/layout.h"
#include "base/unique_fd.h"
#include "loader/copies.h"
#include "loader/ld_cache.h"
#include "plugin/ldcache/compat.h"

namespace gpuslice::plugin {
namespace {

namespace fs = std::filesystem;

constexpr char kCache[] = "ld.so.cache";
constexpr char kDraft[] = ".gpuslice-draft";
constexpr off_t kLargestCache = 16 << 20;

void Check(bool succeeded, const char* what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), what);
}

struct Container {
  fs::path root;
  std::string library_path;    // Its LD_LIBRARY_PATH.
  bool shares_mounts = false;  // A mount in one of its volumes may reach the host.
};

// The runtime describes the container on standard input.
Container ReadContainer() {
  const fs::path bundle = nlohmann::json::parse(std::cin).at("bundle");
  auto config = nlohmann::json::parse(std::ifstream(bundle / "config.json"));
  Container container{bundle / config.at("root").at("path").get<std::string>()};
  constexpr std::string_view kVariable = "LD_LIBRARY_PATH=";
  for (const auto& entry : config["process"]["env"]) {
    const std::string setting = entry;
    if (setting.starts_with(kVariable)) container.library_path = setting.substr(kVariable.size());
  }
  container.shares_mounts =
      config.value("/linux/rootfsPropagation"_json_pointer, "").ends_with("shared");
  return container;
}

// Opens `dir` if it is writable and on the same mount as the root. A directory can never be linked,
// but the kernel first says if the link would cross mounts. Unlike device numbers, that also tells
// a bind mount from the same file system.
UniqueFd OpenInImage(const fs::path& dir) {
  UniqueFd opened(open(dir.c_str(), O_RDONLY | O_DIRECTORY));
  const bool in_image = linkat(AT_FDCWD, "/", opened.get(), kDraft, 0) != 0 && errno == EPERM;
  return in_image ? std::move(opened) : UniqueFd();
}

std::string ReadCache(int etc) {
  struct stat info {};
  if (fstatat(etc, kCache, &info, AT_SYMLINK_NOFOLLOW) != 0) {
    Check(errno == ENOENT, "cannot examine it");
    return "";
  }
  if (!S_ISREG(info.st_mode) || info.st_size > kLargestCache) {
    throw std::runtime_error("it is not a regular file of a likely size");
  }
  const UniqueFd file(openat(etc, kCache, O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
  std::string cache(info.st_size, '\0');
  Check(file.valid() && read(file.get(), cache.data(), cache.size()) == info.st_size,
        "cannot read it");
  return cache;
}

void ReplaceFile(int dir, const char* name, const std::string& contents) {
  const UniqueFd file(openat(dir, kDraft, O_WRONLY | O_CREAT | O_EXCL, 0644));
  Check(file.valid(), "cannot write to /etc");
  const bool replaced =
      write(file.get(), contents.data(), contents.size()) == std::ssize(contents) &&
      fchmod(file.get(), 0644) == 0 && renameat(dir, kDraft, dir, name) == 0;
  if (replaced) return;
  const int error = errno;
  unlinkat(dir, kDraft, 0);
  throw std::system_error(error, std::generic_category(), "cannot replace it");
}

void UpdateCache(const std::vector<fs::path>& libraries) {
  const UniqueFd etc = OpenInImage("/etc");
  if (!etc.valid()) throw std::runtime_error("the image has no /etc of its own");
  const std::optional<std::string> cache =
      loader::AddToLdCache(ReadCache(etc.get()), {libraries.begin(), libraries.end()});
  if (!cache) throw std::runtime_error("its format is unknown");
  ReplaceFile(etc.get(), kCache, *cache);
}

// The rest of the driver must be of the same version, so those in `dir` replace the node's.
void UseCompanions(const fs::path& dir, std::vector<fs::path>& libraries) {
  for (const fs::path& file : loader::Expand(dir / "lib*.so.*")) {
    const std::string name = file.filename();
    if (!name.starts_with("libnvidia-") && !name.starts_with("libcudadebugger.")) continue;
    if (name.starts_with("libnvidia-ml.")) continue;
    std::erase_if(libraries, [&](const fs::path& each) { return each.filename() == name; });
    libraries.push_back(file);
  }
  // This keeps them first when the container runs ldconfig.
  if (const UniqueFd lists = OpenInImage("/etc/ld.so.conf.d"); lists.valid())
    ReplaceFile(lists.get(), "00-gpuslice-compat.conf", dir.string() + "\n");
}

void UseCompatIfNewer(const std::string& driver_version, std::vector<fs::path>& libraries) {
  constexpr std::string_view kPrefix = "libcuda.so.";
  for (const fs::path dir : {"/usr/local/cuda/compat", "/usr/local/cuda/compat/lib.real"}) {
    const std::vector<fs::path> files = loader::Expand(dir / "libcuda.so.*.*");
    if (files.size() != 1 || !OpenInImage(dir).valid() ||
        !fs::is_regular_file(fs::symlink_status(files[0]))) {
      continue;
    }
    std::ifstream library(files[0]);
    const std::string version = files[0].filename().string().substr(kPrefix.size());
    if (!PrefersCompat(library, version, driver_version)) continue;
    const fs::path real = fs::path(layout::kContainerDir) / layout::kDriverDir / layout::kRealCuda;
    Check(loader::BindReadOnly(files[0], real), "cannot mount it");
    return UseCompanions(dir, libraries);
  }
}

// A copy in the image becomes a link to ours, which an entrypoint may still delete. One in a volume
// is covered by a mount, which only this container sees.
void RedirectCopies(const Container& container, const std::vector<fs::path>& libraries) {
  for (const auto& [path, library] : loader::FindCopies(libraries, container.library_path)) {
    const UniqueFd dir = OpenInImage(path.parent_path());
    if (dir.valid() && symlinkat(library.c_str(), dir.get(), kDraft) == 0) {
      if (renameat(dir.get(), kDraft, dir.get(), path.filename().c_str()) == 0) continue;
      unlinkat(dir.get(), kDraft, 0);
    }
    if (!container.shares_mounts) loader::BindReadOnly(library, path);
  }
}

// Returns whether `step` succeeded.
template <class Step>
bool Attempt(const char* what, Step step) try {
  step();
  return true;
} catch (const std::exception& error) {
  fprintf(stderr, "gpuslice-ldcache: skipped %s: %s\n", what, error.what());
  return false;
}

}  // namespace
}  // namespace gpuslice::plugin

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): Attempt catches them.
  using namespace gpuslice::plugin;
  if (argc < 2) return 2;
  std::vector<fs::path> libraries(argv + 2, argv + argc);
  Container container;
  const bool entered = Attempt("the container", [&] {
    container = ReadContainer();
    Check(chroot(container.root.c_str()) == 0 && chdir("/") == 0, "cannot enter the image");
  });
  if (!entered) return 0;
  Attempt("the compat library", [&] { UseCompatIfNewer(argv[1], libraries); });
  Attempt("the image's libraries", [&] { RedirectCopies(container, libraries); });
  Attempt("/etc/ld.so.cache", [&] { UpdateCache(libraries); });
  return 0;
}
