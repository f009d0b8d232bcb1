#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace spec {

// The processors of each NUMA node. With none, the system places the threads.
using Topology = std::vector<std::vector<int>>;

// Where one of `parts` nearly equal runs of `total` things starts.
inline int share_start(int total, int part, int parts) {
  return parts == 1 ? total * part : static_cast<int>(int64_t{total} * part / parts);
}

// Runs numbered tasks on the caller and threads - 1 workers, which spin between jobs and sleep when
// none has come for a while.
//
// The tasks are cut into a run for each node, and those into a share for each of its threads. A thread starts on its
// own share, so that it streams through memory, and then takes what its neighbours have not reached. The caller takes
// whatever is left anywhere, so a job never waits for a worker that has not joined it.
class ThreadPool {
 public:
  struct JobTime {
    int tasks;
    double seconds;
  };

  ThreadPool(int threads, Topology topology);
  ~ThreadPool() { stop(); }

  int size() const { return size_; }
  int nodes() const { return nodes_; }
  int node_of(int thread) const { return seats_[thread].node; }

  // Calls work(task, thread) for every task. `work` must not throw. One job at a time.
  template <class Work>
  void run(int tasks, const Work& work) {
    if (tasks <= 1 || (size_ == 1 && !timing)) {
      for (int task = 0; task < tasks; task++) work(task, 0);
      return;
    }
    // In lines of its own, which nothing else on the caller's stack makes the workers fetch again.
    const struct alignas(64) { Work work; } apart{work};
    dispatch(tasks, &apart.work, call<Work>, false);
  }

  // Calls work(node, task, thread) for `each` tasks of every node, mostly on that node's threads.
  template <class Work>
  void run_by_node(int each, const Work& work) {
    if (nodes_ == 1) return run(each, [work](int task, int thread) { work(0, task, thread); });
    run(nodes_ * each, [work, each](int task, int thread) { work(task / each, task % each, thread); });
  }

  // The same, but only on that node's threads. The system puts a page on the node that first writes to it.
  template <class Work>
  void run_at_home(int each, const Work& work) {
    if (nodes_ == 1) return run_by_node(each, work);
    const auto located = [&](int task, int thread) { work(task / each, task % each, thread); };
    dispatch(nodes_ * each, &located, call<decltype(located)>, true);
  }

  // While `timing`, each job that ends in a barrier is added to `times`.
  bool timing = false;
  std::vector<JobTime> times;

 private:
  using Call = void (*)(const void* work, int task, int thread);
  // One line for each thread, which others seldom touch.
  struct alignas(64) Share {
    std::atomic<uint64_t> ticket{0};  // less the job's first ticket, the tasks that are taken; so it is never reset
    std::atomic<bool> joined{false};
  };
  struct Seat {
    int node, first, count;  // the last two are of the node's threads
  };

  template <class Work>
  static void call(const void* work, int task, int thread) { (*static_cast<const Work*>(work))(task, thread); }
  void dispatch(int tasks, const void* work, Call call, bool at_home);
  std::pair<int, int> tasks_of(int owner) const;
  void take_tasks(int owner, int thread);
  void take_nearby_tasks(int thread);
  void serve(int thread);
  uint64_t await_job(uint64_t finished);
  void stop();

  const int size_, nodes_;
  const Topology topology_;
  std::vector<Seat> seats_;
  std::unique_ptr<Share[]> shares_;
  std::vector<std::thread> workers_;
  std::mutex sleep_mutex_;
  std::condition_variable wake_;
  std::atomic<int> sleepers_{0};
  std::atomic<bool> stopping_{false};
  // All that a worker needs to start is in one line.
  alignas(64) std::atomic<uint64_t> job_{0};  // odd while a job is open
  uint64_t first_ticket_ = 0;
  int tasks_ = 0;
  const void* work_ = nullptr;
  Call call_ = nullptr;
};

}  // namespace spec
