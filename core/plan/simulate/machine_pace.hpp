#pragma once

#include "plan/simulate/machine_profile.hpp"
#include "plan/simulate/simulator.hpp"

namespace keel {

/// What a kernel does, as far as its time depends on it.
struct KernelWork {
  double flops = 0;
  double bytes = 0;  // read and written
  DType precision = DType::f32;

  /// Of the square product that does as many FLOPs for each element that it touches.
  double side() const;
  /// Otherwise it waits for memory, not for arithmetic.
  bool is_product() const { return side() >= 8; }
};

/// The longer of the time for the FLOPs and the time for the bytes, without the launch.
double roofline_seconds(KernelWork const& work, Curve const& products, Curve const& bandwidth);

/// Of all ranks of an axis, with equal parts of a whole of so many bytes.
double even_collective_seconds(MachineProfile const& machine, Mesh const& mesh,
                               Collective::Kind kind, int axis, double bytes);

/// Refuses a profile that has none for this training's precision.
Rates const& rates_for(MachineProfile const& machine, TrainSpec const& train);

/// All three must outlive the result.
Pace machine_pace(MachineProfile const& machine, TrainSpec const& train, Mesh const& mesh);

}  // namespace keel
