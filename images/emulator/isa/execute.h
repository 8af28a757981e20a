// Runs a launch to its end on the calling thread, giving each group a turn after another.
#pragma once

#include "runtime/kernel.h"

void execute(const Launch& launch);
