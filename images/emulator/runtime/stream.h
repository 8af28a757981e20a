// Streams: queues of work that run in order, each on a thread of its own.
#pragma once

#include <functional>
#include <memory>

#include "numbers.h"

struct Stream;

// A point in a stream's work. The default one has always been reached.
struct Mark {
  std::shared_ptr<Stream> stream;
  u64 position = 0;
};

namespace streams {

// A stream that is `blocking` takes turns with its device's default stream.
Stream* create(int device, bool blocking);
// Its work still runs to the end.
void destroy(Stream* stream);
bool exists(Stream* stream);

Stream* default_of(int device);
int device_of(const Stream* stream);
bool is_blocking(const Stream* stream);

Mark enqueue(Stream* stream, std::function<void()> work);
// The end of the work that a new piece on this stream would wait for.
Mark end_of(Stream* stream);

bool is_reached(const Mark& mark);
void wait_for(const Mark& mark);
void wait_for_device(int device);

}  // namespace streams
