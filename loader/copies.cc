#include "loader/copies.h"

#include <fnmatch.h>
#include <sys/mount.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>

#include "loader/ld_cache.h"

namespace gpuslice::loader {
namespace {

namespace fs = std::filesystem;

// Entrypoints and conda's activation scripts put these on the library path.
constexpr const char* kUsualDirs[] = {"/usr/local/cuda*/compat", "/usr/local/cuda*/compat/lib*",
                                      "/usr/local/nvidia/lib*", "/opt/*conda*/cuda-compat",
                                      "/opt/*conda*/envs/*/cuda-compat"};

// An image could put a pipe or an endless file here.
std::string ReadSmallFile(const fs::path& file) {
  constexpr uintmax_t kLargest = 16 << 20;
  std::error_code error;
  const uintmax_t size = fs::file_size(file, error);
  if (error || size > kLargest) return "";
  std::string text(size, '\0');
  std::ifstream(file).read(text.data(), std::ssize(text));
  return text;
}

std::set<fs::path> SearchedDirs(const std::string& library_path) {
  std::set<fs::path> dirs;
  auto add = [&](const fs::path& dir) {
    std::error_code error;
    if (fs::path real = fs::canonical(dir, error); !error) dirs.insert(std::move(real));
  };
  std::ranges::for_each(kDefaultDirs, add);
  for (const char* pattern : kUsualDirs) std::ranges::for_each(Expand(pattern), add);
  std::istringstream entries(library_path);
  for (std::string dir; getline(entries, dir, ':');) add(dir);

  std::set<fs::path> cached;
  for (const fs::path library : ListLdCache(ReadSmallFile("/etc/ld.so.cache")))
    cached.insert(library.parent_path());
  std::ranges::for_each(cached, add);
  std::vector<fs::path> lists = Expand("/etc/ld.so.conf.d/*.conf");
  lists.emplace_back("/etc/ld.so.conf");
  for (const fs::path& list : lists) {
    std::istringstream words(ReadSmallFile(list));
    for (std::string word; words >> word;) {
      if (word.starts_with('/')) add(word.substr(0, word.find('#')));
    }
  }
  return dirs;
}

}  // namespace

std::vector<fs::path> Expand(const fs::path& pattern) {
  if (pattern.native().find('*') == std::string::npos) return {pattern};
  std::vector<fs::path> found;
  for (const fs::path& dir : Expand(pattern.parent_path())) {
    std::error_code error;
    for (fs::directory_iterator entry(dir, error), end; !error && entry != end;
         entry.increment(error)) {
      if (fnmatch(pattern.filename().c_str(), entry->path().filename().c_str(), 0) == 0)
        found.push_back(entry->path());
    }
  }
  return found;
}

std::vector<Copy> FindCopies(const std::vector<fs::path>& libraries,
                             const std::string& library_path) {
  std::vector<Copy> copies;
  for (const fs::path& dir : SearchedDirs(library_path)) {
    std::error_code error, ignored;
    for (fs::directory_iterator entry(dir, error), end; !error && entry != end;
         entry.increment(error)) {
      const std::string name = entry->path().filename();
      const auto library = std::ranges::find_if(libraries, [&](const fs::path& each) {
        const std::string wanted = each.filename();
        return name == wanted || (wanted.ends_with(".so") && name.starts_with(wanted + "."));
      });
      if (library != libraries.end() && entry->is_regular_file(ignored) &&
          !fs::equivalent(*entry, *library, ignored)) {
        copies.push_back({*entry, *library});
      }
    }
  }
  return copies;
}

bool BindReadOnly(const fs::path& source, const fs::path& target) {
  if (mount(source.c_str(), target.c_str(), nullptr, MS_BIND, nullptr) != 0) return false;
  // In a user namespace this is refused if it would clear another flag, and the mount still serves.
  mount(nullptr, target.c_str(), nullptr, MS_BIND | MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV,
        nullptr);
  return true;
}

}  // namespace gpuslice::loader
