// Clang's offload bundles: a code object for each gfx target, compressed as a whole or not at all.
#pragma once

#include <span>
#include <string>

#include "numbers.h"

namespace bundle {

bool has_code_for(const u8* bundle, const std::string& target);

// Empty if the bundle has none for the target. It lasts as long as the bundle.
std::span<const u8> code_object(const u8* bundle, const std::string& target);

}  // namespace bundle
