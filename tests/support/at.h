/* Positions that are numbers, for tests that count their records. */
#pragma once

#include "runtime/position.h"

#define AT(number) position_of_number(number)
