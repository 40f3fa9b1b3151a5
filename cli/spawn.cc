#include "cli/spawn.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "common/lookup.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuslice::cli {
namespace {

std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

struct Spawner {
  Spawner() {
    posix_spawnattr_init(&attributes);
    posix_spawn_file_actions_init(&files);
  }
  Spawner(const Spawner&) = delete;
  ~Spawner() {
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
  }

  absl::StatusOr<pid_t> Spawn(const std::vector<std::string>& command,
                              char* const* environment) const {
    pid_t pid = 0;
    const int error = posix_spawnp(&pid, command[0].c_str(), &files, &attributes,
                                   Pointers(command).data(), environment);
    if (error != 0)
      return absl::ErrnoToStatus(error, absl::StrCat("cannot run ", Quote(command[0])));
    return pid;
  }

  posix_spawnattr_t attributes;
  posix_spawn_file_actions_t files;
};

}  // namespace

absl::StatusOr<pid_t> SpawnDetached(const std::vector<std::string>& command, int log) {
  Spawner spawner;
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&spawner.attributes, &none);
  posix_spawnattr_setflags(&spawner.attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
  posix_spawn_file_actions_adddup2(&spawner.files, log, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&spawner.files, log, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&spawner.files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ASSIGN_OR_RETURN(const std::vector<fs::path> open_files, ListDirectory("/proc/self/fd"));
  for (const fs::path& file : open_files) {
    if (const int fd = std::stoi(file.filename()); fd > STDERR_FILENO)
      posix_spawn_file_actions_addclose(&spawner.files, fd);
  }
  return spawner.Spawn(command, environ);
}

Foreground::Foreground() {
  sigemptyset(&held_);
  for (int number :
       {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGCHLD}) {
    sigaddset(&held_, number);
  }
  signal(SIGCHLD, SIG_DFL);  // If it is ignored there is no exit status to wait for.
  pthread_sigmask(SIG_BLOCK, &held_, &inherited_);
  // A library may ignore SIGPIPE later, and the command would inherit that.
  sigemptyset(&not_ignored_);
  struct sigaction pipe {};
  if (sigaction(SIGPIPE, nullptr, &pipe) == 0 && pipe.sa_handler != SIG_IGN)
    sigaddset(&not_ignored_, SIGPIPE);
}

absl::StatusOr<int> Foreground::Run(const std::vector<std::string>& command,
                                    const std::vector<std::string>& environment,
                                    const std::function<void()>& prepare,
                                    const std::function<void(pid_t, int)>& reaped) {
  // A signal from before the command's start would reach it too early to be handled.
  sigset_t pending;
  sigpending(&pending);
  for (int number : {SIGINT, SIGTERM}) {
    if (sigismember(&pending, number) == 1) return 128 + number;
  }
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  Spawner spawner;
  posix_spawnattr_setsigmask(&spawner.attributes, &inherited_);
  posix_spawnattr_setsigdefault(&spawner.attributes, &not_ignored_);
  posix_spawnattr_setflags(&spawner.attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  std::promise<absl::StatusOr<pid_t>> started;
  absl::Notification ended;
  // The command may ask for a signal at its parent's death, and its parent is this thread.
  const std::jthread parent([&] {
    prepare();
    started.set_value(spawner.Spawn(command, Pointers(environment).data()));
    ended.WaitForNotification();
  });
  const absl::Cleanup end = [&] { ended.Notify(); };
  ASSIGN_OR_RETURN(const pid_t child, started.get_future().get());

  while (true) {
    siginfo_t info;
    const int number = sigwaitinfo(&held_, &info);
    if (number != SIGCHLD) {
      // The terminal signals the whole process group, so the command has had that one already.
      if (number > 0 && (info.si_code != SI_KERNEL || number == SIGHUP)) kill(child, number);
      continue;
    }
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (pid == child) return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
      reaped(pid, status);
    }
  }
}

}  // namespace gpuslice::cli
