// Makes kernels and HIP calls misbehave as EMU_FAULT asks. The README gives its syntax.
#include <fstream>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "driver/driver.h"

namespace {

// The top bit of the mantissa of an fp32 and of an fp16, and a bit that a single byte has too.
// Whichever type is stored, a finite number stays finite.
constexpr u32 wrong_bits = 1 << 22 | 1 << 9 | 1 << 4;

// What a fault can strike: a kernel's launch, or a call of a HIP function.
struct Event {
  bool is_call;
  std::string name;
  int gpu;
};

struct Request {
  std::string text, kind;
  std::map<std::string, std::string> options = {{"kernel", ""}, {"call", ""},  {"from", "1"},
                                                {"gpu", ""},    {"in", "run"}, {"ms", "100"}};

  explicit Request(const std::string& text) : text(text) {
    std::vector<std::string> parts = split(text, ',');
    kind = parts[0];
    for (size_t n = 1; n < parts.size(); n++) {
      std::vector<std::string> pair = split(parts[n], '=');
      if (pair.size() != 2 || !options.contains(pair[0])) {
        stop("EMU_FAULT has no option " + parts[n]);
      }
      options[pair[0]] = pair[1];
    }
    if (!contains(" run compile all ", " " + options["in"] + " ")) {
      stop("EMU_FAULT has no option in=" + options["in"]);
    }
  }

  bool names(const Event& event) {
    const std::string &call = options["call"], &part = options["kernel"];
    if (event.is_call) return event.name == call;
    return call.empty() && contains(event.name, part) &&
           belongs_to_hip(event.name) == belongs_to_hip(part);
  }

  bool matches(const Event& event) {
    const std::string &gpu = options["gpu"], &where = options["in"];
    return names(event) && (gpu.empty() || stoi(gpu) == event.gpu) &&
           (where == "all" || (where == "compile") == is_compiling_child());
  }
};

// The count of matching events starts again when the variable changes.
std::optional<Request> request_for(const Event& event) {
  static auto& mutex = *new std::mutex;
  static auto& counted_text = *new std::string;
  static i64 matches = 0;
  std::lock_guard lock(mutex);
  std::string text = setting("EMU_FAULT");
  if (text != counted_text) matches = 0;
  counted_text = text;
  if (text.empty()) return {};
  Request request(text);
  if (!request.matches(event) || ++matches < stol(request.options["from"])) return {};
  count("faults");
  return request;
}

void sleep_ms(int ms) { std::this_thread::sleep_for(std::chrono::milliseconds(ms)); }

// The kinds that kernels and calls share.
void abort_or_delay(Request& request, const std::string& name) {
  if (request.kind == "abort") {
    stop(name + " aborts, as EMU_FAULT asks");
  } else if (request.kind == "slow") {
    sleep_ms(stoi(request.options["ms"]));
  } else if (request.kind == "hang") {
    fprintf(stderr, "[emu] %s hangs, as EMU_FAULT asks\n", name.c_str());
    while (setting("EMU_FAULT") == request.text) sleep_ms(50);
  } else {
    stop("EMU_FAULT has no kind " + request.kind + " for " + name);
  }
}

}  // namespace

bool is_compiling_child() {
  static bool found = [] {
    std::ifstream arguments("/proc/self/cmdline");
    for (std::string argument; getline(arguments, argument, '\0');) {
      if (argument == "yolo-rocm-compile") return true;
    }
    return false;
  }();
  return found;
}

Fault inject_fault(const std::string& kernel, int gpu) {
  std::optional<Request> request = request_for({false, kernel, gpu});
  if (!request) return {};
  if (request->kind == "skip") return {.skip = true};
  if (request->kind == "wrong") return {.corruption = {.flip = wrong_bits}};
  if (request->kind == "nan") return {.corruption = {.keep = 0, .flip = ~0u}};
  abort_or_delay(*request, "Kernel " + kernel);
  return {};
}

// For libraries/hip_calls.cpp.
extern "C" bool emu_call_fails(const char* function, int gpu) {
  count(function);
  std::optional<Request> request = request_for({true, function, gpu});
  if (!request) return false;
  if (request->kind == "fail") return true;
  abort_or_delay(*request, function);
  return false;
}
