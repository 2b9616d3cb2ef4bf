// What each workload does with an event.

package main

import (
	"bytes"
	"encoding/json"
	"log"
	"time"

	goccy "github.com/goccy/go-json"
	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"bench/pb"
)

// A handler returns what it read of a record's value, for the sum in the marks.
type handler func(value []byte, p *poll) int64

// An opener returns the length of an envelope's type and id together, and its payload.
type opener func(value []byte) (int64, []byte)

func newHandler(workload, variant string) handler {
	open, unmarshalJSON := openInPlace, json.Unmarshal
	switch variant {
	case "":
	case "generated":
		open = newGeneratedOpener()
	case "goccy":
		unmarshalJSON = goccy.Unmarshal
	default:
		log.Fatalf("there is no variant %q", variant)
	}

	switch workload {
	case "read":
		return func(value []byte, _ *poll) int64 {
			seen, _ := open(value)
			return seen
		}
	case "decode":
		var invoice pb.Invoice
		return func(value []byte, _ *poll) int64 {
			seen, payload := open(value)
			check(proto.Unmarshal(payload, &invoice))
			return seen + invoice.AmountCents
		}
	case "json":
		var event jsonEvent
		return func(value []byte, _ *poll) int64 {
			event = jsonEvent{}
			check(unmarshalJSON(value, &event))
			return int64(len(event.Type)+len(event.ID)) + event.Data.AmountCents
		}
	case "copy":
		return newCopier(open)
	}
	log.Fatalf("there is no workload %q", workload)
	return nil
}

func newGeneratedOpener() opener {
	var event pb.CloudEvent
	return func(value []byte) (int64, []byte) {
		check(proto.Unmarshal(value, &event))
		return int64(len(event.Type) + len(event.Id)), event.GetProtoData().GetValue()
	}
}

// The numbers of the fields that openInPlace looks for.
const envelopeID, envelopeType, envelopeProtoData, anyValue, fieldsEnd = 1, 4, 8, 2, 9

// openInPlace does as the bare loop does: it allocates nothing, and skips the attributes.
func openInPlace(value []byte) (int64, []byte) {
	var event, data [fieldsEnd][]byte
	findFields(value, &event)
	findFields(event[envelopeProtoData], &data)
	return int64(len(event[envelopeType]) + len(event[envelopeID])), data[anyValue]
}

// findFields knows only length-delimited fields, which are all that an envelope has.
func findFields(message []byte, fields *[fieldsEnd][]byte) {
	for len(message) > 0 {
		number, _, tagBytes := protowire.ConsumeTag(message)
		check(protowire.ParseError(tagBytes))
		field, fieldBytes := protowire.ConsumeBytes(message[tagBytes:])
		check(protowire.ParseError(fieldBytes))
		if number < fieldsEnd {
			fields[number] = field
		}
		message = message[tagBytes+fieldBytes:]
	}
}

type jsonEvent struct {
	ID   string `json:"id"`
	Type string `json:"type"`
	Data struct {
		InvoiceID   string  `json:"invoice_id"`
		CustomerID  string  `json:"customer_id"`
		AmountCents int64   `json:"amount_cents"`
		Currency    string  `json:"currency"`
		IssuedAtUs  int64   `json:"issued_at_us"`
		Number      int32   `json:"number"`
		TaxRate     float64 `json:"tax_rate"`
		IsRecurring bool    `json:"is_recurring"`
		Status      string  `json:"status"`
		Description string  `json:"description"`
	} `json:"data"`
}

// newChargeEvent returns an event with the attributes that neap writes, and with neither id nor
// payload. Its time is whatever `at` holds when it is marshalled.
func newChargeEvent(at *timestamppb.Timestamp) *pb.CloudEvent {
	return &pb.CloudEvent{
		Source:      "neap",
		SpecVersion: "1.0",
		Type:        "acme.billing.v1.ChargeDue",
		Attributes: map[string]*pb.CloudEvent_CloudEventAttributeValue{
			"datacontenttype": {Attr: &pb.CloudEvent_CloudEventAttributeValue_CeString{CeString: "application/protobuf"}},
			"dataschema":      {Attr: &pb.CloudEvent_CloudEventAttributeValue_CeString{CeString: "acme.Charge"}},
			"time":            {Attr: &pb.CloudEvent_CloudEventAttributeValue_CeTimestamp{CeTimestamp: at}},
		},
		Data: &pb.CloudEvent_ProtoData{ProtoData: &anypb.Any{TypeUrl: "type.googleapis.com/acme.Charge"}},
	}
}

// newCopier emits a charge for each invoice. Its messages are reused from one event to the next.
func newCopier(open opener) handler {
	var invoice pb.Invoice
	var charge pb.Charge
	var at timestamppb.Timestamp
	var scratch []byte
	event := newChargeEvent(&at)
	data := event.GetProtoData()
	fixedHeaders := [...]kgo.RecordHeader{
		{Key: "content-type", Value: []byte("application/cloudevents+protobuf")},
		{Key: "ce-specversion", Value: []byte(event.SpecVersion)},
		{Key: "ce-type", Value: []byte(event.Type)},
		{Key: "ce-source", Value: []byte(event.Source)},
		{Key: "ce-id"},
	}
	uuid.EnableRandPool()

	return func(value []byte, p *poll) int64 {
		seen, payload := open(value)
		check(proto.Unmarshal(payload, &invoice))
		charge.InvoiceId = invoice.InvoiceId
		charge.CustomerId = invoice.CustomerId
		charge.TotalCents = int64(float64(invoice.AmountCents) * (1 + invoice.TaxRate))
		charge.Currency = invoice.Currency

		var err error
		data.Value, err = proto.MarshalOptions{}.MarshalAppend(data.Value[:0], &charge)
		check(err)
		now := time.Now()
		at.Seconds, at.Nanos = now.Unix(), int32(now.Nanosecond()/1e6*1e6) // neap writes milliseconds.
		event.Id = uuid.NewString()

		// The key, the id and the value share one allocation.
		keyEnd, idEnd := len(charge.CustomerId), len(charge.CustomerId)+len(event.Id)
		scratch = append(append(scratch[:0], charge.CustomerId...), event.Id...)
		scratch, err = proto.MarshalOptions{}.MarshalAppend(scratch, event)
		check(err)
		owned := bytes.Clone(scratch)
		headers := fixedHeaders
		headers[len(headers)-1].Value = owned[keyEnd:idEnd]
		p.emit(&kgo.Record{Key: owned[:keyEnd], Value: owned[idEnd:], Headers: headers[:], Timestamp: now})
		return seen
	}
}
