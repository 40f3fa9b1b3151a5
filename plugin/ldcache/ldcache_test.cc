// Runs the hook on made-up images, and has the system's own ldconfig read the result.
#include <elf.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <array>
#include <fstream>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/files.h"
#include "loader/ld_cache.h"
#include "plugin/ldcache/compat.h"
#include "tests/temp_dir.h"

namespace gpuslice::plugin {
namespace {

using loader::AddToLdCache;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;

// Returns the output of a command that must succeed.
std::string Shell(const std::string& command) {
  FILE* pipe = popen((command + " 2>&1").c_str(), "r");
  std::string output;
  for (std::array<char, 4096> line; fgets(line.data(), line.size(), pipe) != nullptr;) {
    output += line.data();
  }
  EXPECT_EQ(pclose(pipe), 0) << command << "\n" << output;
  return output;
}

class LdCacheTest : public testing::Test {
 protected:
  LdCacheTest() {
    fs::create_directories(cache_.parent_path());
    std::ofstream(bundle_.path() / "config.json") << R"({"root": {"path": "rootfs"}})";
  }

  std::string Hook(const std::string& libraries) const {
    return Shell(absl::StrCat(R"(echo '{"bundle": ")", bundle_.path().string(),
                              R"("}' | unshare -rm ')", HOOK, "' 580.1.2 ", libraries));
  }

  std::vector<std::string> Entries() const {
    std::vector<std::string> lines =
        absl::StrSplit(Shell("/sbin/ldconfig -p -C " + cache_.string()), '\n');
    std::erase_if(lines, [](const std::string& line) { return !line.starts_with('\t'); });
    return lines;
  }

  // Caches the system's libraries, one of them also as a variant for newer processors.
  void MakeCache(const std::string& format) const {
    const fs::path variants = bundle_.path() / "lib/glibc-hwcaps/variant";
    fs::create_directories(variants);
    const std::string ldconfig = "/sbin/ldconfig -X -i -f /dev/null -C " + cache_.string();
    if (format == "new") {
      Shell(absl::StrCat("cp $(/sbin/ldconfig -p | awk '/libm.so.6/ {print $NF; exit}') ",
                         variants.string()));
    }
    Shell(absl::StrCat(ldconfig, " -c ", format, " ", (bundle_.path() / "lib").string()));
  }

