// gpuslice-ldcache LIBRARY...: an OCI createContainer hook that enters libraries in a container's
// /etc/ld.so.cache, so that `ldconfig -p` lists them and they win over the image's own copies.
//
// It runs as root on an untrusted image. So it is linked statically, runs nothing, follows no link
// in the image, and writes to no volume. The libraries are in the loader's default directories
// anyway, so no failure here keeps a container from starting.
#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <system_error>

#include "common/unique_fd.h"
#include "plugin/ldcache/ld_cache.h"

namespace gpuslice::plugin {
namespace {

constexpr char kCache[] = "ld.so.cache";
constexpr char kDraft[] = ".ld.so.cache.gpuslice";
constexpr off_t kLargestCache = 16 << 20;

void Check(bool succeeded, const char* what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), what);
}

// The runtime describes the container on standard input.
std::filesystem::path FindRoot() {
  const std::filesystem::path bundle = nlohmann::json::parse(std::cin).at("bundle");
  const auto config = nlohmann::json::parse(std::ifstream(bundle / "config.json"));
  return bundle / config.at("root").at("path").get<std::string>();
}

UniqueFd OpenEtc(const std::filesystem::path& root) {
  UniqueFd etc(open((root / "etc").c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
  Check(etc.valid(), "cannot open /etc");
  // A link can't be made across mounts, and the kernel says so before it looks at the file. Unlike
  // device numbers, that also tells a bind mount from the same file system.
  linkat(AT_FDCWD, root.c_str(), etc.get(), kDraft, 0);
  if (errno == EXDEV) throw std::runtime_error("/etc is a volume");
  return etc;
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

void WriteCache(int etc, const std::string& cache) {
  const UniqueFd file(openat(etc, kDraft, O_WRONLY | O_CREAT | O_EXCL, 0644));
  Check(file.valid(), "cannot write to /etc");
  const bool replaced = write(file.get(), cache.data(), cache.size()) == std::ssize(cache) &&
                        fchmod(file.get(), 0644) == 0 && renameat(etc, kDraft, etc, kCache) == 0;
  if (replaced) return;
  const int error = errno;
  unlinkat(etc, kDraft, 0);
  throw std::system_error(error, std::generic_category(), "cannot replace it");
}

void Run(const std::vector<std::string>& libraries) {
  const UniqueFd etc = OpenEtc(FindRoot());
  const std::optional<std::string> cache = AddToLdCache(ReadCache(etc.get()), libraries);
  if (!cache) throw std::runtime_error("its format is unknown");
  WriteCache(etc.get(), *cache);
}

}  // namespace
}  // namespace gpuslice::plugin

int main(int argc, char** argv) {
  try {
    gpuslice::plugin::Run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    fprintf(stderr, "gpuslice-ldcache: left /etc/ld.so.cache as it is: %s\n", error.what());
  }
  return 0;
}
