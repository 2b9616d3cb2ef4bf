/* The ceiling for the decode workload: finds each event's type, id and payload in place, and
 * unpacks the invoice with protobuf-c. Its arguments are PROPERTY=VALUE. */
#include "../../drain.h"

static int64_t handle(rd_kafka_message_t *record)
{
    struct envelope envelope = envelope_scan(record);
    Acme__Invoice *invoice = envelope_invoice(envelope);
    int64_t seen = (int64_t)envelope.type_and_id_bytes + invoice->amount_cents;
    acme__invoice__free_unpacked(invoice, NULL);
    settle(record);
    return seen;
}

int main(int argc, char **argv)
{
    (void)argc;
    consume(argv + 1, handle);
    return 0;
}
