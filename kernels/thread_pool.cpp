#include "thread_pool.h"

#include <chrono>
#include <new>
#include <system_error>

#ifdef SPEC_X86
#include <emmintrin.h>
#endif

namespace spec {
namespace {

// Longer than Python takes between two passes, so that decoding never pays for a wake-up.
constexpr std::chrono::milliseconds kSpinTime{3};
constexpr unsigned kSpinsPerYield = 256;

// Returns true each time it gave the core away, which a thread with real work may need.
bool relax(unsigned& spins) {
  if (++spins % kSpinsPerYield == 0) {
    std::this_thread::yield();
    return true;
  }
#ifdef SPEC_X86
  _mm_pause();
#elif defined(SPEC_NEON)
  asm volatile("yield");
#endif
  return false;
}

}  // namespace

ThreadPool::ThreadPool(int threads) : size_(threads), shares_(new Share[threads]) {
  try {
    for (int thread = 1; thread < threads; thread++) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error&) {
    stop();
    throw std::bad_alloc();
  }
}

void ThreadPool::stop() {
  {
    std::lock_guard<std::mutex> lock(sleep_mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::dispatch(int tasks, const void* work, Call call) {
  for (int thread = 0; thread < size_; thread++) {
    shares_[thread].next.store(static_cast<int>(int64_t{tasks} * thread / size_), std::memory_order_relaxed);
    shares_[thread].end = static_cast<int>(int64_t{tasks} * (thread + 1) / size_);
  }
  work_ = work;
  call_ = call;
  job_++;
  if (sleepers_ > 0) {
    std::lock_guard<std::mutex> lock(sleep_mutex_);
    wake_.notify_all();
  }
  take_tasks(0);
  job_++;
  for (unsigned spins = 0; joined_ > 0;) relax(spins);
}

void ThreadPool::take_tasks(int thread) {
  for (int offset = 0; offset < size_; offset++) {
    Share& share = shares_[(thread + offset) % size_];
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      const int task = share.next.fetch_add(1, std::memory_order_relaxed);
      if (task < share.end) call_(work_, task, thread);
    }
  }
}

uint64_t ThreadPool::await_job(uint64_t finished) {
  using Clock = std::chrono::steady_clock;
  uint64_t job = 0;
  const auto ready = [&] {
    job = job_;
    return (job % 2 == 1 && job != finished) || stopping_;
  };
  Clock::time_point deadline = Clock::now() + kSpinTime;
  for (unsigned spins = 0; !ready();) {
    if (!relax(spins) || Clock::now() < deadline) continue;
    // Any new job ends the sleep, even one that is over by then: more are likely to follow.
    std::unique_lock<std::mutex> lock(sleep_mutex_);
    sleepers_++;
    wake_.wait(lock, [&, seen = job] { return job_ != seen || stopping_; });
    sleepers_--;
    deadline = Clock::now() + kSpinTime;
  }
  return job;
}

void ThreadPool::serve(int thread) {
  for (uint64_t job = await_job(0); !stopping_; job = await_job(job)) {
    // Joining first means that the caller either waits for us, or has closed the job by this check.
    joined_++;
    if (job_ == job) take_tasks(thread);
    joined_--;
  }
}

}  // namespace spec
