/* The module `neap.host.bus`. Lua knows a subscription by the id of its inbox, so that one which a
 * script keeps beyond its task leads nowhere. */
#include "base/memory.h"
#include "vm/bind/bindings.h"
#include "vm/shared_state.h"
#include "vm/task.h"

struct subscriber {
    struct task_cleanup cleanup;
    struct task *task;
    struct inbox *inbox;
    struct task *waiter; /* `task`, a branch of it, or NULL. */
};

static struct bus *bus_of(lua_State *L)
{
    return shared_state_bus(vm_generation(L)->runtime->shared_state);
}

static void subscriber_free(struct task_cleanup *cleanup)
{
    struct subscriber *subscriber = CONTAINER_OF(cleanup, struct subscriber, cleanup);
    list_remove(&cleanup->link);
    inbox_free(subscriber->inbox);
    free(subscriber);
}

/* The publisher is inside Lua, so this only brings the end of the wait forward. */
static void subscriber_on_filled(void *data)
{
    struct subscriber *subscriber = data;
    if (subscriber->waiter) {
        task_limit_wait(subscriber->waiter, 0, task_push_true);
    }
}

static void subscriber_on_wait_over(void *data)
{
    struct subscriber *subscriber = data;
    subscriber->waiter = NULL;
}

/* NULL unless the first argument is an open subscription of the running task. */
static struct subscriber *subscriber_find(lua_State *L)
{
    struct inbox *inbox = bus_find(bus_of(L), (uint64_t)luaL_checkinteger(L, 1));
    struct subscriber *subscriber = inbox ? inbox_data(inbox) : NULL;
    struct task *task = vm_generation(L)->current;
    return subscriber && task && subscriber->task == task_root(task) ? subscriber : NULL;
}

static struct subscriber *subscriber_check(lua_State *L)
{
    struct subscriber *subscriber = subscriber_find(L);
    if (subscriber == NULL) {
        luaL_error(L, "this bus subscription is closed, or is another handler's; call "
                      "neap.bus.subscribe in the handler that waits");
    } else if (subscriber->waiter && subscriber->waiter != task_current(L)) {
        luaL_error(L, "another branch is waiting on this bus subscription; give each its own");
    }
    return subscriber;
}

static int module_publish(lua_State *L)
{
    struct slice key = vm_check_slice(L, 1);
    struct slice value = vm_check_slice(L, 2);
    if (value.size > INBOX_BYTES_MAX) {
        return luaL_error(L, "neap.bus.publish: the value is over %d MiB; pass a part of it",
                          INBOX_BYTES_MAX / (1024 * 1024));
    }
    lua_pushnumber(L, (lua_Number)bus_publish(bus_of(L), key, value));
    return 1;
}

static int module_subscribe(lua_State *L)
{
    struct slice key = vm_check_slice(L, 1);
    struct task *task = task_root(task_current(L));
    struct subscriber *subscriber = memory_alloc(sizeof *subscriber);
    *subscriber = (struct subscriber){.cleanup.run = subscriber_free, .task = task};
    subscriber->inbox = inbox_new(bus_of(L), key, subscriber_on_filled, subscriber);
    if (subscriber->inbox == NULL) {
        free(subscriber);
        return luaL_error(L,
                          "neap.bus.subscribe: %d subscriptions are open; in a loop, call close() "
                          "on each when it has served",
                          BUS_INBOXES_MAX);
    }
    task_defer(task, &subscriber->cleanup);
    lua_pushnumber(L, (lua_Number)inbox_id(subscriber->inbox));
    return 1;
}

static int module_take(lua_State *L)
{
    struct inbox *inbox = subscriber_check(L)->inbox;
    struct slice value = inbox_peek(inbox);
    if (value.data == NULL) {
        return 0;
    }
    /* Pushing a string may first run a finalizer, which may change the inbox. */
    struct buffer *copy = &vm_scratch(L)->text;
    copy->size = 0;
    buffer_append(copy, value);
    inbox_shift(inbox);
    vm_push_slice(L, buffer_slice(copy));
    return 1;
}

static int module_wait(lua_State *L)
{
    int64_t timeout_ms = luaL_optinteger(L, 2, -1);
    struct subscriber *subscriber = subscriber_check(L);
    struct task *task = task_current(L);
    task_wait(task, subscriber_on_wait_over, subscriber);
    subscriber->waiter = task;
    if (timeout_ms >= 0) {
        task_limit_wait(task, timeout_ms, task_push_true);
    }
    return 0;
}

static int module_close(lua_State *L)
{
    /* An error can keep a wait from yielding. The task then still points to its subscriber. */
    struct subscriber *subscriber = subscriber_find(L);
    if (subscriber && !subscriber->waiter) {
        subscriber_free(&subscriber->cleanup);
    }
    return 0;
}

int lua_bus_open(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"publish", module_publish}, {"subscribe", module_subscribe}, {"take", module_take},
        {"wait", module_wait},       {"close", module_close},         {NULL, NULL},
    };
    vm_push_module(L, functions);
    return 1;
}
