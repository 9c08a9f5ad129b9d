// The system and its agents: the host, and the GPUs that EMU_GFX and EMU_GPUS describe.
#include <algorithm>

#include "driver/driver.h"

namespace {

constexpr u64 first_gpu_handle = 101;
constexpr u64 ticks_per_second = 1'000'000'000;

// A target for each GPU. The last one named serves for the rest.
const std::vector<std::string>& targets() {
  static auto& found = *new auto([] {
    std::vector<std::string> names = split(setting("EMU_GFX", "gfx1100"), ',');
    if (std::string count = setting("EMU_GPUS"); !count.empty()) {
      names.resize(stoi(count), std::string(names.back()));
    }
    return names;
  }());
  return found;
}

bool has_64_lanes(int gpu) { return gfx_of(gpu).starts_with("gfx9"); }

hsa_status_t answer_text(void* out, const std::string& text) {
  strcpy(static_cast<char*>(out), text.c_str());
  return OK;
}

}  // namespace

int gpu_of(hsa_agent_t agent) { return agent.handle - first_gpu_handle; }
const std::string& gfx_of(int gpu) { return targets().at(gpu); }

// With no GPU, it fails as the real one does without /dev/kfd.
hsa_status_t hsa_init() { return targets().empty() ? HSA_STATUS_ERROR_OUT_OF_RESOURCES : OK; }
hsa_status_t hsa_shut_down() { return OK; }

hsa_status_t hsa_status_string(hsa_status_t, const char** out) {
  return answer(out, "an error in the emulated driver");
}

hsa_status_t hsa_system_get_info(hsa_system_info_t what, void* out) {
  switch (int(what)) {
    case HSA_SYSTEM_INFO_TIMESTAMP:
      return answer(out, nanoseconds_now());
    case HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY:
      return answer(out, ticks_per_second);
    case HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED:
    case HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT:
    case HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED:
      return answer(out, false);
  }
  unknown_query(__func__, what);
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void*), void* data) {
  for (int gpu = HOST; gpu < int(targets().size()); gpu++) visit({first_gpu_handle + gpu}, data);
  return OK;
}

// An agent has one instruction set, which shares its handle.
hsa_status_t hsa_agent_iterate_isas(hsa_agent_t agent, hsa_status_t (*visit)(hsa_isa_t, void*),
                                    void* data) {
  return visit({agent.handle}, data);
}

hsa_status_t hsa_isa_get_info_alt(hsa_isa_t isa, hsa_isa_info_t what, void* out) {
  int gpu = gpu_of({isa.handle});
  std::string name = "amdgcn-amd-amdhsa--" + gfx_of(gpu);
  if (has_64_lanes(gpu)) name += ":sramecc+:xnack-";
  if (what == HSA_ISA_INFO_NAME_LENGTH) return answer(out, u32(name.size()));
  if (what == HSA_ISA_INFO_NAME) return answer_text(out, name);
  unknown_query(__func__, what);
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t what, void* out) {
  int gpu = gpu_of(agent);
  switch (int(what)) {
    case HSA_AGENT_INFO_DEVICE:
      return answer(out, gpu == HOST ? HSA_DEVICE_TYPE_CPU : HSA_DEVICE_TYPE_GPU);
    case HSA_AGENT_INFO_NAME:
      return answer_text(out, gfx_of(gpu));
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME:
      return answer_text(out, "Emulated GPU");
    case HSA_AMD_AGENT_INFO_UUID:
      return answer_text(out, "GPU-0000000000000" + std::to_string(agent.handle));
    case HSA_AMD_AGENT_INFO_BDFID:
    case HSA_AMD_AGENT_INFO_DRIVER_NODE_ID:
      return answer(out, gpu + 1);
    case HSA_AMD_AGENT_INFO_MEMORY_AVAIL:
      return answer(out, free_vram(gpu));

    // MIGraphX sizes its launches by these, which are a Radeon RX 7900 XTX's.
    case HSA_AGENT_INFO_WAVEFRONT_SIZE:
      return answer(out, has_64_lanes(gpu) ? 64 : 32);
    case HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT:
    case HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT:
      return answer(out, 96);
    case HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU:
      return answer(out, 32);
    case HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU:
    case HSA_AMD_AGENT_INFO_NUM_SDMA_ENG:
      return answer(out, 2);
    case HSA_AGENT_INFO_WORKGROUP_MAX_SIZE:
      return answer(out, 1024);
    case HSA_AGENT_INFO_WORKGROUP_MAX_DIM:
      std::fill_n(static_cast<u16*>(out), 3, 1024);
      return OK;
    case HSA_AMD_AGENT_INFO_NUM_XCC:
      return answer(out, 1);
    case HSA_AGENT_INFO_QUEUE_MAX_SIZE:
      return answer(out, 1 << 17);

    // HIP only passes these on, or needs them not to be zero.
    case HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY:
    case HSA_AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY:
    case HSA_AMD_AGENT_INFO_MEMORY_WIDTH:
    case HSA_AGENT_INFO_CACHE_SIZE:
      return answer(out, 1024);
    case HSA_AMD_AGENT_INFO_CHIP_ID:
    case HSA_AMD_AGENT_INFO_ASIC_REVISION:
    case HSA_AMD_AGENT_INFO_DOMAIN:
    case HSA_AMD_AGENT_INFO_CACHELINE_SIZE:
      return answer(out, 0);
    case HSA_AGENT_INFO_VERSION_MAJOR:
    case HSA_AGENT_INFO_VERSION_MINOR:
      return answer(out, u16(1));
    case HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY:
      return answer(out, ticks_per_second);

    // Features that it does not have.
    case HSA_AGENT_INFO_EXTENSIONS:
      memset(out, 0, 128);
      return OK;
    case HSA_AMD_AGENT_INFO_HDP_FLUSH:
      return answer(out, hsa_amd_hdp_flush_t{});
    case HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES:
    case HSA_AMD_AGENT_INFO_SVM_DIRECT_HOST_ACCESS:
      return answer(out, false);
    case HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES:
    case 0xA116:  // SCRATCH_LIMIT_MAX and SCRATCH_LIMIT_CURRENT, which HIP 7 asks for.
    case 0xA117:
      return answer(out, u64(0));
    case HSA_AGENT_INFO_PROFILE:
      return answer(out, HSA_PROFILE_BASE);
  }
  unknown_query(__func__, what);
}
