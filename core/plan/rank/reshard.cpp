#include "plan/rank/reshard.hpp"

#include <algorithm>

#include "plan/step_kernels.hpp"

namespace keel {
namespace {

Box box_of(TensorRef const& ref) { return {ref.offset, ref.type.shape}; }

Box intersection(Box a, Box const& b) {
  for (std::size_t dim = 0; dim < a.shape.size(); ++dim) {
    auto const end = std::min(a.offset[dim] + a.shape[dim], b.offset[dim] + b.shape[dim]);
    a.offset[dim] = std::max(a.offset[dim], b.offset[dim]);
    a.shape[dim] = std::max<std::int64_t>(0, end - a.offset[dim]);
  }
  return a;
}

enum class Side { sending, receiving };

Parts parts_of(Operand const& tensor, Reshard const& reshard, MeshCoord const& coord, Side side) {
  auto const& ref = tensor.ref;
  bool const sends = side == Side::sending;
  auto const& cut = sends ? reshard.to : reshard.from;
  // The tensor may be one round's tokens: only the dimension that is cut differs between ranks.
  auto const dim = cut[reshard.axis].dim;
  bool const is_staged = elements({ref.type.shape.begin(), ref.type.shape.begin() + dim}) > 1;
  Parts parts;
  for (int member = 0; member < coord.degrees[reshard.axis]; ++member) {
    auto const theirs = keel::box_of(ref.whole, cut, coord.moved(reshard.axis, member));
    auto const box = intersection(box_of(ref), theirs);
    parts.counts.push_back(elements(box.shape));
    if (!is_staged) continue;
    Operand const part{{}, part_of({ref.type.dtype, ref.whole, ref.type.leading}, box)};
    parts.copies.push_back(make_signature({reshard.label + ":pack", step_kernels::copy_box},
                                          {sends ? tensor : part}, {sends ? part : tensor}));
  }
  return parts;
}

/// The memory in which a collective finds a tensor's parts, or leaves them.
class Staging {
 public:
  Staging(PlanBuilder& builder, Reshard const& reshard, MeshCoord const& coord,
          Operand const& tensor, Side side, ReshardParts& known)
      : builder_(builder), tensor_(tensor), side_(side), span_(tensor.span) {
    auto& parts = side == Side::sending ? known.sent : known.received;
    if (!parts) parts = parts_of(tensor, reshard, coord, side);
    parts_ = &*parts;
    if (!parts_->copies.empty())
      span_ = builder.temporary_like(span_, reshard.label + ":staged", Part::buffers, span_.bytes);
  }

  Span span() const { return span_; }
  std::vector<std::int64_t> const& counts() const { return parts_->counts; }

  /// Out of the tensor before it is sent, or into it once they are received.
  void copy_parts() {
    bool const packing = side_ == Side::sending;
    std::int64_t first = 0;
    for (std::size_t member = 0; member < parts_->copies.size(); ++member) {
      auto const part = subspan(span_, tensor_.ref.type.dtype, first, counts()[member]);
      builder_.call(parts_->copies[member], {{packing ? tensor_.span : part}},
                    {{packing ? part : tensor_.span}});
      first += counts()[member];
    }
  }

