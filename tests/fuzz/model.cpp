// Seeds: configs/models/*.yaml models/*.yaml

#include <cstddef>
#include <cstdint>

#include "../graph/loader_checks.hpp"

extern "C" int LLVMFuzzerTestOneInput(std::uint8_t const* data, std::size_t size) {
  keel::test::check_model_text({reinterpret_cast<char const*>(data), size});
  return 0;
}
