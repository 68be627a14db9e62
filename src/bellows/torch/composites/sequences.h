#pragma once

namespace torch {
class Library;
}

namespace bellows {

/// Recurrent layers, and the packing and padding of sequences. The stock code loops over steps or
/// sequences, so that each new length would record another graph.
void register_sequence_composites(torch::Library& library);

}  // namespace bellows
