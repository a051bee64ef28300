package main

import (
	"context"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

type saramaClient struct{}

func (saramaClient) produce(brokers []string, topic, codec string, records []record) {
	config := sarama.NewConfig()
	check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Return.Successes = true
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Net.MaxOpenRequests = 1
	producer := must(sarama.NewSyncProducer(brokers, config))
	var messages []*sarama.ProducerMessage
	for _, it := range records {
		message := &sarama.ProducerMessage{
			Topic: topic, Partition: it.Partition, Timestamp: time.UnixMilli(it.Timestamp),
			Key: sarama.ByteEncoder(toBytes(it.Key)), Value: sarama.ByteEncoder(toBytes(it.Value)),
		}
		for _, h := range it.Headers {
			message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(h.Key), Value: []byte(h.Value)})
		}
		messages = append(messages, message)
	}
	check(producer.SendMessages(messages))
	check(producer.Close())
}

func (saramaClient) consume(brokers []string, topic, group string, count int) {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	consumer := must(sarama.NewConsumerGroup(brokers, group, config))
	ctx, cancel := context.WithCancel(context.Background())
	handler := &printer{left: count, done: cancel}
	// The end of a session commits what was marked.
	for ctx.Err() == nil {
		check(consumer.Consume(ctx, []string{topic}, handler))
	}
	check(consumer.Close())
}

type printer struct {
	sync.Mutex
	left int
	done func()
}

func (*printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (p *printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for it := range claim.Messages() {
		headers := []header{}
		for _, h := range it.Headers {
			headers = append(headers, header{string(h.Key), string(h.Value)})
		}
		p.Lock()
		show(record{it.Partition, it.Offset, it.Timestamp.UnixMilli(), toText(it.Key), toText(it.Value), headers})
		session.MarkMessage(it, "")
		if p.left--; p.left == 0 {
			p.done()
		}
		p.Unlock()
	}
	return nil
}
