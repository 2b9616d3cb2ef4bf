/* A subscription's routes, as lua/neap/router.lua has them: types, "prefix.*" and "*". */
#pragma once

#include "base/properties.h"
#include "base/slice.h"

/* Only the names of `routes` count. Given a route as `type`, it says whether they cover that. */
static inline bool routes_match(const struct properties *routes, struct slice type)
{
    for (size_t i = 0; i < routes->count; i++) {
        struct slice route = slice_of(routes->items[i].name);
        if (route.data[route.size - 1] == '*'
                ? slice_starts_with(type, (struct slice){route.data, route.size - 1})
                : slice_equal(type, route)) {
            return true;
        }
    }
    return false;
}
