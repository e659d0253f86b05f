// Prints a file's size, and gives up if its mount does not answer.

#include <chrono>
#include <filesystem>
#include <iostream>
#include <string>

#include "drover/pool.h"

namespace pool = drover::pool;
using namespace std::chrono_literals;

int main(int argc, char** argv) try {
  const std::string path = argc > 1 ? argv[1] : argv[0];

  pool::Pool readers({.slots = 4, .stuck_policy = pool::RunningLongerThan(5s)});
  const auto measure = [path] { return std::filesystem::file_size(path); };
  auto size = readers.Submit(measure, {.name = path});
  if (!size.Wait(60s)) return 1;
  std::cout << size.Get() << "\n";  // Get rethrows what the task threw.
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
