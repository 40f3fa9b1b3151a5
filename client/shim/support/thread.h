#pragma once

#include <pthread.h>

#include <csignal>
#include <functional>
#include <memory>

namespace gpuslice::shim {

// Starts a thread that is never joined, and returns whether it could. The program's signals are for
// its own threads, so this one blocks them all.
inline bool StartThread(const char* name, std::function<void()> body) {
  using Body = std::function<void()>;
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  auto run = [](void* argument) -> void* {
    (*std::unique_ptr<Body>(static_cast<Body*>(argument)))();
    return nullptr;
  };
  auto* argument = new Body(std::move(body));
  pthread_t thread;
  const bool started = pthread_create(&thread, nullptr, run, argument) == 0;
  if (started) {
    pthread_setname_np(thread, name);
    pthread_detach(thread);
  } else {
    delete argument;
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return started;
}

}  // namespace gpuslice::shim
