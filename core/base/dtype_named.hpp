#pragma once

#include <keel/tensor.hpp>

namespace keel {

/// The reverse of to_string(DType). Any other name is an InputError.
DType dtype_named(std::string const& name);

}  // namespace keel
