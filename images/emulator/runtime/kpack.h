// Finds a library's device code in .kpack archives, by the rules of AMD's loader.
#pragma once

#include <string>
#include <vector>

#include "numbers.h"

namespace kpack {

// Whether this is what a library registers in place of a bundle, once its code has been moved into archives.
bool is_wrapper(const u8* bytes);

bool has_code_for(const u8* wrapper, const std::string& target);

// Ends the program if no archive has the code, and says why. HIP's runtime would refuse every launch.
std::vector<u8> code_object(const u8* wrapper, const std::string& target);

}  // namespace kpack
