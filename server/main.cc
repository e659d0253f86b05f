#include "drover/worker.h"

int main(int argc, char** argv) { return drover::Main(argc, argv, {}); }
