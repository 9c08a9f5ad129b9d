// Sits in front of five functions of the real HIP, so that EMU_FAULT can make them fail. No fault
// in the driver can do that: this release of HIP aborts when its GPU reports an error.
#include <cstring>

#include "libraries/real.h"

namespace {

constexpr auto hip = "libamdhip64.so.6";
constexpr int launch_failure = 719;

int current_gpu() {
  static auto get_device = function_in<int(int*)>(hip, "hipGetDevice");
  int gpu = 0;
  get_device(&gpu);
  return gpu;
}

template <class... Arguments>
int pass_on(const char* name, int gpu, Arguments... arguments) {
  static auto fails =
      function_in<bool(const char*, int)>("libhsa-runtime64.so.1", "emu_call_fails");
  // Each function has its own parameter types, and so its own copy of this.
  static auto real = function_in<int(Arguments...)>(hip, name);
  return fails(name, gpu) ? launch_failure : real(arguments...);
}

}  // namespace

extern "C" {

int hipSetDevice(int gpu) { return pass_on(__func__, gpu, gpu); }

int hipHostMalloc(void** out, size_t bytes, u32 flags) {
  return pass_on(__func__, current_gpu(), out, bytes, flags);
}

int hipMemcpyAsync(void* to, const void* from, size_t bytes, int direction, void* stream) {
  return pass_on(__func__, current_gpu(), to, from, bytes, direction, stream);
}

int hipStreamSynchronize(void* stream) { return pass_on(__func__, current_gpu(), stream); }

// The product finds HIP's functions with dlsym on MIGraphX's library, which passes over preloaded
// ones. Other look-ups must stay tail calls, because dlsym searches from its caller's library.
void* dlsym(void* library, const char* name) noexcept {
  const std::pair<const char*, void*> ours[] = {
      {"hipSetDevice", (void*)hipSetDevice},
      {"hipHostMalloc", (void*)hipHostMalloc},
      {"hipMemcpyAsync", (void*)hipMemcpyAsync},
      {"hipStreamSynchronize", (void*)hipStreamSynchronize}};
  for (auto [our_name, function] : ours) {
    if (!strcmp(name, our_name) && real_dlsym(library, name)) return function;
  }
  return real_dlsym(library, name);
}

}  // extern "C"

// MIGraphX calls this one by its C++ name, which these types are a part of.
struct ihipModuleSymbol_t;
struct ihipStream_t;
struct ihipEvent_t;

int hipExtModuleLaunchKernel(ihipModuleSymbol_t* kernel, u32 grid_x, u32 grid_y, u32 grid_z,
                             u32 group_x, u32 group_y, u32 group_z, size_t lds_bytes,
                             ihipStream_t* stream, void** arguments, void** extra,
                             ihipEvent_t* start, ihipEvent_t* end, u32 flags) {
  return pass_on(__func__, current_gpu(), kernel, grid_x, grid_y, grid_z, group_x, group_y, group_z,
                 lds_bytes, stream, arguments, extra, start, end, flags);
}
