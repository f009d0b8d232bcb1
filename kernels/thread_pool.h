#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace spec {

// Runs numbered tasks on the caller and threads - 1 workers, which spin between jobs and sleep when
// none has come for a while.
//
// Each thread starts on its own run of tasks, so that it streams through memory, and then takes
// what the others have not reached. A job never waits for a worker that has not joined it.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool() { stop(); }

  int size() const { return size_; }

  // Calls work(task, thread) for every task. `work` must not throw. One job at a time.
  template <class Work>
  void run(int tasks, const Work& work) {
    if (size_ == 1 || tasks <= 1) {
      for (int task = 0; task < tasks; task++) work(task, 0);
      return;
    }
    dispatch(tasks, &work, [](const void* w, int task, int thread) { (*static_cast<const Work*>(w))(task, thread); });
  }

 private:
  using Call = void (*)(const void* work, int task, int thread);
  struct alignas(64) Share {
    std::atomic<int> next{0};
    int end = 0;
  };

  void dispatch(int tasks, const void* work, Call call);
  void take_tasks(int thread);
  void serve(int thread);
  uint64_t await_job(uint64_t finished);
  void stop();

  const int size_;
  std::unique_ptr<Share[]> shares_;
  std::vector<std::thread> workers_;
  std::mutex sleep_mutex_;
  std::condition_variable wake_;
  std::atomic<int> sleepers_{0};
  std::atomic<bool> stopping_{false};
  alignas(64) std::atomic<uint64_t> job_{0};  // odd while a job is open
  const void* work_ = nullptr;
  Call call_ = nullptr;
  alignas(64) std::atomic<int> joined_{0};
};

}  // namespace spec
