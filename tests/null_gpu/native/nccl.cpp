// NCCL. Collectives move nothing and wait for no one, but the orderly teardown waits for every rank, as the real one
// does. It also compares the collectives that the ranks issued, since real ranks that differ there hang.
#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <string>

#include "device.h"

using namespace null_gpu;

namespace {

constexpr int kNcclVersion = 23007;
constexpr int kPollMicroseconds = 10000;

enum Kind { kAllReduce = 1, kAllGather, kReduceScatter, kBroadcast, kReduce };

struct UniqueId {
  uint64_t words[16];
};

struct Communicator {
  uint64_t id;
  int ranks;
  uint64_t history = 0;  // A hash of the collectives so far.
  bool is_finalized = false;
};

int record(Communicator* communicator, Kind kind, size_t count, int type, void* stream) {
  for (uint64_t part : {uint64_t(kind), uint64_t(count), uint64_t(type)}) {
    communicator->history = communicator->history * 1000003 + part;
  }
  null_gpu_counters.collectives++;
  count_launch(stream);
  return 0;
}

// Each rank appends its history to one file, and reads the file once it is full.
void meet(const Communicator& communicator) {
  std::string path = std::string(getenv("NULL_GPU_MEETINGS")) + "/" + std::to_string(communicator.id);
  int file = open(path.c_str(), O_CREAT | O_RDWR | O_APPEND, 0600);
  uint64_t history = communicator.history;
  if (write(file, &history, sizeof history) < 0) die("cannot write to NULL_GPU_MEETINGS");
  struct stat status;
  while (fstat(file, &status) == 0 && size_t(status.st_size) < communicator.ranks * sizeof history) {
    usleep(kPollMicroseconds);
  }
  for (int rank = 0; rank < communicator.ranks; rank++) {
    bool is_read = pread(file, &history, sizeof history, rank * sizeof history) > 0;
    if (!is_read || history != communicator.history) die("the ranks issued different collectives");
  }
  close(file);
  unlink(path.c_str());
}

}  // namespace

extern "C" {

int ncclGetVersion(int* version) {
  *version = kNcclVersion;
  return 0;
}

int ncclGetUniqueId(UniqueId* id) { return getrandom(id, sizeof *id, 0) < 0; }

int ncclCommInitRankConfig(Communicator** communicator, int ranks, UniqueId id) {
  *communicator = new Communicator{id.words[0], ranks};
  return 0;
}

int ncclCommGetAsyncError(Communicator*, int* error) {
  *error = 0;
  return 0;
}

int ncclCommFinalize(Communicator* communicator) {
  if (!communicator->is_finalized) meet(*communicator);
  communicator->is_finalized = true;
  return 0;
}

int ncclCommDestroy(Communicator* communicator) { return ncclCommFinalize(communicator); }

int ncclAllReduce(void*, void*, size_t count, int type, int, Communicator* communicator, void* stream) {
  return record(communicator, kAllReduce, count, type, stream);
}

int ncclAllGather(void*, void*, size_t count, int type, Communicator* communicator, void* stream) {
  return record(communicator, kAllGather, count, type, stream);
}

int ncclReduceScatter(void*, void*, size_t count, int type, int, Communicator* communicator, void* stream) {
  return record(communicator, kReduceScatter, count, type, stream);
}

int ncclBcast(void*, size_t count, int type, int, Communicator* communicator, void* stream) {
  return record(communicator, kBroadcast, count, type, stream);
}

int ncclBroadcast(void*, void*, size_t count, int type, int, Communicator* communicator, void* stream) {
  return record(communicator, kBroadcast, count, type, stream);
}

int ncclReduce(void*, void*, size_t count, int type, int, int, Communicator* communicator, void* stream) {
  return record(communicator, kReduce, count, type, stream);
}

}  // extern "C"
