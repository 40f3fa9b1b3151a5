#pragma once

#include <functional>

#include "client/shim/agent/grant.h"
#include "client/shim/agent/retry_policy.h"

namespace gpuslice::shim {

// Gets memory out of the slice: patiently, and as loans around the calls that only the driver can
// serve. It holds no lock across such a call. Thread-safe.
class Lender {
 public:
  using Call = std::function<CUresult()>;
  using Undo = std::function<void()>;

  enum class Extent { kShortfall, kAll };
  // Gives back what this process holds on a GPU and isn't using.
  using ReleaseCaches = std::function<void(size_t gpu, Extent extent)>;

  Lender(Connection& connection, ReleaseCaches release_caches)
      : connection_(connection), release_caches_(std::move(release_caches)) {}

  // Repeats `attempt`, which passes its argument to the agent as flags, until it succeeds or the
  // slice is really full. The caller must hold no lock that releasing caches needs.
  CUresult RequestWithRetries(size_t gpu, const std::function<CUresult(uint32_t)>& attempt);

  // The same for an attempt that maps chunks. It lends the driver room for page tables if need be.
  CUresult MapWithRetries(size_t gpu, const std::function<CUresult(uint32_t)>& attempt);

  // Opens a loan of exactly `size`, which a Settle must close.
  CUresult Borrow(size_t gpu, Bytes size, Bytes& loan) { return Borrow(gpu, size, 0, loan); }

  // The same for memory that nobody needs yet: one try, which takes from no cache. Returns the
  // loan.
  Bytes BorrowIfIdle(size_t gpu, Bytes size);

  struct Outcome {
    CUresult result;
    bool contended = false;   // See wire::kContended.
    bool over_limit = false;  // The call put the slice over its size, and is not to be repeated.
  };
  // Runs `attempt` under a loan, which it must settle, and again for as long as `retries` says.
  CUresult TryUnderLoans(size_t gpu, LoanRetries retries, uint32_t flags,
                         const std::function<Outcome(Bytes loan)>& attempt);

  // Runs a call that takes `charge`, if the slice has room for it. If the driver then has none, it
  // tries a few times more, under a larger loan.
  // With wire::kUpTo in `flags` the call may use the slice's slack.
  CUresult Lend(size_t gpu, const wire::Loans& charge, const Call& call, uint32_t flags = 0);

  // Runs a call of unknown cost under a loan of `guess`, which may be 0, and again under larger
  // ones while it runs out of memory. If it puts the slice over its size it is undone, if it can
  // be, and fails. `contexts` is the number that it makes.
  CUresult LendByGuess(size_t gpu, Bytes guess, const Call& call, const Undo& undo = nullptr,
                       int contexts = 0);

  // Tells the agent of a call that took an unknown amount. Undoes it as LendByGuess does.
  CUresult Announce(size_t gpu, const Undo& undo, int contexts = 0, bool had_loan = false);
  // Whether the slice is over its size even without its caches. Usually needs no message.
  bool StaysOverLimit(size_t gpu);

  // Has the agent measure the process, after a call that freed an unknown amount.
  void Remeasure(size_t gpu) { connection_.Settle(gpu, {}); }

 private:
  CUresult AskForLoan(size_t gpu, Bytes size, uint32_t flags, Bytes& loan);
  CUresult Borrow(size_t gpu, Bytes size, uint32_t flags, Bytes& loan);

  Connection& connection_;
  const ReleaseCaches release_caches_;
};

}  // namespace gpuslice::shim
