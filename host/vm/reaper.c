/* Takes closed VMs from LuaJIT, which is patched to hand them over. */
#include "vm/reaper.h"

#include <luajit.h>

#include "base/memory.h"

static struct loop *reaper_loop;

/* In the thread pool. */
static void reaper_free_vm(uv_work_t *work)
{
    luaJIT_reap(work->data);
}

static void reaper_on_freed(uv_work_t *work, int status)
{
    (void)status;
    free(work);
}

static void reaper_on_closed(lua_State *L)
{
    uv_work_t *work = memory_alloc(sizeof *work);
    work->data = L;
    CHECK(uv_queue_work(loop_uv(reaper_loop), work, reaper_free_vm, reaper_on_freed) == 0);
}

void reaper_start(struct loop *loop)
{
    reaper_loop = loop;
    luaJIT_setreaper(reaper_on_closed);
}

void reaper_stop(void)
{
    luaJIT_setreaper(NULL);
}
