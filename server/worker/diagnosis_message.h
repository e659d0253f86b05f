// Turns what was found about an attempt into the API's message.
#pragma once

#include "drover/v1/diagnosis.pb.h"
#include "server/process/diagnose/diagnosis.h"
#include "server/worker/attempt.h"

namespace drover::worker {

// The result has only printable text, and is within kMaxDiagnosisBytes.
v1::Diagnosis BuildDiagnosis(const Attempt& attempt,
                             const StuckRule::State& stuck_state,
                             const process::Diagnosis& found);

}  // namespace drover::worker