  const TempDir bundle_;
  const fs::path cache_ = bundle_.path() / "rootfs/etc/ld.so.cache";
};

TEST_F(LdCacheTest, KeepsEveryOtherEntryInBothFormats) {
  for (const char* format : {"compat", "new"}) {
    MakeCache(format);
    const std::vector<std::string> before = Entries();
    ASSERT_GT(before.size(), 10);
    EXPECT_EQ(Hook("/shim/libsliced.so.1"), "");
    std::vector<std::string> after = Entries();
    EXPECT_EQ(std::erase_if(after, [](auto& line) { return line.ends_with("/libsliced.so.1"); }),
              1);
    EXPECT_EQ(after, before) << format;
  }
  EXPECT_THAT(Entries(), testing::Contains(HasSubstr("hwcap: \"variant\"")));
}

TEST_F(LdCacheTest, ReplacesTheImagesCopyAndSortsAsTheLoaderDoes) {
  Hook("/image/liba.so.9 /image/liba.so /image/libb.so");
  Hook("/shim/liba.so.10 /shim/liba.so.9");
  EXPECT_THAT(Entries(), ElementsAre(EndsWith("/image/libb.so"), EndsWith("/shim/liba.so.10"),
                                     EndsWith("/shim/liba.so.9"), EndsWith("/image/liba.so")));
}

TEST_F(LdCacheTest, FollowsNoLinkOutOfTheImage) {
  const fs::path outside = bundle_.path() / "outside";
  fs::create_directory(outside);
  fs::create_symlink(outside / "cache", cache_);
  EXPECT_THAT(Hook("/shim/liba.so"), HasSubstr("not a regular file"));
  fs::remove_all(cache_.parent_path());
  fs::create_directory_symlink(outside, cache_.parent_path());
  EXPECT_THAT(Hook("/shim/liba.so"), HasSubstr("no /etc of its own"));
  EXPECT_TRUE(fs::is_empty(outside));
}

TEST_F(LdCacheTest, LeavesWhatIsNoCacheAndStillSucceeds) {
  std::ofstream(cache_) << "text";
  EXPECT_THAT(Hook("/shim/liba.so"), HasSubstr("format is unknown"));
  EXPECT_EQ(ReadFile(cache_).value(), "text");
  fs::remove(cache_);
  ASSERT_EQ(mkfifo(cache_.c_str(), 0600), 0);
  EXPECT_THAT(Hook("/shim/liba.so"), HasSubstr("not a regular file"));
}

TEST_F(LdCacheTest, ANewerCompatLibraryBringsItsCompanionsAndAnOlderOneGetsOurs) {
  const fs::path root = bundle_.path() / "rootfs";
  const fs::path compat = root / "usr/local/cuda/compat";
  const std::string jit = "libnvidia-ptxjitcompiler.so.1";
  for (const std::string version : {"570.1.2", "590.1.2"}) {
    fs::remove_all(compat);
    for (const fs::path& file :
         {compat / ("libcuda.so." + version), compat / jit, root / "ours" / jit,
          root / "ours/libcuda.so", root / "run/gpuslice/driver/libgpuslice-real-cuda.so"}) {
      fs::create_directories(file.parent_path());
      std::ofstream(file) << "library";
    }
    EXPECT_EQ(Hook("/ours/libcuda.so /ours/" + jit), "");
    EXPECT_EQ(fs::read_symlink(compat / ("libcuda.so." + version)), "/ours/libcuda.so");
    const bool newer = version == "590.1.2";
    EXPECT_EQ(fs::is_symlink(compat / jit), !newer);
    EXPECT_THAT(Entries(), testing::Contains(EndsWith((newer ? "/compat/" : "/ours/") + jit)));
  }
}

TEST(PrefersCompat, FollowsTheBranchesThatTheLibraryLists) {
  auto prefers = [](const std::string& fields, const char* compat, const char* driver) {
    const std::string note = std::string("NVIDIA Corporation\0\0", 20) + fields;
    const Elf64_Ehdr header{.e_shoff = sizeof(Elf64_Ehdr), .e_shnum = 1};
    const Elf64_Shdr section{
        .sh_type = SHT_NOTE, .sh_offset = sizeof(header) + sizeof(section), .sh_size = note.size()};
    std::stringstream library;
    library.write(reinterpret_cast<const char*>(&header), sizeof(header));
    library.write(reinterpret_cast<const char*>(&section), sizeof(section)) << note;
    return PrefersCompat(library, compat, driver);
  };
  const std::string branches = R"({"Format": 1, "Driver": [535, 570, 580]})";
  EXPECT_TRUE(prefers(branches, "580.95.05", "570.86.10"));
  EXPECT_TRUE(prefers(branches, "580.105.08", "580.95.05"));
  EXPECT_FALSE(prefers(branches, "580.95.05", "580.105.08"));
  EXPECT_FALSE(prefers(branches, "580.95.05", "565.57.01"));
  EXPECT_TRUE(prefers("", "580.95.05", "565.57.01"));
  EXPECT_FALSE(prefers("", "580.105.08", "580.95.05"));
}

TEST(AddToLdCache, GivesACacheOrNothingForDamagedInput) {
  const std::string good = AddToLdCache("", {"/lib/liba.so.1", "/lib/libb.so.2"}).value();
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    std::string damaged = good.substr(0, round % 2 == 0 ? good.size() : random() % good.size() + 1);
    damaged[random() % damaged.size()] = static_cast<char>(random());
    if (const auto result = AddToLdCache(damaged, {"/shim/liba.so.1"})) {
      EXPECT_EQ(AddToLdCache(*result, {}), result) << "round " << round;
    }
  }
}

}  // namespace
}  // namespace gpuslice::plugin
