// Schedules one job on the local server, and prints its events and its result.

#include <iostream>

#include "drover/work_manager.h"

int main() {
  // The local server, or $DROVER_SERVER.
  auto client = drover::client::Client::Connect();
  if (!client.ok()) return 1;
  drover::client::WorkManager manager(*client);

  drover::v1::JobSpec spec;
  spec.mutable_task()->set_name("echo");
  spec.mutable_task()->set_payload("hello");
  auto item = manager.Schedule(spec, [](const drover::v1::Event& event) {
    std::cout << drover::v1::Job::State_Name(event.state()) << "\n";
  });
  if (!item.ok()) return 1;

  const auto last = item->future().get();
  if (last.ok()) std::cout << last->result().payload() << "\n";
}
