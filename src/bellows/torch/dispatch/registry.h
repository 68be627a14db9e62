#pragma once

namespace bellows {

/// Gives every ATen operator that is not CompositeImplicitAutograd a kernel for the device, and all
/// other operators the fallback. A backend fallback alone would lose to CompositeExplicitAutograd.
void register_operators();

}  // namespace bellows
