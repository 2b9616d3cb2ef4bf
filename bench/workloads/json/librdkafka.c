/* The ceiling for the json workload: parses each event with yyjson, with no allocation, and reads
 * its type, its id and every field of its invoice. Its arguments are PROPERTY=VALUE. */
#include <yyjson.h>

#include "../../drain.h"

enum { POOL_BYTES = 32 * EVENT_BYTES_MAX };

/* Its strings last until the next event is parsed. */
struct invoice {
    const char *invoice_id;
    const char *customer_id;
    int64_t amount_cents;
    const char *currency;
    int64_t issued_at_us;
    int32_t number;
    double tax_rate;
    bool is_recurring;
    const char *status;
    const char *description;
};

/* An iterator looks on from the last member that it found, so asking in their order is fastest. */
static struct invoice invoice_read(yyjson_val *data)
{
    yyjson_obj_iter members = yyjson_obj_iter_with(data);
    struct invoice invoice;
    invoice.amount_cents = yyjson_get_sint(yyjson_obj_iter_get(&members, "amount_cents"));
    invoice.currency = yyjson_get_str(yyjson_obj_iter_get(&members, "currency"));
    invoice.customer_id = yyjson_get_str(yyjson_obj_iter_get(&members, "customer_id"));
    invoice.description = yyjson_get_str(yyjson_obj_iter_get(&members, "description"));
    invoice.invoice_id = yyjson_get_str(yyjson_obj_iter_get(&members, "invoice_id"));
    invoice.is_recurring = yyjson_get_bool(yyjson_obj_iter_get(&members, "is_recurring"));
    invoice.issued_at_us = yyjson_get_sint(yyjson_obj_iter_get(&members, "issued_at_us"));
    invoice.number = yyjson_get_int(yyjson_obj_iter_get(&members, "number"));
    invoice.status = yyjson_get_str(yyjson_obj_iter_get(&members, "status"));
    invoice.tax_rate = yyjson_get_num(yyjson_obj_iter_get(&members, "tax_rate"));
    return invoice;
}

static int64_t handle(rd_kafka_message_t *record)
{
    static char pool[POOL_BYTES];
    yyjson_alc allocator;
    yyjson_read_err error;
    yyjson_alc_pool_init(&allocator, pool, sizeof pool);
    yyjson_doc *event = yyjson_read_opts(record->payload, record->len, 0, &allocator, &error);
    if (!event) {
        errx(1, "an event is not JSON: %s", error.msg);
    }

    yyjson_obj_iter members = yyjson_obj_iter_with(yyjson_doc_get_root(event));
    size_t seen = yyjson_get_len(yyjson_obj_iter_get(&members, "id"));
    seen += yyjson_get_len(yyjson_obj_iter_get(&members, "type"));
    /* Without `volatile`, the compiler could leave out the fields that the sum does not use. */
    volatile struct invoice invoice = invoice_read(yyjson_obj_iter_get(&members, "data"));
    settle(record);
    return (int64_t)seen + invoice.amount_cents;
}

int main(int argc, char **argv)
{
    (void)argc;
    consume(argv + 1, handle);
    return 0;
}
