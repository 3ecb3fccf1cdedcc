#pragma once

#include <keel/model_inputs.hpp>
#include <span>
#include <string_view>

namespace keel {

/// What a reference model makes of each example. It goes by the examples' contents, so it holds
/// whatever their order, their mix and the layout.
class ReferenceTable {
 public:
  using Key = std::uint64_t;
  static Key key_of(Example const& example);

  std::optional<Words> find(Key key) const;
  /// `values` has equally many for each of `keys`, which are new.
  void add(std::span<Key const> keys, std::span<float const> values);

  std::string bytes() const;
  void restore(std::string_view bytes);

  bool is_complete = false;  // from now on, an example that it lacks is an error

 private:
  struct Entry {
    std::uint32_t high = 0;  // of the key
    std::uint32_t low = 0;
    float value = 0;
    Key key() const { return Key{high} << 32 | low; }
  };
  std::vector<Entry> entries_;  // by key, and then in the order of the values
};

}  // namespace keel
