/* The module `neap.host.schedules`: the scheduler's rules and codec, for `neap schedules`. What
 * reads a record reads the one that the reader gave last. */
#include "scheduler/schedule_admin.h"
#include "scheduler/schedule_scan.h"
#include "scheduler/schedule_table.h"
#include "tools/command_bindings.h"

#define SCHEDULE_SCAN_TYPE "neap.scan"
#define PUT_TYPE "neap.put"

static void set_kind(lua_State *L, enum schedule_kind kind, int32_t attempt)
{
    vm_set_slice(L, "kind", kind == SCHEDULE_RETRY ? SLICE("retry") : SLICE("delay"));
    vm_set_number(L, "attempt", attempt);
}

/* ---- A scan ---- */

static struct schedule_scan *check_scan(lua_State *L)
{
    return *(struct schedule_scan **)luaL_checkudata(L, 1, SCHEDULE_SCAN_TYPE);
}

static int schedules_scan(lua_State *L)
{
    struct schedule_scan_filter filter = {
        .keep_max = (size_t)luaL_checknumber(L, 1),
        .topic = vm_to_slice(L, 2),
        .namespace = vm_generation(L)->runtime->settings->pulsar_namespace,
        .due_before_ms = lua_isnoneornil(L, 3) ? DUE_NEVER : (int64_t)luaL_checknumber(L, 3),
    };
    struct schedule_scan **scan =
        (struct schedule_scan **)lua_newuserdata(L, sizeof(struct schedule_scan *));
    luaL_getmetatable(L, SCHEDULE_SCAN_TYPE);
    lua_setmetatable(L, -2);
    *scan = schedule_scan_new(&filter);
    return 1;
}

static int schedules_free_scan(lua_State *L)
{
    schedule_scan_free(check_scan(L));
    return 0;
}

static int schedules_read(lua_State *L)
{
    const struct record *record = lua_reader_current(L);
    enum verdict verdict = schedule_scan_read(check_scan(L), record);
    lua_pushboolean(L, verdict == VERDICT_PUT || verdict == VERDICT_FINISH);
    vm_push_position(L, schedule_version(record));
    lua_pushboolean(L, record->value.data != NULL);
    lua_pushboolean(L, schedule_is_superseding(record));
    lua_pushboolean(L, schedule_is_limited(record));
    return 5;
}

static int schedules_end_round(lua_State *L)
{
    lua_pushnumber(L, (lua_Number)schedule_scan_end_round(check_scan(L)));
    return 1;
}

static int schedules_take(lua_State *L)
{
    struct schedule_scan_row row;
    if (!schedule_scan_take(check_scan(L), &row)) {
        return 0;
    }
    lua_createtable(L, 0, 12);
    vm_set_slice(L, "id", row.id);
    vm_set_number(L, "partition", row.partition);
    vm_set_position(L, "version", row.version);
    if (row.topic.data) {
        vm_set_slice(L, "topic", row.topic);
        vm_set_slice(L, "type", row.type);
        set_kind(L, row.kind, row.attempt);
        vm_set_number(L, "due_ms", (double)row.due_ms);
    }
    return 1;
}

/* ---- One record ---- */

static int schedules_has_id(lua_State *L)
{
    char text[SCHEDULE_TABLE_ID_BYTES];
    lua_pushboolean(
        L, slice_equal(schedule_table_id(lua_reader_current(L), text), vm_check_slice(L, 1)));
    return 1;
}

static void push_description(lua_State *L, const struct record *put, bool has_kind)
{
    struct scratch *scratch = vm_scratch(L);
    char text[SCHEDULE_TABLE_ID_BYTES];
    struct schedule schedule;
    struct cloudevent event;
    struct error err;
    lua_newtable(L);
    vm_set_slice(L, "id", schedule_table_id(put, text));
    if (!schedule_read(&schedule, put, &scratch->text, &err)) {
        vm_set_slice(L, "error", slice_of(err.message));
        return;
    }
    vm_set_slice(L, "topic", slice_of(schedule.record.topic));
    vm_set_slice(L, "key", schedule.record.key);
    vm_set_slice(L, "sink", schedule.sink);
    vm_set_number(L, "due_ms", (double)schedule.due_ms);
    vm_set_number(L, "lead_ms", (double)schedule.lead_ms);
    if (has_kind) {
        set_kind(L, schedule.kind, schedule.attempt);
    }
    if (cloudevent_read(&event, &schedule.record, &scratch->attributes, &err)) {
        vm_set_slice(L, "event_id", event.id);
        vm_set_slice(L, "type", event.type);
    }
}

