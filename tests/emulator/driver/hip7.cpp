// The functions that HIP 7 imports, beyond HIP 6.4's.
#include "driver/driver.h"

extern "C" {

hsa_status_t hsa_amd_memory_get_preferred_copy_engine(hsa_agent_t, hsa_agent_t, u32* engines) {
  return answer(engines, u32(0));
}

// The emulator raises no events: it stops the process.
hsa_status_t hsa_amd_register_system_event_handler(hsa_amd_system_event_callback_t, void*) {
  return OK;
}

}  // extern "C"
