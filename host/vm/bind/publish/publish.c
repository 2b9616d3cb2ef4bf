/* The module `neap.host.publish`: emits, publishes and cancels. */
#include "produce/topics.h"
#include "transport/driver.h"
#include "vm/bind/bindings.h"
#include "vm/bind/publish/draft.h"
#include "vm/task.h"

/* Reads which event of a batch an emit belongs to: its slot, from 1, or nil for all of them. */
static size_t publish_check_owner(lua_State *L, const struct attempt *attempt, int argument)
{
    if (lua_isnoneornil(L, argument)) {
        return ATTEMPT_WHOLE;
    }
    size_t index = (size_t)luaL_checkinteger(L, argument) - 1;
    luaL_argcheck(L, index < attempt->size, argument, "no such event");
    return index;
}

static int publish_emit(lua_State *L)
{
    struct attempt *attempt = dispatch_attempt(L);
    size_t owner = publish_check_owner(L, attempt, DRAFT_OWN_ARGUMENT);
    struct write *write = draft_write_new(L, NULL);
    struct error err;
    if (write && !attempt_emit(attempt, owner, write, &err)) {
        vm_raise(L, "%s", err.message);
    }
    return write ? task_push_true(L, NULL) : 0;
}

/* Encodes a request only to raise if that cannot be done. */
static int publish_check(lua_State *L)
{
    struct write *write = draft_write_new(L, NULL);
    luaL_argcheck(L, write, 1, "it is no route");
    write_abandon(write);
    return 0;
}

static int publish_push_position(lua_State *L, void *data)
{
    const struct record *record = data;
    lua_pushinteger(L, record->partition);
    vm_push_position(L, record->offset);
    lua_pushboolean(L, record->deliver_at_ms != 0);
    return 3;
}

/* Even a write that waits may have reached the broker, in an attempt that seemed to fail. */
static int publish_push_timeout(lua_State *L, void *data)
{
    const struct write *write = data;
    const char *blocked_reason = write_blocked_reason(write);
    lua_pushnil(L);
    lua_pushfstring(L, "timed out waiting for the broker%s%s; the record may still be written",
                    blocked_reason ? ": " : "", blocked_reason ? blocked_reason : "");
    return 2;
}

static void publish_on_written(struct write *write, const struct error *err)
{
    struct task *task = write->data;
    if (err) {
        task_wake(task, task_push_error, (void *)err);
        return;
    }
    const struct runtime *runtime = task->generation->runtime;
    message_on_written(write, runtime->settings, runtime->notifier);
    task_wake(task, publish_push_position, &write->send.record);
}

static void publish_on_cancel(void *data)
{
    write_abandon(data);
}

void lua_publish_await(struct task *task, struct write *write, int64_t timeout_ms)
{
    write->data = task;
    write->impatient = true;
    task_wait(task, publish_on_cancel, write);
    task_limit_wait(task, timeout_ms, publish_push_timeout);
    publisher_send(task->generation->runtime->publisher, write, publish_on_written);
}

static int publish_send(lua_State *L)
{
    struct task *task = task_current(L);
    int64_t timeout_ms = luaL_checkinteger(L, DRAFT_OWN_ARGUMENT);
    struct slice id = SLICE_NULL;
    struct write *write = draft_write_new(L, &id);
    if (write) {
        lua_publish_await(task, write, timeout_ms);
    }
    vm_push_slice(L, id);
    return 1;
}

static int publish_declare_topic(lua_State *L)
{
    const struct runtime *runtime = task_current(L)->generation->runtime;
    struct slice name = vm_check_slice(L, 1);
    struct error err;
    if (driver_check_topic(runtime->settings->brokers, name, &err) &&
        strcmp(name.data, runtime->settings->schedules_topic) != 0) {
        struct topic_spec spec = topic_spec_for(runtime->settings, TOPIC_FOR_EVENTS, name.data);
        publisher_declare(runtime->publisher, &spec);
        properties_free(&spec.config);
    }
    return 0;
}

int lua_publish_open(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"check", publish_check},
        {"emit", publish_emit},
        {"complete", options_complete_request},
        {"send", publish_send},
        {"declare_topic", publish_declare_topic},
        {NULL, NULL},
    };
    vm_push_module(L, functions);
    options_push_names(L);
    lua_setfield(L, -2, "OPTIONS");
    return 1;
}
