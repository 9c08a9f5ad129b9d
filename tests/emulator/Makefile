# Builds the emulator's libraries. install.py runs this in the folder that it unpacked ROCm into.
SOURCES := $(dir $(lastword $(MAKEFILE_LIST)))
ROCM := root/usr/lib/x86_64-linux-gnu
ARCH ?= native

CXXFLAGS := -std=c++20 -Wall -Wextra -fPIC -fno-strict-aliasing -MMD -MP -I$(SOURCES) \
	-idirafter root/usr/include -isystem root/usr/include/hsa
OPTIMISE := -O1
# A wave's lanes run as SIMD loops. Integers wrap, and a product is fused only where asked.
SIMD := -O2 -ftree-vectorize -march=$(ARCH) -mprefer-vector-width=512 -fwrapv -ffp-contract=off \
	-fno-math-errno -fno-trapping-math

objects_of = $(patsubst $(SOURCES)$(1)/%.cpp,objects/$(2)/%.o,$(wildcard $(SOURCES)$(1)/*.cpp))
DRIVER := $(call objects_of,chip,chip32) $(call objects_of,chip,chip64) \
	$(call objects_of,driver,driver)

# A running process keeps the old file, so each library is written beside it and renamed.
link = $(CXX) -shared -Wl,-soname,$(@F) $(1) -o $@.new && mv $@.new $@

# Writes a function that stops the run by name, for each one that matches $(1), that the libraries
# $(2) import, and that the objects lack.
define write_missing
	nm --defined-only --just-symbols $^ > $@.defined
	nm --dynamic --undefined-only --just-symbols --without-symbol-versions $(2) \
		| grep -E '$(1)' | grep -vxFf $@.defined | sort -u \
		| sed 's/.*/extern "C" void &() { stop("Unknown function &"); }/' > $@.cpp
	$(CXX) -std=c++20 -fPIC -include $(SOURCES)common.h -c $@.cpp -o $@
endef

.DELETE_ON_ERROR:
all: lib/libhsa-runtime64.so.1 lib/librocblas.so.4 lib/libhipblaslt.so.1 lib/preload.so

lib/libhsa-runtime64.so.1: $(DRIVER) objects/missing_hsa.o
	echo 'ROCR_1 { global: hsa_*; emu_*; local: *; };' > objects/hsa.map
	$(call link,$^ $(ROCM)/libLLVM.so.21.1 -Xlinker --version-script=objects/hsa.map)

lib/librocblas.so.4: objects/libraries/rocblas.o objects/missing_blas.o
	$(call link,$^)

# Empty: its functions are among librocblas's missing ones.
lib/libhipblaslt.so.1:
	$(call link,-xc /dev/null)

lib/preload.so: $(addprefix objects/libraries/,hiprtc_cache.o miopen_search.o hip_calls.o)
	$(call link,$^)

HIP := $(ROCM)/libamdhip64.so.6 $(wildcard hip7/libamdhip64.so.6)
objects/missing_hsa.o: $(call objects_of,driver,driver)
	$(call write_missing,^hsa_,$(HIP))

objects/missing_blas.o: objects/libraries/rocblas.o
	$(call write_missing,^rocblas|hipblas,$(ROCM)/libMIOpen.so.1 $(ROCM)/migraphx/lib/*_gpu.so.*.0)

define compile
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(1) -c $< -o $@
endef

objects/chip32/%.o: $(SOURCES)chip/%.cpp objects/flags
	$(call compile,$(SIMD) -fvisibility=hidden -DLANES=32 -DCHIP=chip32)

objects/chip64/%.o: $(SOURCES)chip/%.cpp objects/flags
	$(call compile,$(SIMD) -fvisibility=hidden -DLANES=64 -DCHIP=chip64)

objects/libraries/rocblas.o: OPTIMISE := $(SIMD)
objects/libraries/hip_calls.o: OPTIMISE := -O2  # For a tail call.
objects/%.o: $(SOURCES)%.cpp objects/flags
	$(call compile,$(OPTIMISE))

# Changes when the flags do, or when "native" means another CPU.
objects/flags: always
	@mkdir -p objects lib
	@{ echo $(CXXFLAGS) $(SIMD); $(CXX) -march=$(ARCH) -Q --help=target; } > $@.new
	@cmp -s $@.new $@ || mv $@.new $@

.PHONY: all always
-include $(wildcard objects/*/*.d)