static int schedules_read_put(lua_State *L)
{
    const struct record *record = lua_reader_current(L);
    push_description(L, record, true);
    vm_set_number(L, "partition", record->partition);
    vm_set_position(L, "version", schedule_version(record));

    struct record *copy = lua_newuserdata(L, sizeof *copy + record_size(record));
    record_copy(copy, record, (char *)(copy + 1));
    copy->topic = vm_generation(L)->runtime->settings->schedules_topic;
    luaL_getmetatable(L, PUT_TYPE);
    lua_setmetatable(L, -2);
    lua_setfield(L, -2, "record"); /* description */
    return 1;
}

static int schedules_read_history(lua_State *L)
{
    struct history history;
    if (!history_read(&history, lua_reader_current(L), &vm_scratch(L)->headers)) {
        return 0;
    }
    push_description(L, &history.put, false);
    vm_set_slice(L, "outcome", history.outcome.data ? history.outcome : SLICE("delivered"));
    vm_set_number(L, "at_ms", (double)history.at_ms);
    vm_set_boolean(L, "is_foreign", history.outcome.data == NULL);
    return 1;
}

static int schedules_format_time(lua_State *L)
{
    char text[TIMESTAMP_TEXT_BYTES];
    struct timestamp time = timestamp_from_ms((int64_t)luaL_checknumber(L, 1));
    vm_push_slice(L, timestamp_is_valid(time) ? timestamp_format(time, text) : SLICE_NULL);
    return 1;
}

/* ---- Writing ---- */

static int schedules_send(lua_State *L, const struct record *record)
{
    struct task *task = task_current(L);
    lua_publish_await(task, write_new(record),
                      task->generation->runtime->settings->publish_timeout_ms);
    return 0;
}

static int schedules_cancel(lua_State *L)
{
    const struct record *put = luaL_checkudata(L, 1, PUT_TYPE);
    char text[SCHEDULE_TABLE_ID_BYTES];
    struct record record;
    schedule_write_cancel(schedule_table_id(put, text), put->topic, &vm_scratch(L)->headers,
                          &record);
    record.partition = put->partition;
    return schedules_send(L, &record);
}

static int schedules_put(lua_State *L)
{
    struct scratch *scratch = vm_scratch(L);
    const struct record *put = luaL_checkudata(L, 1, PUT_TYPE);
    struct timestamp due = timestamp_from_ms((int64_t)luaL_optnumber(L, 2, 0));
    luaL_argcheck(L, timestamp_is_valid(due), 2, "the time is out of range");
    struct record record;
    schedule_write_again(put, lua_isnoneornil(L, 2) ? NULL : &due, &scratch->text,
                         &scratch->headers, &record);
    return schedules_send(L, &record);
}

int lua_schedules_open(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"scan", schedules_scan},
        {"read", schedules_read},
        {"end_round", schedules_end_round},
        {"take", schedules_take},
        {"has_id", schedules_has_id},
        {"read_put", schedules_read_put},
        {"read_history", schedules_read_history},
        {"format_time", schedules_format_time},
        {"cancel", schedules_cancel},
        {"put", schedules_put},
        {NULL, NULL},
    };
    luaL_newmetatable(L, PUT_TYPE);
    luaL_newmetatable(L, SCHEDULE_SCAN_TYPE);
    lua_pushcfunction(L, schedules_free_scan);
    lua_setfield(L, -2, "__gc");
    vm_set_boolean(L, "__metatable", false);
    vm_push_module(L, functions);
    vm_set_slice(L, "history_topic", slice_of(vm_generation(L)->runtime->settings->history_topic));
    return 1;
}
