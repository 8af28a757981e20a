# Builds the emulator in the current folder, and installs it:
#   make -f PATH/Makefile PREFIX=/opt/emulator

source := $(dir $(abspath $(lastword $(MAKEFILE_LIST))))
ROCM_PATH ?= /usr

# A GPU rounds a product unless the instruction is fused.
flags := -std=c++20 -fPIC -ffp-contract=off -fno-semantic-interposition -Wall -Wextra -Wno-deprecated-declarations \
  -D__HIP_PLATFORM_AMD__ -I$(source) -idirafter $(ROCM_PATH)/include $(CXXFLAGS)
library = $(firstword $(wildcard $(ROCM_PATH)/lib/$(1)) $(shell $(CXX) -print-file-name=$(1)))

emulator := $(PREFIX)/lib/librocstack-emulator.so
audit := $(PREFIX)/lib/librocstack-emulate.so

install: $(emulator) $(audit)

# Each of these folders is compiled as one file, which takes a third of the time.
isa.o: $(sort $(wildcard $(source)isa/*.cpp))
	printf '#include "%s"\n' $^ >isa.cpp
	$(CXX) $(flags) -O2 -c isa.cpp -o $@

hip.o: $(sort $(wildcard $(source)runtime/*.cpp $(source)api/*.cpp))
	printf '#include "%s"\n' $^ >hip.cpp
	$(CXX) $(flags) -O1 -c hip.cpp -o $@

missing.o: hip.o
	bash $(source)exports.sh $(call library,libamdhip64.so) $(call library,librocm_smi64.so) $^
	$(CC) -fPIC -c missing.c

# Its threads outlive any dlclose.
$(emulator): isa.o hip.o missing.o
	mkdir -p $(@D)
	$(CXX) -shared -pthread $^ -Wl,--version-script=versions.map,-Bsymbolic,-z,nodelete,-z,defs \
	  -L$(ROCM_PATH)/lib -lamd_comgr -lzstd -o $@

$(audit): $(source)audit.cpp
	mkdir -p $(@D)
	$(CC) $(flags) -O2 -fno-exceptions -DEMULATOR='"$(emulator)"' -shared $< -o $@

.PHONY: install
