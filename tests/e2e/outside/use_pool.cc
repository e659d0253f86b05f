#include <iostream>

#include "drover/pool.h"

int main() {
  drover::pool::Pool pool({.slots = 2});
  std::cout << pool.Submit([] { return 6 * 7; }).Get() << '\n';
}
