// Numbers query ids from 0, in the order in which they first appear.
#pragma once

#include <cstdint>
#include <new>
#include <vector>

namespace hotloop::retrieval {

class Numbering {
 public:
  int64_t number_of(int64_t id) {
    Slot& slot = slot_of(id);
    if (slot.number >= 0) return slot.number;
    slot = {id, count};
    if (2 * ++count > int64_t(slots.size())) grow();
    return count - 1;
  }

  int64_t size() const { return count; }

 private:
  struct Slot {
    int64_t id = 0, number = -1;
  };

  Slot& slot_of(int64_t id) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    uint64_t at = (uint64_t(id) ^ uint64_t(id) >> 32) * kGoldenRatio >> (64 - bits);
    while (slots[at].number >= 0 && slots[at].id != id) at = (at + 1) & (slots.size() - 1);
    return slots[at];
  }

  __attribute__((noinline)) void grow() {
    if (count > INT32_MAX) throw std::bad_alloc();  // a number must fit in 32 bits
    std::vector<Slot> old(size_t{1} << ++bits);
    old.swap(slots);
    for (const Slot& slot : old) {
      if (slot.number >= 0) slot_of(slot.id) = slot;
    }
  }

  int bits = 6;
  int64_t count = 0;
  std::vector<Slot> slots = std::vector<Slot>(size_t{1} << bits);
};

}  // namespace hotloop::retrieval
