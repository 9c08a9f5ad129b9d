// Signals: 64-bit values that the host and the GPUs change and wait for.
#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "driver/driver.h"

namespace {

struct Callback {
  hsa_signal_t signal;
  hsa_signal_condition_t condition;
  i64 value;
  hsa_amd_signal_handler call;
  void* data;

  bool is_due() const { return satisfies(state_of(signal).value, condition, value); }
};

auto& mutex = *new std::mutex;
auto& changed = *new std::condition_variable;
auto& callbacks = *new std::list<Callback>;

// A callback that returns true stays registered.
void run_callbacks() {
  for (;;) {
    std::list<Callback>::iterator due;
    wait_until([&] {
      return (due = std::ranges::find_if(callbacks, &Callback::is_due)) != callbacks.end();
    });
    bool stays = due->call(state_of(due->signal).value, due->data);
    change_and_notify([&] {
      if (stays) callbacks.push_back(*due);
      callbacks.erase(due);
    });
  }
}

}  // namespace

amd_signal_t& state_of(hsa_signal_t signal) {
  return *reinterpret_cast<amd_signal_t*>(signal.handle);
}

bool satisfies(i64 value, hsa_signal_condition_t condition, i64 other) {
  if (condition == HSA_SIGNAL_CONDITION_EQ) return value == other;
  if (condition == HSA_SIGNAL_CONDITION_NE) return value != other;
  return condition == HSA_SIGNAL_CONDITION_LT ? value < other : value >= other;
}

void wait_until(const std::function<bool()>& condition) {
  std::unique_lock lock(mutex);
  changed.wait(lock, condition);
}

void change_and_notify(const std::function<void()>& change) {
  {
    std::lock_guard lock(mutex);
    change();
  }
  changed.notify_all();
}

void wait_for_zero(hsa_signal_t signal) {
  if (signal.handle) wait_until([&] { return state_of(signal).value == 0; });
}

void signal_completion(hsa_signal_t signal, u64 started) {
  if (!signal.handle) return;
  state_of(signal).start_ts = started;
  state_of(signal).end_ts = nanoseconds_now();
  hsa_signal_subtract_relaxed(signal, 1);
}

hsa_status_t hsa_signal_create(i64 value, u32, const hsa_agent_t*, hsa_signal_t* out) {
  answer(out, new amd_signal_t{});
  state_of(*out).value = value;
  return OK;
}

hsa_status_t hsa_amd_signal_create(i64 value, u32, const hsa_agent_t*, u64, hsa_signal_t* out) {
  return hsa_signal_create(value, 0, nullptr, out);
}

// It is never freed, since a callback may still look at it.
hsa_status_t hsa_signal_destroy(hsa_signal_t) { return OK; }

i64 hsa_signal_load_relaxed(hsa_signal_t signal) { return state_of(signal).value; }

void hsa_signal_silent_store_relaxed(hsa_signal_t signal, i64 value) {
  state_of(signal).value = value;
}

// Streams that share a queue can ring its doorbell out of order, which must not take a ring back.
void hsa_signal_store_relaxed(hsa_signal_t signal, i64 value) {
  amd_signal_t& state = state_of(signal);
  change_and_notify([&] {
    if (state.kind != AMD_SIGNAL_KIND_DOORBELL || value > state.value) state.value = value;
  });
}

void hsa_signal_store_screlease(hsa_signal_t signal, i64 value) {
  hsa_signal_store_relaxed(signal, value);
}

void hsa_signal_add_relaxed(hsa_signal_t signal, i64 amount) {
  change_and_notify([&] { state_of(signal).value = state_of(signal).value + amount; });
}

void hsa_signal_subtract_relaxed(hsa_signal_t signal, i64 amount) {
  hsa_signal_add_relaxed(signal, -amount);
}

// Every wait sleeps, which leaves the CPU to the kernels. The counters say what HIP asked for.
// HIP spins for some microseconds before it blocks, and that is not counted.
i64 hsa_signal_wait_scacquire(hsa_signal_t signal, hsa_signal_condition_t condition, i64 value,
                              u64 timeout_ns, hsa_wait_state_t how) {
  if (timeout_ns > 1'000'000'000) {
    bool spins = how == HSA_WAIT_STATE_ACTIVE;
    count(spins ? "spinning_waits" : "blocking_waits");
    trace(spins ? "wait spinning" : "wait blocked");
  }
  std::unique_lock lock(mutex);
  changed.wait_for(lock, std::chrono::nanoseconds(std::min(timeout_ns, u64(1) << 60)),
                   [&] { return satisfies(state_of(signal).value, condition, value); });
  return state_of(signal).value;
}

hsa_status_t hsa_amd_signal_async_handler(hsa_signal_t signal, hsa_signal_condition_t condition,
                                          i64 value, hsa_amd_signal_handler call, void* data) {
  static std::once_flag started;
  std::call_once(started, [] { std::thread(run_callbacks).detach(); });
  change_and_notify([&] { callbacks.push_back({signal, condition, value, call, data}); });
  return OK;
}

// Times are always recorded.
hsa_status_t hsa_amd_profiling_set_profiler_enabled(hsa_queue_t*, int) { return OK; }
hsa_status_t hsa_amd_profiling_async_copy_enable(bool) { return OK; }

hsa_status_t hsa_amd_profiling_get_dispatch_time(hsa_agent_t, hsa_signal_t signal,
                                                 hsa_amd_profiling_dispatch_time_t* time) {
  *time = {state_of(signal).start_ts, state_of(signal).end_ts};
  return OK;
}

hsa_status_t hsa_amd_profiling_get_async_copy_time(hsa_signal_t signal,
                                                   hsa_amd_profiling_async_copy_time_t* time) {
  *time = {state_of(signal).start_ts, state_of(signal).end_ts};
  return OK;
}
