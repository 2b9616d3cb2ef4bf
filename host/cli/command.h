/* The program's commands, and what each is given to work with. */
#pragma once

#include "base/error.h"
#include "runtime/settings.h"

/* One bit each, so that an option can belong to several. */
enum command_id {
    COMMAND_RUN = 1 << 0,
    COMMAND_DEV = 1 << 1,
    COMMAND_CHECK = 1 << 2,
    COMMAND_PUBLISH = 1 << 3,
    COMMAND_TAIL = 1 << 4,
    COMMAND_TEST = 1 << 5,
    COMMAND_INIT = 1 << 6,
    COMMAND_HEALTH = 1 << 7,
    COMMAND_LAG = 1 << 8,
    COMMAND_DLQ_LIST = 1 << 9,
    COMMAND_DLQ_REPLAY = 1 << 10,
    COMMAND_SCHEDULES_LIST = 1 << 11,
    COMMAND_SCHEDULES_SHOW = 1 << 12,
    COMMAND_SCHEDULES_CANCEL = 1 << 13,
    COMMAND_SCHEDULES_RESCHEDULE = 1 << 14,
    COMMAND_SCHEDULES_HISTORY = 1 << 15,
    COMMAND_STATE_GET = 1 << 16,
    COMMAND_STATE_LIST = 1 << 17,
    COMMAND_PAUSE = 1 << 18,
    COMMAND_RESUME = 1 << 19,
    COMMAND_SKIP = 1 << 20,
    COMMAND_RETRY = 1 << 21,
    COMMAND_OFFSETS = 1 << 22,
    COMMAND_DLQ_SHOW = 1 << 23,
    COMMAND_TRY = 1 << 24,

};

/* A command line with its variables and defaults, checked. */
struct invocation {
    struct settings settings;
    struct properties arguments; /* For a command written in Lua, by option name. */
    struct properties given;     /* For each option that the user set, its flag or variable. */
    const char **operands;
    size_t operand_count;
    char **secrets;    /* Where the words that were parsed hold one. Ends with NULL. */
    char *admin_token; /* Not in the settings, since workers have no use for it. */
    char *admin_token_file;
    int64_t port;
    bool json;
    bool help; /* Nothing else is filled in when this is set. */
};

struct command {
    const char *name; /* Two words for a sub-command, the first being its family's. */
    enum command_id id;
    const char *operand; /* What the operands are called. NULL if it takes none. */
    bool many_operands;
    bool optional_operands;
    const char *summary;
    const char *example;
    int (*run)(struct invocation *invocation); /* Returns the exit status. */
};

extern const struct command command_run, command_dev, command_check, command_init, command_test,
    command_publish, command_tail, command_lag, command_dlq_list, command_dlq_replay,
    command_schedules_list, command_schedules_show, command_schedules_cancel,
    command_schedules_reschedule, command_schedules_history, command_state_get, command_state_list,
    command_health, command_pause, command_resume, command_skip, command_retry, command_offsets,
    command_dlq_show, command_try;
