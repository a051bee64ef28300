package main

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type franz struct{}

func (franz) produce(brokers []string, topic, codec string, records []record) {
	codecs := map[string]kgo.CompressionCodec{
		"none":   kgo.NoCompression(),
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	}
	client := must(kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.DefaultProduceTopic(topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(codecs[codec])))
	defer client.Close()
	var messages []*kgo.Record
	for _, it := range records {
		message := &kgo.Record{
			Partition: it.Partition, Timestamp: time.UnixMilli(it.Timestamp), Key: toBytes(it.Key), Value: toBytes(it.Value),
		}
		for _, h := range it.Headers {
			message.Headers = append(message.Headers, kgo.RecordHeader{Key: h.Key, Value: []byte(h.Value)})
		}
		messages = append(messages, message)
	}
	check(client.ProduceSync(context.Background(), messages...).FirstErr())
}

func (franz) consume(brokers []string, topic, group string, count int) {
	client := must(kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumeTopics(topic),
		kgo.ConsumerGroup(group), kgo.DisableAutoCommit()))
	defer client.Close()
	for count > 0 {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		for _, it := range fetches.Records() {
			headers := []header{}
			for _, h := range it.Headers {
				headers = append(headers, header{h.Key, string(h.Value)})
			}
			show(record{it.Partition, it.Offset, it.Timestamp.UnixMilli(), toText(it.Key), toText(it.Value), headers})
			count--
		}
	}
	check(client.CommitUncommittedOffsets(context.Background()))
}
