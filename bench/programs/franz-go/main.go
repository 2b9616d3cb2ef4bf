// The franz-go peer drains a backlog at least once, until SIGTERM.
//
//	worker WORKLOAD [VARIANT]
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// How many polls may be handled while the broker has yet to acknowledge what they wrote.
const unsettledPollsMax = 16

// A poll stands for the records that were fetched together, and for what their handlers wrote.
type poll struct {
	client *kgo.Client
	lasts  []*kgo.Record // The last record of each partition.
	writes sync.WaitGroup
	onAck  func(*kgo.Record, error)
}

func newPoll(client *kgo.Client) *poll {
	p := &poll{client: client}
	p.onAck = func(_ *kgo.Record, err error) {
		check(err)
		p.writes.Done()
	}
	return p
}

// emit writes the record, and holds the poll's commit until the broker has acknowledged it.
func (p *poll) emit(record *kgo.Record) {
	p.writes.Add(1)
	p.client.Produce(context.Background(), record, p.onAck)
}

// settle offers each poll to the next commit, in order, once all its writes are acknowledged.
func settle(polls <-chan *poll) {
	for p := range polls {
		p.writes.Wait()
		p.client.MarkCommitRecords(p.lasts...)
	}
}

func drain(stopping context.Context, client *kgo.Client, handle handler, polls chan<- *poll) {
	warmAt, doneAt := requiredNumber("BENCH_WARMUP"), requiredNumber("BENCH_EVENTS")
	var handled, sum int64
	for {
		fetches := client.PollFetches(stopping)
		if stopping.Err() != nil {
			return
		}
		check(fetches.Err())
		p := newPoll(client)
		fetches.EachPartition(func(partition kgo.FetchTopicPartition) {
			for _, record := range partition.Records {
				sum += handle(record.Value, p)
				if handled++; handled == warmAt || handled == doneAt {
					fmt.Println(handled, sum)
				}
			}
			if count := len(partition.Records); count > 0 {
				p.lasts = append(p.lasts, partition.Records[count-1])
			}
		})
		polls <- p
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func requiredNumber(name string) int64 {
	number, err := strconv.ParseInt(os.Getenv(name), 10, 64)
	if err != nil {
		log.Fatalf("%s is not a number; run this through bench/run", name)
	}
	return number
}

func main() {
	args := append(os.Args, "", "")
	handle := newHandler(args[1], args[2])

	// By default, checksums are verified, and the producer is idempotent with acks=all.
	client, err := kgo.NewClient(
		kgo.SeedBrokers(os.Getenv("BENCH_BROKERS")),
		kgo.ConsumerGroup(os.Getenv("BENCH_GROUP")),
		kgo.ConsumeTopics(os.Getenv("BENCH_TOPIC")),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(200*time.Millisecond),
		kgo.AutoCommitMarks(),
		kgo.DefaultProduceTopic(os.Getenv("BENCH_TARGET")),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.DisableClientMetrics(),
	)
	check(err)
	defer client.Close()

	stopping, release := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer release()
	polls := make(chan *poll, unsettledPollsMax)
	go func() {
		defer close(polls)
		drain(stopping, client, handle, polls)
	}()
	settle(polls)
	check(client.CommitMarkedOffsets(context.Background()))
}
