#pragma once

#include <array>
#include <keel/launch.hpp>

namespace keel {

/// The sizes of an example or of a packed row, which are known only at run time.
struct Lengths {
  std::int64_t tokens = 0;
  std::int64_t counted = 0;
  std::int64_t documents = 0;
  std::int64_t distinct = tokens;
  std::array<std::int64_t, document_classes> longer_documents = {};  // as in StepInfo

  std::int64_t of(Extent extent) const {
    return extent == Extent::counted ? counted : extent == Extent::distinct ? distinct : tokens;
  }

  /// Each size of this with the same of `other`.
  template <class Combine>
  Lengths with(Lengths const& other, Combine const& combine) const {
    Lengths both{combine(tokens, other.tokens), combine(counted, other.counted),
                 combine(documents, other.documents), combine(distinct, other.distinct)};
    for (int i = 0; i < document_classes; ++i)
      both.longer_documents[i] = combine(longer_documents[i], other.longer_documents[i]);
    return both;
  }
};

}  // namespace keel
