#pragma once

// Between a slice's spec and its place in the ComputeScheduler.

#include "agent/node/parts.h"

namespace gpuslice {

// Gives `context` a seat, and the way to its MPS server if it has one.
void AddCompute(NodeParts& node, const SliceEntry& entry, SliceContext& context);

// Saves the settings in the ledger, and applies them.
absl::Status ChangeCompute(NodeParts& node, const SliceEntry& entry, const v1::Compute& compute);

void DescribeCompute(const ComputeScheduler::Seat& seat, v1::Slice& slice);

}  // namespace gpuslice
