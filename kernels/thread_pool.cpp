#include "thread_pool.h"

#include <algorithm>
#include <chrono>
#include <new>
#include <system_error>

#ifdef SPEC_X86
#include <emmintrin.h>
#endif
#ifdef __linux__
#include <sched.h>
#endif

namespace spec {
namespace {

// Longer than Python takes between two passes, so that decoding never pays for a wake-up.
constexpr std::chrono::milliseconds kSpinTime{3};
constexpr unsigned kSpinsPerYield = 256;
// The shares that a worker tries. If each tried all, looking would cost the square of the threads.
constexpr int kNearbyShares = 8;
// Taking tasks stalls a thread's reading, so it takes this part of what is left. A slow one holds no more.
constexpr int kBatchesInShare = 8;

// If the system refuses, the thread runs anywhere, which is only slower.
void run_only_on([[maybe_unused]] const std::vector<int>& processors) {
#ifdef __linux__
  const int count = *std::max_element(processors.begin(), processors.end()) + 1;
  cpu_set_t* set = CPU_ALLOC(count);
  if (!set) return;
  CPU_ZERO_S(CPU_ALLOC_SIZE(count), set);
  for (const int processor : processors) CPU_SET_S(processor, CPU_ALLOC_SIZE(count), set);
  sched_setaffinity(0, CPU_ALLOC_SIZE(count), set);
  CPU_FREE(set);
#endif
}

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

ThreadPool::ThreadPool(int threads, Topology topology)
    : size_(threads), nodes_(std::max(1, static_cast<int>(topology.size()))), topology_(std::move(topology)), shares_(new Share[threads]) {
  for (int node = 0; node < nodes_; node++) {
    const int first = share_start(threads, node, nodes_), count = share_start(threads, node + 1, nodes_) - first;
    seats_.insert(seats_.end(), count, {node, first, count});
  }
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

void ThreadPool::dispatch(int tasks, const void* work, Call call, bool at_home) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = timing ? Clock::now() : Clock::time_point{};
  first_ticket_ += tasks_, tasks_ = tasks, work_ = work, call_ = call;
  job_++;
  if (sleepers_ > 0) {
    std::lock_guard<std::mutex> lock(sleep_mutex_);
    wake_.notify_all();
  }
  unsigned spins = 0;
  // The caller is not ours to pin, so it leaves a job at home to the workers, unless it is its node's only thread.
  if (!at_home || seats_[0].count == 1) take_tasks(0, 0);
  for (int owner = 0; owner < size_; owner++) {
    if (!at_home) {
      take_tasks(owner, 0);
    } else if (const int count = tasks_of(owner).second; count > 0) {
      while (shares_[owner].ticket < first_ticket_ + count) relax(spins);
    }
  }
  job_++;
  for (int thread = 1; thread < size_; thread++)
    while (shares_[thread].joined) relax(spins);
  if (timing) times.push_back({tasks, std::chrono::duration<double>(Clock::now() - start).count()});
}

// The first, and how many.
std::pair<int, int> ThreadPool::tasks_of(int owner) const {
  const Seat& seat = seats_[owner];
  const int base = share_start(tasks_, seat.node, nodes_), total = share_start(tasks_, seat.node + 1, nodes_) - base;
  const int first = share_start(total, owner - seat.first, seat.count);
  return {base + first, share_start(total, owner - seat.first + 1, seat.count) - first};
}

void ThreadPool::take_tasks(int owner, int thread) {
  const auto [first, count] = tasks_of(owner);
  const uint64_t start = first_ticket_;
  std::atomic<uint64_t>& ticket = shares_[owner].ticket;
  for (uint64_t seen = count ? ticket.load(std::memory_order_relaxed) : 0, next; (next = std::max(seen, start)) < start + count;) {
    const uint64_t end = next + 1 + (start + count - next) / kBatchesInShare;
    if (!ticket.compare_exchange_weak(seen, end, std::memory_order_acq_rel)) continue;
    for (; next < end; next++) call_(work_, first + static_cast<int>(next - start), thread);
    seen = end;
  }
}

void ThreadPool::take_nearby_tasks(int thread) {
  const Seat& seat = seats_[thread];
  for (int offset = 0; offset < std::min(seat.count, kNearbyShares); offset++)
    take_tasks(seat.first + (thread - seat.first + offset) % seat.count, thread);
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
  if (!topology_.empty()) run_only_on(topology_[node_of(thread)]);
  for (uint64_t job = await_job(0); !stopping_; job = await_job(job)) {
    // Joining first means that the caller either waits for us, or has closed the job by this check.
    shares_[thread].joined = true;
    if (job_ == job) take_nearby_tasks(thread);
    shares_[thread].joined.store(false, std::memory_order_release);
  }
}

}  // namespace spec
