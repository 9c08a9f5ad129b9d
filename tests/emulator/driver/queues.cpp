// Queues. HIP writes packets into a ring and rings a doorbell; a thread runs them in order.
#include <hsa/amd_hsa_queue.h>

#include <atomic>
#include <thread>

#include "driver/driver.h"

namespace {

// Every kind of packet has this size, and its header and completion signal in the same places.
using Packet = hsa_kernel_dispatch_packet_t;

struct Queue : amd_queue_t {
  int gpu;
  std::thread worker;
  bool is_closing;
};

Queue& queue_of(const hsa_queue_t* handle) {
  return *reinterpret_cast<Queue*>(const_cast<hsa_queue_t*>(handle));
}

std::atomic<bool> miopen_is_searching;

u64 execute(const Launch& launch, const std::string& name) {
  try {
    return launch.descriptor().has_32_lanes() ? chip32::run_kernel(launch)
                                              : chip64::run_kernel(launch);
  } catch (const KernelError& error) {
    stop(error.what() + (" in kernel " + name) + " on " + launch.gfx);
  }
}

void launch_kernel(Queue& queue, const Packet& packet) {
  std::string name = kernel_name(packet.kernel_object);
  if (!belongs_to_hip(name)) {
    count("kernels");
    count("kernels_on_gpu_" + std::to_string(queue.gpu));
  }
  if (count("running_kernels") > 1) count("overlaps");
  Fault fault = inject_fault(name, queue.gpu);
  u64 started = nanoseconds_now(), instructions = 0;
  if (!fault.skip && !(miopen_is_searching && name.starts_with("naive_conv"))) {
    instructions =
        execute({packet, queue.hsa_queue, queue.gpu, gfx_of(queue.gpu), fault.corruption}, name);
  }
  count("running_kernels", -1);
  count("instructions", instructions);
  trace(name + " gpu " + std::to_string(queue.gpu) + " grid " + std::to_string(packet.grid_size_x) +
        " instructions " + std::to_string(instructions) + " us " +
        std::to_string((nanoseconds_now() - started) / 1000));
}

int type_of(const Packet& packet) {
  return __atomic_load_n(&packet.header, __ATOMIC_ACQUIRE) & 255;
}

void run_packet(Queue& queue, const Packet& packet) {
  auto& barrier = reinterpret_cast<const hsa_barrier_and_packet_t&>(packet);
  auto& vendor = reinterpret_cast<const hsa_amd_barrier_value_packet_t&>(packet);
  int type = type_of(packet);
  if (type == HSA_PACKET_TYPE_KERNEL_DISPATCH) {
    launch_kernel(queue, packet);
  } else if (type == HSA_PACKET_TYPE_BARRIER_AND) {
    for (hsa_signal_t signal : barrier.dep_signal) wait_for_zero(signal);
  } else if (type == HSA_PACKET_TYPE_VENDOR_SPECIFIC &&
             vendor.header.AmdFormat == HSA_AMD_PACKET_TYPE_BARRIER_VALUE) {
    wait_until([&] {
      return !vendor.signal.handle || satisfies(state_of(vendor.signal).value & vendor.mask,
                                                hsa_signal_condition_t(vendor.cond), vendor.value);
    });
  } else {
    stop("Unknown packet type " + std::to_string(type));
  }
}

void drain(Queue& queue) {
  const hsa_queue_t& ring = queue.hsa_queue;
  for (i64 index = 0;; index++) {
    Packet& packet = static_cast<Packet*>(ring.base_address)[index % ring.size];
    wait_until([&] {
      bool was_rung = state_of(ring.doorbell_signal).value >= index;
      return queue.is_closing || (was_rung && type_of(packet) != HSA_PACKET_TYPE_INVALID);
    });
    if (queue.is_closing) return;
    u64 started = nanoseconds_now();
    run_packet(queue, packet);
    hsa_signal_t done = packet.completion_signal;
    packet.header = HSA_PACKET_TYPE_INVALID;
    __atomic_store_n(&queue.read_dispatch_id, index + 1, __ATOMIC_RELEASE);
    signal_completion(done, started);
  }
}

}  // namespace

// While MIOpen searches, it runs convolutions only to time them, so they are skipped.
extern "C" void emu_set_miopen_searching(bool is_searching) { miopen_is_searching = is_searching; }

hsa_status_t hsa_queue_create(hsa_agent_t agent, u32 size, hsa_queue_type32_t,
                              void (*)(hsa_status_t, hsa_queue_t*, void*), void*, u32, u32,
                              hsa_queue_t** out) {
  // Kernels may read both the queue and its packets.
  Queue& queue = *new (allocate(sizeof(Queue), HOST)) Queue{};
  auto packets = static_cast<Packet*>(allocate(size * sizeof(Packet), HOST));
  for (u32 n = 0; n < size; n++) packets[n].header = HSA_PACKET_TYPE_INVALID;
  queue.gpu = gpu_of(agent);
  queue.hsa_queue.base_address = packets;
  queue.hsa_queue.size = size;
  hsa_signal_create(-1, 0, nullptr, &queue.hsa_queue.doorbell_signal);
  state_of(queue.hsa_queue.doorbell_signal).kind = AMD_SIGNAL_KIND_DOORBELL;
  queue.worker = std::thread(drain, std::ref(queue));
  return answer(out, &queue.hsa_queue);
}

hsa_status_t hsa_queue_destroy(hsa_queue_t* handle) {
  Queue& queue = queue_of(handle);
  change_and_notify([&] { queue.is_closing = true; });
  queue.worker.join();
  hsa_amd_memory_pool_free(handle->base_address);
  return hsa_amd_memory_pool_free(&queue);
}

hsa_status_t hsa_amd_queue_set_priority(hsa_queue_t*, hsa_amd_queue_priority_t) { return OK; }

u64 hsa_queue_add_write_index_screlease(const hsa_queue_t* handle, u64 amount) {
  return __atomic_fetch_add(&queue_of(handle).write_dispatch_id, amount, __ATOMIC_SEQ_CST);
}

u64 hsa_queue_load_write_index_relaxed(const hsa_queue_t* handle) {
  return queue_of(handle).write_dispatch_id;
}

u64 hsa_queue_load_read_index_relaxed(const hsa_queue_t* handle) {
  return queue_of(handle).read_dispatch_id;
}

u64 hsa_queue_load_read_index_scacquire(const hsa_queue_t* handle) {
  return __atomic_load_n(&queue_of(handle).read_dispatch_id, __ATOMIC_ACQUIRE);
}
