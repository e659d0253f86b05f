// Runs the task argv[1] on the payload argv[2], and prints what it returns.

#include <iostream>

#include "drover/work_manager.h"

int main(int argc, char** argv) {
  auto client = drover::client::Client::Connect();
  if (argc != 3 || !client.ok()) return 1;
  drover::client::WorkManager manager(*client);
  drover::v1::JobSpec spec;
  spec.mutable_task()->set_name(argv[1]);
  spec.mutable_task()->set_payload(argv[2]);
  auto item = manager.Schedule(spec);
  if (!item.ok()) return 1;
  const auto last = item->future().get();
  if (!last.ok()) return 1;
  std::cout << last->result().payload() << '\n';
}
