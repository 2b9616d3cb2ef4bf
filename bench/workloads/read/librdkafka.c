/* The ceiling for the read workload: finds each event's type and id in place, and does nothing
 * else. Its arguments are PROPERTY=VALUE. */
#include "../../drain.h"

static int64_t handle(rd_kafka_message_t *record)
{
    size_t seen = envelope_scan(record).type_and_id_bytes;
    settle(record);
    return (int64_t)seen;
}

int main(int argc, char **argv)
{
    (void)argc;
    consume(argv + 1, handle);
    return 0;
}
