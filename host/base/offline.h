/* Keeps scripts that are only being tried off the network, whatever library they use. */
#pragma once

#include "base/error.h"

/* From now on this thread, and whatever it starts, can open no socket. There is no way back. It
 * guards against mistakes, and is no sandbox for hostile code. */
bool offline_enter(struct error *err);
