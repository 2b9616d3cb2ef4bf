/* The hash is MurmurHash2, with that client's seed. */
#include "transport/placement.h"

static uint32_t placement_hash(struct slice key)
{
    const uint32_t mix = 0x5bd1e995;
    uint32_t hash = 0x9747b28c ^ (uint32_t)key.size;
    for (size_t at = 0; at < key.size; at += 4) {
        size_t left = key.size - at;
        uint32_t word = 0;
        for (size_t i = 0; i < 4 && i < left; i++) {
            word |= (uint32_t)(unsigned char)key.data[at + i] << (8 * i);
        }
        if (left < 4) {
            hash = (hash ^ word) * mix;
        } else {
            word *= mix;
            hash = (hash * mix) ^ ((word ^ (word >> 24)) * mix);
        }
    }
    hash = (hash ^ (hash >> 13)) * mix;
    return hash ^ (hash >> 15);
}

int32_t placement_of_key(struct slice key, int32_t partitions)
{
    return (int32_t)(placement_hash(key) & INT32_MAX) % partitions;
}
