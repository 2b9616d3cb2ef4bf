/* Pauses a partition while its window is full or memory is short, and resumes it once there is room
 * again. */
#pragma once

#include "engine/partition_state.h"

/* Call it after jobs have been added to the partition, or have left it. */
void back_pressure_review(struct partition_state *state);

/* Pauses it whatever room it has. */
void back_pressure_pause(struct partition_state *state);

/* It is full, or its window is over half full, as it is while it is topped up. */
bool back_pressure_is_near(const struct partition_state *state);

/* These count the memory of the engine's jobs. */
void back_pressure_charge(struct engine *engine, size_t bytes);
void back_pressure_release(struct engine *engine, size_t bytes);

/* The engine's partitions share its room equally. */
void back_pressure_set_partition_count(struct engine *engine, size_t count);