 private:
  PlanBuilder& builder_;
  Operand const& tensor_;
  Side side_;
  Span span_;
  Parts const* parts_ = nullptr;
};

/// From copies or ranges, to ranges or terms of a sum: each rank has all that it needs.
void reshard_locally(PlanBuilder& builder, Reshard const& reshard, MeshCoord const& coord,
                     Operand const& from, Operand const& to) {
  bool const is_copy = !reshard.from[reshard.axis].is_split();
  bool const to_term = reshard.to[reshard.axis].is_partial();
  bool const adds_nothing = to_term && is_copy && coord.coordinates[reshard.axis] != 0;
  if (adds_nothing || !is_copy) builder.call(step_kernels::clear, reshard.label + ":pad", {}, {to});
  if (!adds_nothing) builder.call(step_kernels::copy_box, reshard.label + ":slice", {from}, {to});
}

/// Sends this rank's part to the root, which has yet to say what it receives.
Collective towards(int root, Reshard const& reshard, MeshCoord const& coord, Operand const& part) {
  std::vector<std::int64_t> const none(coord.degrees[reshard.axis], 0);
  Collective collective{.label = reshard.label,
                        .kind = Collective::Kind::all_to_all,
                        .axis = reshard.axis,
                        .dtype = part.ref.type.dtype,
                        .counts = none,
                        .receive_counts = none,
                        .from = part.span};
  collective.counts[root] = elements(part.ref.type.shape);
  return collective;
}

Collective reversed(Collective collective) {
  std::swap(collective.counts, collective.receive_counts);
  std::swap(collective.from, collective.to);
  return collective;
}

}  // namespace

void emit_gather_to(int root, PlanBuilder& builder, Reshard const& reshard, MeshCoord const& coord,
                    Operand const& part, Operand const& whole) {
  auto collective = towards(root, reshard, coord, part);
  if (coord.coordinates[reshard.axis] != root) {
    builder.add(std::move(collective));
    return;
  }
  ReshardParts parts;
  Staging received(builder, reshard, coord, whole, Side::receiving, parts);
  collective.receive_counts = received.counts();
  collective.to = received.span();
  builder.add(std::move(collective));
  received.copy_parts();
}

void emit_scatter_from(int root, PlanBuilder& builder, Reshard const& reshard,
                       MeshCoord const& coord, Operand const& whole, Operand const& part) {
  auto collective = reversed(towards(root, reshard, coord, part));
  if (coord.coordinates[reshard.axis] == root) {
    ReshardParts parts;
    Staging sent(builder, reshard, coord, whole, Side::sending, parts);
    sent.copy_parts();
    collective.counts = sent.counts();
    collective.from = sent.span();
  }
  builder.add(std::move(collective));
}

void emit_reshard(PlanBuilder& builder, Reshard const& reshard, MeshCoord const& coord,
                  Operand const& from, Operand const& to, ReshardParts& known) {
  using Kind = Collective::Kind;
  auto const have = reshard.from[reshard.axis];
  auto const want = reshard.to[reshard.axis];
  auto const dtype = from.ref.type.dtype;
  auto const count = elements(from.ref.type.shape);
  auto const start = [&](Kind kind, Span source, Span target, std::vector<std::int64_t> counts,
                         std::vector<std::int64_t> receive_counts = {}) {
    builder.add(Collective{reshard.label,
                           kind,
                           reshard.axis,
                           {},
                           dtype,
                           std::move(counts),
                           std::move(receive_counts),
                           source,
                           target});
  };

  if (have == Placement::replicated() || want.is_partial()) {
    reshard_locally(builder, reshard, coord, from, to);
  } else if (have == Placement::log_partial()) {
    auto const degree = coord.degrees[reshard.axis];
    auto const all = builder.temporary_like(from.span, reshard.label + ":terms", Part::buffers,
                                            from.span.bytes * degree);
    start(Kind::all_gather, from.span, all, std::vector(degree, count));
    // Dimension 1 is the one that shrinks with the tokens.
    auto const rows = [&](Span span, std::int64_t number) {
      return Operand{span, part_of({dtype, {number, count}}, {{0, 0}, {number, count}})};
    };
    builder.call(step_kernels::log_sum, reshard.label + ":log_sum", {rows(all, degree)},
                 {rows(to.span, 1)});
  } else if (have.is_partial() && !want.is_split()) {
    start(Kind::all_reduce, from.span, to.span, {count});
  } else if (have.is_partial()) {
    Staging sent(builder, reshard, coord, from, Side::sending, known);
    sent.copy_parts();
    start(Kind::reduce_scatter, sent.span(), to.span, sent.counts());
  } else if (!want.is_split()) {
    Staging received(builder, reshard, coord, to, Side::receiving, known);
    start(Kind::all_gather, from.span, received.span(), received.counts());
    received.copy_parts();
  } else {
    Staging sent(builder, reshard, coord, from, Side::sending, known);
    Staging received(builder, reshard, coord, to, Side::receiving, known);
    sent.copy_parts();
    start(Kind::all_to_all, sent.span(), received.span(), sent.counts(), received.counts());
    received.copy_parts();
  }
}

}  // namespace keel
