#include "server/process/progress/meter.h"

namespace drover::process {

Reading Meter::Sample(const std::function<OutputActivity()>& take_output,
                      bool look_for_reasons) {
  const bool first = sampler_ == nullptr;
  if (execution_ != nullptr) {
    const std::optional<pid_t> helper = execution_->helper_pid();
    if (!helper) return {};
    if (first)
      sampler_ = std::make_unique<TreeSampler>(
          *helper, TreeSampler::Scope::kBelowHelper);
  } else if (first) {
    sampler_ = std::make_unique<ThreadSampler>(tid_);
  }

  Activity activity = sampler_->Sample();
  // Output is taken after the sample, so that it covers as many as possible of
  // the writes that the sample counted.
  if (take_output) activity.output = take_output();
  Reading reading{.made_progress = first || rule_.Add(activity)};
  if (reading.made_progress || !look_for_reasons) {
    awaited_.reset();
    return reading;
  }
  const Waits waits = sampler_->waits();
  if (!awaited_) awaited_.emplace(window_);
  reading.awaited_work = awaited_->Sample(waits);
  reading.sleep = waits.sleep;
  return reading;
}

}  // namespace drover::process
